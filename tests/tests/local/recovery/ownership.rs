//! A storage folder belongs to one job and holds one experiment.

use std::{fs, path::Path};

use rljob_tests::{
    local::{Run, Signal, checkpoints, file_checksums, read_checkpoint, rljob},
    programs::succeed,
};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{CARTPOLE, ENDLESS, checkpoints::trained, start_training};

const IN_PYTHON: &str = "environment.provider=gymnasium";

fn changes(folder: &Path) -> Value {
    serde_json::from_str(&fs::read_to_string(folder.join("changes.json")).unwrap()).unwrap()
}

#[track_caller]
fn assert_refused(run: &mut Run, expected: &[&str]) {
    assert_eq!(run.wait().code(), Some(1));
    assert!(expected.iter().all(|text| run.console().contains(text)), "{expected:?}:\n{}", run.console());
}

#[test]
fn a_second_run_on_one_uri_is_refused_with_the_alternatives() {
    let bucket = TempDir::new().unwrap();
    let uri = format!("storage.uri=file://{}", bucket.path().display());
    let folder = bucket.path().join("cartpole");
    let mut first = start_training(&[&uri]);
    let owner = format!("belongs to the local run with --output {}", first.folder().display());
    assert_refused(&mut Run::start(CARTPOLE, &[&uri]), &["FolderOwned", &owner, "storage.folder", "model.initFrom"]);
    first.await_fresh_updates();
    first.process().signal(Signal::TERM);
    first.wait();

    let before = file_checksums(&folder);
    assert_refused(&mut Run::start(CARTPOLE, &[&uri]), &["FolderOwned"]);
    trained(&[&uri, "storage.folder=team/second", "model.initFrom=cartpole"]);
    assert!(file_checksums(&folder) == before && !checkpoints(&bucket.path().join("team/second")).is_empty());
    assert!(first.resume(&[&uri, "stop={envSteps: 1}"]).complete()["checkpoint"]["resumedFrom"].is_string());
}

#[test]
fn any_change_to_the_experiment_is_refused_and_leaves_the_folder_unchanged() {
    let mut run = trained(&[]);
    let before = file_checksums(&run.folder());
    let cases: [(&[&str], &[&str]); 6] = [
        (
            &["training={seed: 7, learningRate: 0.5}", "stop={envSteps: 5120}"],
            &["training.seed was 1 and is now 7", "and is now 0.5", "storage.allowChanges"],
        ),
        (
            &[IN_PYTHON, "environment.kwargs={sutton_barto_reward: true}"],
            &["environment.kwargs.sutton_barto_reward was left out"],
        ),
        (&["algorithm={ppo: {}}"], &[r#"algorithm was "impala" and is now "ppo""#]),
        (&["environment.id=Acrobot-v1", "storage.allowChanges=true"], &[r#"environment.id was "CartPole-v1""#]),
        (&["model.hidden=[32]", "storage.allowChanges=true"], &["model.hidden was left out and is now [32]"]),
        (&["training.seed=7", "storage.allowChanges=true", "stop={envSteps: 5120}"], &["would never train"]),
    ];
    for (settings, expected) in cases {
        assert_refused(run.resume(settings), &[expected, &["CheckpointMismatch"]].concat());
        assert_eq!(file_checksums(&run.folder()), before, "{settings:?}");
    }
}

#[test]
fn other_bounds_of_either_space_are_refused() {
    let with_bounds = |bounds: &str| {
        let mut command = rljob();
        command.env("BOUNDS", bounds);
        command
    };
    let job = ["environment={factory: 'fixture_envs:Bounded'}"];
    let mut run = Run::start_with(with_bounds("1 1"), "tests/tests/local/results/job.yaml", &job);
    run.complete();
    assert_refused(run.resume_with(with_bounds("1 100"), &job), &["the action space was", "-100"]);
    assert_refused(run.resume_with(with_bounds("100 1"), &job), &["the observation space was", "100"]);
    assert_refused(run.resume_with(with_bounds("1 1 100"), &job), &["the range of observations was", "[-100.0] to"]);
    run.resume_with(with_bounds("1 1"), &job).complete();
}

#[test]
fn an_allowed_change_keeps_the_old_result_forgets_its_returns_and_is_recorded() {
    let mut run = trained(&[IN_PYTHON, "storage.keepLast=1"]);
    let last = run.checkpoints().pop().unwrap();
    let job = [IN_PYTHON, "storage={keepLast: 1, allowChanges: true}", "environment.kwargs={max_episode_steps: 2}"];
    let job = [&job[..], &["training={optimizer: {rmsProp: {}}}"]].concat();
    // The old returns are above this goal, and the new ones cannot reach it.
    let summary = run.resume(&[&job[..], &["stop={envSteps: 5632, meanReturn: 5}"]].concat()).complete();
    assert_eq!(json!([summary["reason"], summary["meanReturn"]]), json!(["EnvStepsReached", 2.]));
    assert!(run.console().contains("changed after 5120 steps, environment.kwargs.max_episode_steps was left out"));

    run.resume(&[&job[..], &["stop={envSteps: 10240}"]].concat()).complete();
    let recorded = changes(&run.folder());
    assert!(recorded.as_array().unwrap().len() == 1 && recorded[0]["envSteps"] == 5120, "{recorded}");
    assert!(read_checkpoint(&last).state.counters.env_steps == 5120 && !run.console().contains("changed after"));
    let best = succeed(rljob().arg("eval").arg(run.folder()).args(["--best", "--json"]));
    assert!(serde_json::from_str::<Value>(&best).unwrap()["envSteps"].as_u64() > Some(5120), "{best}");
    succeed(rljob().arg("report").arg(run.folder()));
    assert!(fs::read_to_string(run.folder().join("report.html")).unwrap().contains("Changed after 5,120 steps"));
}

#[test]
fn a_schedule_follows_a_limit_that_is_raised_between_runs_or_during_one() {
    let job = "training={learningRate: 0.001, learningRateSchedule: {linear: {to: 0}}}";
    // The last update starts one batch before the limit.
    let assert_followed =
        |rate: f64, limit: u64| assert!((rate / (0.001 * 512. / limit as f64) - 1.).abs() < 1e-3, "{rate}");
    let mut run = trained(&[job]);
    run.resume(&[job, "stop={envSteps: 10240}"]).complete();
    assert_followed(run.metrics().last().unwrap()["charts/learning_rate"].as_f64().unwrap(), 10240);
    let description =
        "stop.envSteps was 5120 and is now 10240, which moves training.learningRate from 0.000e0 to 5.000e-4";
    assert_eq!(changes(&run.folder()), json!([{"envSteps": 5120, "description": description}]));
    assert!(run.console().contains(description));

    // Raise the limit during a run, through the Control service, as the operator does.
    let mut workers = rljob_tests::workers::TestWorkers::new(&[job, "stop={envSteps: 512}", "learners.cpuRanks=2"]);
    workers.start("learner-0");
    workers.await_report("the learner to listen", |_| true);
    workers.limit_steps(1, 1 << 40);
    workers.start("actor-0");
    workers.await_updates(2);
    let limit = workers.await_report("progress", |_| true).progress.unwrap().env_steps + 512 * 500;
    workers.limit_steps(2, limit);
    let outcome = workers.outcome("learner-0");
    assert_followed(outcome.metrics["charts/learning_rate"], limit);
    assert!(changes(workers.folder())[0]["description"].as_str().unwrap().contains(&format!("is now {limit}")));
}

#[test]
fn a_local_run_leaves_the_folder_of_a_job_on_a_cluster_alone() {
    let mut run = trained(&[]);
    fs::write(run.folder().join("owner.json"), json!(rljob_config::folder::Owner::job("team", "pong")).to_string())
        .unwrap();
    let before = file_checksums(&run.folder());
    assert_refused(run.resume(&[ENDLESS]), &["belongs to the RLJob pong in the namespace team"]);
    assert_eq!(file_checksums(&run.folder()), before);
}

#[test]
fn an_output_folder_never_mixes_two_runs_even_without_a_checkpoint_to_compare() {
    let bucket = TempDir::new().unwrap();
    let uri = format!("storage.uri=file://{}", bucket.path().display());
    let [mut local, mut remote] = [trained(&[]), trained(&[&uri])];
    let mut unsaved = start_training(&[]);
    unsaved.process().signal(Signal::KILL);
    unsaved.wait();
    fs::remove_dir_all(unsaved.folder().join("checkpoints")).ok();
    for (run, settings, expected) in [
        (&mut local, &[&uri[..]][..], "storage.uri or storage.folder was another"),
        (&mut remote, &[&uri, "storage.folder=other"], "storage.uri or storage.folder was another"),
        (&mut unsaved, &["training.seed=5"], "training.seed was 1 and is now 5"),
    ] {
        let records = |run: &Run| (run.metrics(), fs::read(run.folder().join("manifest.yaml")).unwrap());
        let before = records(run);
        assert_refused(run.resume(settings), &["holds the records of another run", expected]);
        assert_eq!(records(run), before);
    }
}

#[test]
fn a_run_with_nothing_left_to_train_keeps_its_manifest_and_a_new_best_metric_keeps_the_old_best() {
    let mut run = trained(&["storage.keepLast=1"]);
    let read = |run: &Run, name| fs::read_to_string(run.folder().join(name)).unwrap();
    let manifest = read(&run, "manifest.yaml");
    let best = serde_json::from_str::<Value>(&read(&run, "best.json")).unwrap();
    run.resume(&["storage.keepLast=1", "stop={envSteps: 512}", "evaluation={}"]).complete();
    assert_eq!(read(&run, "manifest.yaml"), manifest);
    run.resume(&["storage.keepLast=1", "stop={envSteps: 10240}", "evaluation={}"]).complete();
    assert!(run.checkpoints().iter().any(|folder| folder.ends_with(best["checkpoint"].as_str().unwrap())), "{best}");
    assert!(read(&run, "manifest.yaml").contains("10240"));
}
