//! A mistake in an agent explains itself, and a breakpoint stops in it.

use std::{
    fs::{self, File},
    io::Write,
    process::Stdio,
};

use rljob_tests::{
    local::{Signal, checkpoints, rljob},
    programs::{output, repository, run},
    wait::eventually,
};
use rustix::process::{Pid, kill_process};

use super::{MANIFEST, script, start};

/// Returns `agents.py:N` for the line that ends in `comment`.
fn place(comment: &str) -> String {
    let text = fs::read_to_string(repository().join(MANIFEST).with_file_name("agents.py")).unwrap();
    format!("agents.py:{}", text.lines().position(|line| line.ends_with(comment)).unwrap() + 1)
}

#[track_caller]
fn assert_fails(class: &str, settings: &[&str], reason: &str, parts: &[&str]) {
    let mut run = start(&format!("agents:{class}"), "{}", settings);
    let summary = run.fail();
    assert!(summary["reason"] == reason && !run.console().contains("restarting"), "{summary}");
    for part in parts {
        assert!(
            summary["message"].as_str().unwrap().contains(part) && run.console().contains(part),
            "{part}: {summary}"
        );
    }
}

#[test]
fn an_exception_on_any_rank_or_actor_fails_the_job_with_its_place_and_traceback() {
    let summary = format!("{}, in after: RuntimeError: mat1 and mat2", place("This line fails."));
    assert_fails(
        "Raises",
        &["learners.cpuRanks=2"],
        "AgentFailed",
        &[&summary, "Traceback", "self.after(batch, ranks)"],
    );
    let summary = format!("{}, in act: SystemExit: no more", place("This line exits."));
    assert_fails("RaisesInAct", &["inference.location=actor"], "AgentFailed", &["actor-0: ", &summary]);
}

#[test]
fn ranks_that_drift_are_told_which_tensor_differs_unless_it_is_only_rounding() {
    assert_fails("Drifts", &["learners.cpuRanks=2"], "WeightsDiverged", &["apart: level differs by", "ranks.mean"]);
    let summary = start("agents:Rounds", "{}", &["learners.cpuRanks=2"]).complete();
    assert_eq!(summary["weightChecksums"][0], summary["weightChecksums"][1]);
}

#[test]
fn a_number_that_differs_between_ranks_is_named_in_a_warning() {
    let mut run = start("agents:DriftsInANumber", "{}", &["learners.cpuRanks=2"]);
    run.complete();
    assert!(run.console().contains("the ranks differ in baseline. Pass"), "{}", run.console());
}

#[test]
fn an_exception_on_a_rank_with_no_share_says_so() {
    let settings = ["learners.cpuRanks=2", "training={unrollLength: 8, batchSize: 8}"];
    assert_fails("NeedsAShare", &settings, "AgentFailed", &["had no share of the batch"]);
}

#[test]
fn ranks_that_make_different_calls_are_told_where() {
    let parts = ["rank 0 had returned from update", "rank 1 called ranks.mean", &place("This call is alone.")];
    assert_fails("CallsOnce", &["learners.replicas=2"], "CollectiveMismatch", &parts);
}

#[test]
fn a_wrong_shape_type_or_argument_is_named() {
    script("in_process", &["mistakes"]);
    let summary = start("agents:WrongShape", "{}", &[]).fail();
    let (origin, cause) = summary["message"].as_str().unwrap().split_once(&place("This method is wrong.")).unwrap();
    assert!(
        !origin.contains(".py") && cause.starts_with(": act returned") && !cause.contains("Traceback"),
        "{summary}"
    );
}

#[test]
fn doctor_tries_acting_and_updating_and_names_a_python_without_torch() {
    let (passed, report) = output(rljob().args(["doctor", MANIFEST, "--set=replay={}"]));
    assert!(passed && report.contains("agents:Small has 10 parameters, and has acted and updated"), "{report}");
    let (passed, report) =
        output(rljob().args(["doctor", MANIFEST, "--set=algorithm.python.factory=agents:RaisesInAct"]));
    assert!(!passed && report.contains(&place("This line exits.")), "{report}");

    let venv = tempfile::tempdir().unwrap();
    output(rljob_tests::local::python().args(["-m", "venv", "--without-pip"]).arg(venv.path()));
    let (passed, report) =
        output(rljob().args(["doctor", MANIFEST]).env("RLJOB_PYTHON", venv.path().join("bin/python")));
    assert!(
        !passed && report.contains("algorithm.python needs torch 2.11") && report.contains("pip install"),
        "{report}"
    );
}

#[test]
fn a_breakpoint_in_act_and_in_update_uses_the_terminal() {
    let folder = tempfile::tempdir().unwrap();
    let train = |name: &str, input: &str| {
        let mut command = rljob();
        command.args(["run", MANIFEST, "--set=algorithm.python.factory=agents:Stops", "--output"]);
        run(command.arg(folder.path().join(name)), input)
    };
    let printed = train("first", "p step.observation.shape[1:]\nc\np batch.updates * 1111\nc\n").unwrap();
    assert!(printed.contains("(Pdb) torch.Size([4])") && printed.contains("(Pdb) 2222"), "{printed}");
    assert!(train("second", "").unwrap_err().contains("the debugger was quit"));
}

#[test]
fn ctrl_c_at_a_breakpoint_checkpoints() {
    let folder = tempfile::tempdir().unwrap();
    let (console, output) = (folder.path().join("console"), folder.path().join("run"));
    let mut command = rljob();
    command.args(["run", MANIFEST, "--set=algorithm.python.factory=agents:Stops", "--output"]).arg(&output);
    let mut child = command.stdin(Stdio::piped()).stdout(File::create(&console).unwrap()).spawn().unwrap();
    let mut input = child.stdin.take().unwrap();
    writeln!(input, "c").unwrap();
    eventually("two stops", || (fs::read_to_string(&console).unwrap().matches("(Pdb)").count() == 2).then_some(()));
    kill_process(Pid::from_child(&child), Signal::INT).unwrap();
    assert!(!child.wait().unwrap().success());
    assert_eq!(checkpoints(&output).len(), 1);
}
