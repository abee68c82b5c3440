//! How `rljob run` supervises its workers. The workers are shell scripts, so that each can fail in a chosen way.
//! `runs.rs` uses the real ones.

use std::{fs, os::unix::fs::symlink, process::Command};

use rljob_config::outcome::{Outcome, Progress};
use rljob_tests::{
    local::{Run, Signal, binary},
    programs::repository,
    wait::eventually,
};
use serde_json::json;
use tempfile::TempDir;

const MANIFEST: &str = "examples/cartpole.yaml";
const IDLE: &str = "exec sleep 600";

/// A folder with a copy of `rljob`. Its `rljob-trainer` is the shell, which runs the scripts `learner` and `actor`.
struct FakeWorkers(TempDir);

impl FakeWorkers {
    fn new(learner: &str, actor: &str) -> Self {
        let folder = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        fs::hard_link(binary("rljob"), folder.path().join("rljob")).unwrap();
        symlink("/bin/sh", folder.path().join("rljob-trainer")).unwrap();
        fs::write(folder.path().join("learner"), learner).unwrap();
        fs::write(folder.path().join("actor"), actor).unwrap();
        Self(folder)
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(self.0.path().join(program));
        command.current_dir(&self.0);
        command
    }

    fn run(&self, settings: &[&str]) -> Run {
        Run::start_with(self.command("rljob"), MANIFEST, settings)
    }
}

/// Returns a script that writes this outcome and exits.
fn exits_with(outcome: Outcome) -> String {
    format!("echo '{}' > \"$RLJOB_OUTCOME_FILE\"; exit {}", outcome.to_json(), u8::from(!outcome.success))
}

fn succeeds(checksums: &[&str]) -> String {
    exits_with(Outcome {
        progress: Some(Progress { updates: 5, env_steps: 640, seconds: 2.5, ..Progress::default() }),
        parameters: Some(99),
        weight_checksums: checksums.iter().map(|&checksum| checksum.into()).collect(),
        ..Outcome::success("EnvStepsReached", "done")
    })
}

/// Returns a script in which learner 1 runs `first`, and learner 0 runs `second` once learner 1 has exited.
fn in_turn(first: &str, second: &str) -> String {
    format!(
        "case $RLJOB_OUTCOME_FILE in *learner-1*) echo $$ > first; {first};; esac
         until [ -s first ] && ! [ -d /proc/$(cat first) ]; do sleep 0.01; done; {second}"
    )
}

#[test]
fn completes_when_every_learner_has_and_joins_their_checksums_in_order() {
    let fake = FakeWorkers::new(&in_turn(&succeeds(&["c", "d"]), &succeeds(&["a", "b"])), IDLE);
    let mut run = fake.run(&["learners.replicas=2", "actors.template={spec: {}}"]);
    let summary = run.complete();
    assert_eq!(summary["weightChecksums"], json!(["a", "b", "c", "d"]));
    let fields = ["version", "reason", "message", "seconds", "envSteps", "parameters"].map(|name| &summary[name]);
    assert_eq!(json!(fields), json!([1, "EnvStepsReached", "done", 2.5, 640, 99]));
    assert_eq!(run.metrics().last().unwrap()["updates"], 5);
    assert!(run.console().contains("pod templates are not used"));
}

#[test]
fn a_learners_fatal_error_fails_the_job_while_another_learner_is_retried() {
    let lost =
        format!("[ -e lost ] && {IDLE}; touch lost; {}", exits_with(Outcome::failure(Outcome::PEER_LOST, "", true)));
    let fatal = exits_with(Outcome::failure("NonFiniteLoss", "it diverged", false));
    let script = format!(
        "case $RLJOB_OUTCOME_FILE in *learner-1*) {lost};; esac; until [ -e lost ]; do sleep 0.01; done; {fatal}"
    );
    let summary = FakeWorkers::new(&script, IDLE).run(&["learners.replicas=2"]).fail();
    assert_eq!(json!([summary["reason"], summary["message"]]), json!(["NonFiniteLoss", "learner-0: it diverged"]));
}

#[test]
fn interruptions_use_up_no_retries() {
    let interrupted = exits_with(Outcome::failure(Outcome::INTERRUPTED, "a signal", true));
    let script =
        format!("echo >> starts; if [ $(wc -l < starts) -le 5 ]; then {interrupted}; fi; {}", succeeds(&["a"]));
    FakeWorkers::new(&script, IDLE).run(&["backoffLimit=0"]).complete();
}

#[test]
fn a_learner_that_writes_no_outcome_fails_the_job_with_its_status_and_log() {
    for code in [0, 3] {
        let fake = FakeWorkers::new(&format!("seq 1000; printf '\\033[2Jno libtorch'; exit {code}"), IDLE);
        let mut run = fake.run(&["backoffLimit=0"]);
        let message = run.fail()["message"].as_str().unwrap().to_owned();
        assert!(message.contains(&format!("exit status: {code}")) && message.ends_with("no libtorch"), "{message}");
        assert!(!message.contains("\n990\n"), "{message}");
        assert!(run.console().contains("no libtorch") && !run.console().contains('\x1b'));
        assert_eq!(run.metrics(), [] as [serde_json::Value; 0]);
    }
}

#[test]
fn an_actors_fatal_error_fails_the_job() {
    let fake = FakeWorkers::new(IDLE, &exits_with(Outcome::failure("BadEnvironment", "no such thing", false)));
    let summary = fake.run(&["actors.replicas=1"]).fail();
    assert_eq!(json!([summary["reason"], summary["message"]]), json!(["BadEnvironment", "actor-0: no such thing"]));
}

#[test]
fn an_actor_that_keeps_crashing_is_retried_a_bounded_number_of_times() {
    let fake = FakeWorkers::new(IDLE, "echo \"$RLJOB_CONFIG\" | grep -o '\"attempt\":[0-9]*'; exit 1");
    let mut run = fake.run(&["actors.replicas=1"]);
    assert_eq!(run.fail()["reason"], "BackoffLimitExceeded");
    assert_eq!(run.log("actor-0"), (0..7).map(|attempt| format!("\"attempt\":{attempt}\n")).collect::<String>());
}

#[test]
fn a_second_interrupt_kills_workers_that_ignore_the_first_and_all_that_they_started() {
    let fake = FakeWorkers::new("trap 'echo asked' TERM; sleep 600 & echo ready; while :; do wait; done", IDLE);
    let mut run = fake.run(&["actors.replicas=1"]);
    eventually("the learner to start", || run.log("learner-0").contains("ready").then_some(()));
    let descendants = run.worker("learner", 0).unwrap().descendants();
    run.process().signal(Signal::INT);
    eventually("the learner to be asked to stop", || run.log("learner-0").contains("asked").then_some(()));
    run.process().signal(Signal::INT);
    assert_eq!(run.wait().code(), Some(130));
    assert!(!descendants.is_empty() && !descendants.iter().any(|process| process.is_alive()));
}

#[test]
fn a_hangup_is_ignored_under_nohup() {
    let fake = FakeWorkers::new(&format!("until [ -e go ]; do sleep 0.01; done; {}", succeeds(&["a"])), IDLE);
    let mut nohup = Command::new("nohup");
    nohup.arg("./rljob").current_dir(&fake.0);
    let mut run = Run::start_with(nohup, MANIFEST, &[]);
    eventually("the learner to start", || run.worker("learner", 0));
    run.process().signal(Signal::HUP);
    fs::write(fake.0.path().join("go"), "").unwrap();
    run.complete();
}

#[test]
fn each_run_takes_a_new_folder_and_an_earlier_run_is_never_overwritten() {
    let fake = FakeWorkers::new(&succeeds(&["a"]), IDLE);
    let run =
        |args: &[&str]| fake.command("rljob").arg("run").arg(repository().join(MANIFEST)).args(args).output().unwrap();
    let summary = |name: &str| fs::read(fake.0.path().join("runs").join(name).join("summary.json")).unwrap();
    assert!(run(&[]).status.success() && run(&[]).status.success());
    let first = summary("cartpole-1");
    assert!(!summary("cartpole-2").is_empty());

    let refused = run(&["--output", "runs/cartpole-1"]);
    assert!(!refused.status.success() && String::from_utf8_lossy(&refused.stderr).contains("holds an earlier run"));
    assert_eq!(summary("cartpole-1"), first);
}

#[test]
fn the_trainer_is_found_on_the_path_or_named_as_missing() {
    let fake = FakeWorkers::new(&succeeds(&["a"]), "exit 1");
    let elsewhere = FakeWorkers::new("", "");
    fs::remove_file(fake.0.path().join("rljob-trainer")).unwrap();
    let run = |path: &std::path::Path| {
        let mut rljob = fake.command("rljob");
        rljob.env("PATH", path);
        Run::start_with(rljob, MANIFEST, &[])
    };
    run(elsewhere.0.path()).complete();

    let mut refused = run(fake.0.path());
    assert_eq!(refused.wait().code(), Some(1));
    assert!(
        refused.console().contains("rljob-trainer is neither beside rljob nor on PATH") && !refused.folder().exists()
    );
}

#[test]
fn a_local_run_needs_an_actor() {
    let fake = FakeWorkers::new(IDLE, IDLE);
    let mut run = fake.run(&["actors.replicas=0"]);
    assert_eq!(run.wait().code(), Some(1));
    assert!(run.console().contains("spec.actors.replicas: is 0"), "{}", run.console());
}
