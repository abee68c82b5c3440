//! `kubectl rljob`, through the real kubectl.

use std::{
    fs,
    io::{BufRead, BufReader},
    os::unix::process::CommandExt,
    path::Path,
    process::{Command, Stdio},
};

use rljob_tests::{
    cluster::Job,
    local::{binary, checkpoints, read_checkpoint, rljob, tensorboard},
    programs::{repository, run, search_path, succeed},
    wait::eventually,
};
use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::Value;

use crate::{claims::create_claim, cluster};

pub fn plugin(job: &Job, arguments: &[&str]) -> Command {
    let mut path = binary("kubectl-rljob").with_file_name("").into_os_string();
    path.extend([":".into(), search_path()]);
    let mut command = job.namespace.cluster.command("kubectl");
    command.env("PATH", path).args(["rljob", "-n", &job.namespace.name]).args(arguments);
    command
}

fn json(folder: &Path, name: &str) -> Vec<Value> {
    let text = fs::read_to_string(folder.join(name)).unwrap();
    serde_json::Deserializer::from_str(&text).into_iter().map(Result::unwrap).collect()
}

#[test]
fn a_job_is_submitted_watched_suspended_and_fetched_with_and_without_its_pods() {
    let Some(cluster) = &cluster() else { return };
    let job = Job::named(cluster, "courier");
    let scratch = tempfile::tempdir().unwrap();
    let call = |arguments: &[&str]| succeed(plugin(&job, arguments).current_dir(scratch.path()));
    create_claim(&job);
    let example = repository().join("examples/custom-env").display().to_string();
    job.namespace.kubectl(&["create", "configmap", "courier", &format!("--from-file={example}/courier.py")]);
    let manifest = format!("{example}/job.yaml");
    let storage = "--set=storage={claimName: runs, checkpointSeconds: 1}";
    let submit = ["submit", &manifest, storage, "--set=actors.replicas=1", "--set=stop={envSteps: 1e9}", "-o=name"];
    assert_eq!(call(&submit), "rljob.rljob.dev/courier\n");
    job.await_training(1);
    job.await_condition("Checkpointed", "True", "Saved");

    let status = call(&["status", "courier"]);
    for expected in [
        "courier is Running",
        "of 1,000,000,000",
        "until stop.envSteps",
        "% of their time",
        "courier-learner-0-0  Running",
        "training has begun",
    ] {
        assert!(status.contains(expected), "{expected} is not in\n{status}");
    }
    assert_eq!(call(&["status", "rljob/courier", "-o=jsonpath={.status.phase}"]), "Running");
    let logs = call(&["logs", "courier"]);
    let position =
        |worker, expected| logs.lines().position(|line| line.starts_with(worker) && line.contains(expected)).unwrap();
    assert!(position("learner-0 ", "listening") < position("actor-0 ", "connected"), "{logs}");
    assert!(position("actor-0 ", "starting") < position("learner-0 ", "an actor joined"), "{logs}");
    assert!(call(&["logs", "courier", "--role=actor"]).lines().all(|line| line.starts_with("actor-0 ")));
    let folder = scratch.path().join("runs/courier");
    call(&["fetch", "courier"]);
    assert!(!checkpoints(&folder).is_empty() && folder.join("logs/actor-0-0.log").is_file());

    assert!(call(&["suspend", "courier", "--wait"]).contains("it will resume from"));
    job.await_pods(&[]);
    let steps = job.status()["progress"]["envSteps"].as_u64().unwrap() + 4096;
    job.edit_stop(serde_json::json!({"envSteps": steps}));
    let phase = call(&["resume", "courier", "--wait", "-o=jsonpath={.status.phase}"]);
    assert!(phase == "Running" || phase == "Complete", "{phase}");
    let followed = call(&["logs", "courier", "--follow", "--role=learner"]);
    assert!(followed.matches("resuming from").count() == 1 && followed.contains("stop.envSteps"), "{followed}");
    job.namespace.kubectl(&["delete", "pods", "--all"]);

    call(&["fetch", "courier"]);
    let summary = json(&folder, "summary.json").remove(0);
    let lines = json(&folder, "metrics.jsonl");
    assert!(summary["phase"] == "Complete" && summary["envSteps"] == steps, "{summary}");
    assert!(lines.last().unwrap()["envSteps"] == steps && lines[0]["learnerRestarts"] == 0, "{lines:?}");
    assert_eq!(tensorboard(&folder)["charts/updates"].as_array().unwrap().len(), lines.len());
    assert_eq!(read_checkpoint(checkpoints(&folder).last().unwrap()).state.counters.env_steps, steps);
    assert_eq!(fs::read_to_string(folder.join("logs/learner-0.log")).unwrap().matches("listening").count(), 2);
    assert!(fs::read_to_string(folder.join("logs/actor-0-0.log")).unwrap().contains("connected"));
    assert!(succeed(rljob().arg("eval").arg(&folder)).contains("Courier-v0 after"));
    succeed(rljob().arg("report").arg(&folder));
    succeed(rljob().arg("validate").arg(folder.join("manifest.yaml")));
    eventually("the fetch pod to be deleted", || job.namespace.list("pods", "!none").is_empty().then_some(()));
    assert!(run(&mut plugin(&job, &submit), "").unwrap_err().contains("is there already, and is Complete"));
    let rejection = run(plugin(&job, &["fetch", "courier"]).arg(scratch.path()), "").unwrap_err();
    assert!(rejection.contains("holds something else"), "{rejection}");

    job.namespace.kubectl(&["delete", "rljob", "courier"]);
    assert!(run(&mut plugin(&job, &["fetch", "courier"]), "").unwrap_err().contains("--set suspend=true"));
    call(&[&submit[..], &["--set=suspend=true"]].concat());
    job.await_condition("Suspended", "True", "Suspended");
    call(&["fetch", "courier", "again"]);
    assert_eq!(json(&scratch.path().join("again"), "metrics.jsonl"), lines);
}

#[test]
fn follow_exits_with_the_jobs_result_and_fetch_reports_that_an_ephemeral_job_has_no_storage() {
    let Some(cluster) = &cluster() else { return };
    let job = Job::named(cluster, "cartpole");
    let scratch = tempfile::tempdir().unwrap();
    let follow = |settings: &[&str]| {
        let mut submit = plugin(&job, &["submit", "examples/cartpole.yaml", "--follow", "--set=actors.replicas=1"]);
        let output = submit.args(settings).stdin(Stdio::null()).output().unwrap();
        (output.status.code(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    };
    let (code, printed) = follow(&["--set=stop.envSteps=5120", "--set=storage.ephemeral=true"]);
    assert!(
        code == Some(0) && printed.contains("5,120/5,120 steps") && printed.contains("Complete (EnvSteps"),
        "{printed}"
    );
    let output = plugin(&job, &["fetch", "cartpole"]).arg(scratch.path()).output().unwrap();
    assert!(output.status.code() == Some(1) && String::from_utf8_lossy(&output.stderr).contains("has no storage"));
    assert!(fs::read_to_string(scratch.path().join("logs/learner-0-0.log")).unwrap().contains("stop.envSteps"));
    let (code, printed) =
        follow(&["--set=metadata.name=brief", "--set=stop.envSteps=5120", "--set=ttlSecondsAfterFinished=0"]);
    assert!(code == Some(0) && printed.contains("Complete (EnvStepsReached)"), "{printed}");

    let (code, printed) = follow(&["--set=metadata.name=lost", "--set=environment.id=Absent-v0"]);
    assert!(code == Some(1) && printed.contains("Failed (EnvironmentUnusable)"), "{printed}");
    let error = |arguments: &[&str]| run(&mut plugin(&job, arguments), "").unwrap_err();
    assert!(error(&["submit", "examples/cartpole.yaml", "--set=actor.replicas=1"]).contains("did you mean actors"));
    assert!(error(&["status", "absent"]).contains("has no RLJob absent"));
    assert!(error(&["status", "--context=elsewhere"]).contains("elsewhere"));
    assert!(error(&["suspend", "cartpole"]).contains("is Complete"));
    assert!(error(&["fetch", "absent", "-o=json"]).contains("names a folder, not a format"));
}

#[test]
fn the_fetch_pod_is_placed_like_the_learners_and_is_deleted_when_fetch_is_interrupted() {
    let Some(cluster) = &cluster() else { return };
    let job = Job::named(cluster, "cartpole");
    let scratch = tempfile::tempdir().unwrap();
    let placement = "--set=learners.template={spec: {nodeSelector: {disk: absent}}}";
    let submit =
        ["submit", "examples/cartpole.yaml", "--set=suspend=true", "--set=storage.uri=file:///tmp/runs", placement];
    succeed(&mut plugin(&job, &submit));
    job.await_condition("Suspended", "True", "Suspended");

    let mut fetch = plugin(&job, &["fetch", "cartpole"]);
    let mut fetch = fetch.arg(scratch.path()).process_group(0).stderr(Stdio::piped()).spawn().unwrap();
    let mut printed = BufReader::new(fetch.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(printed.any(|line| line.contains("didn't match Pod's node affinity/selector")));
    // Signal the whole process group, as a terminal does for Ctrl-C.
    kill_process_group(Pid::from_child(&fetch), Signal::INT).unwrap();
    assert_eq!((fetch.wait().unwrap().code(), printed.next()), (Some(130), None));
    eventually("the fetch pod to be deleted", || job.namespace.list("pods", "!none").is_empty().then_some(()));
}
