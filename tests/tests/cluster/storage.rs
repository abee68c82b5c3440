//! Where a job's results are stored, and which job owns them.

use std::fs;

use rljob_tests::{
    cluster::Job,
    local::{checkpoints, file_checksums, read_checkpoint, rljob},
    programs::{repository, run, succeed},
};
use serde_json::json;
use tempfile::TempDir;

use crate::{claims::create_claim_on, cluster, plugin::plugin};

fn fetch(job: &Job) -> Result<TempDir, String> {
    let folder = TempDir::new().unwrap();
    run(plugin(job, &["fetch", &job.name]).arg(folder.path()), "").map(|_| folder)
}

fn steps_of(fetched: &TempDir) -> u64 {
    read_checkpoint(checkpoints(fetched.path()).last().unwrap()).state.counters.env_steps
}

#[test]
fn the_readmes_manifest_gives_a_model() {
    let Some(cluster) = &cluster() else { return };
    let job = Job::named(cluster, "cartpole");
    let readme = fs::read_to_string(repository().join("README.md")).unwrap();
    let manifest = readme.split("```yaml\n").nth(1).unwrap().split("```").next().unwrap();
    job.namespace.try_kubectl(&["apply", "-f", "-"], manifest).unwrap();
    let status = job.await_status("the job completes", |status| status["phase"] == "Complete");
    job.namespace.kubectl(&["delete", &job.pod("learner-0-0")]);
    let fetched = fetch(&job).unwrap();
    assert!(status["progress"]["envSteps"] == steps_of(&fetched) && fetched.path().join("metrics.jsonl").is_file());
    assert!(succeed(rljob().arg("eval").arg(fetched.path()).arg("--best")).contains("CartPole-v1 after"));
}

#[test]
fn learners_on_two_hosts_keep_their_work_through_a_suspension_with_no_storage_or_one_hosts_claim() {
    let Some(cluster) = &cluster() else { return };
    for storage in [json!({}), json!({"claimName": "runs"})] {
        let job = Job::named(cluster, "kept");
        create_claim_on(&job, &job.namespace.name, "ReadWriteOnce");
        let training = json!({"batchSize": 512, "learningRateSchedule": {"linear": {"to": 0}}});
        // Some of this job's defaults depend on the spaces, so they differ between its status and its checkpoints.
        let spec = json!({"environment": {"id": "Pendulum-v1"}, "algorithm": {"ppo": {}}, "storage": storage, "learners": {"replicas": 2}, "actors": {"replicas": 1}, "training": training, "stop": {"envSteps": 1_000_000_000}});
        let job = job.submit(spec);
        job.await_training(1);
        job.edit(json!({"suspend": true}));
        job.await_condition("Suspended", "True", "Suspended");
        let suspended = job.status()["progress"]["envSteps"].as_u64().unwrap();
        assert_eq!(steps_of(&fetch(&job).unwrap()), suspended);

        job.edit(json!({"suspend": false, "stop": {"envSteps": suspended + 5120}}));
        let status = job.await_status("the job completes", |status| status["phase"] == "Complete");
        assert!(
            status["checkpoint"]["resumedFrom"].is_string() && status["progress"]["learnerRestarts"] == 0,
            "{status}"
        );
        assert!(job.await_event("Warning", "SettingsChanged").contains("stop.envSteps was 1000000000"));
        let fetched = fetch(&job).unwrap();
        assert!(steps_of(&fetched) == suspended + 5120 && fetched.path().join("changes.json").is_file());
    }
}

#[test]
fn two_learners_resume_with_their_replay_from_the_storage_pod() {
    let Some(cluster) = &cluster() else { return };
    let job = Job::named(cluster, "replay").submit(json!({
        "algorithm": {"dqn": {}},
        "model": {"hidden": [16]},
        "training": {"unrollLength": 8, "batchSize": 64},
        "replay": {"capacity": 1_000_000, "minSize": 1024, "samplesPerInsert": 1},
        "learners": {"replicas": 2},
        "actors": {"replicas": 1},
    }));
    job.await_training(1);
    job.edit(json!({"suspend": true}));
    job.await_condition("Suspended", "True", "Suspended");
    job.await_storage_pods(&["storage-0"]);
    let suspended = job.status()["progress"]["envSteps"].as_u64().unwrap();

    // These steps are fewer than minSize, so a job that had lost its replay would make no further update.
    let steps = suspended + 640;
    job.edit(json!({"suspend": false, "stop": {"envSteps": steps}}));
    let status = job.await_status("the job completes", |status| status["phase"] == "Complete");
    let progress = &status["progress"];
    assert!(status["checkpoint"]["resumedFrom"].is_string() && progress["envSteps"] == steps, "{status}");
    assert!(progress["replay"]["size"] == steps && progress["updates"] == (steps - 1024) / 64, "{status}");
}

#[test]
fn a_job_of_another_namespace_or_other_settings_neither_touches_nor_fetches_a_folder() {
    let Some(cluster) = &cluster() else { return };
    let spec = |seed: u32| json!({"storage": {"claimName": "runs"}, "actors": {"replicas": 1}, "stop": {"envSteps": 5120}, "training": {"seed": seed}});
    let [first, second] = [(); 2].map(|()| Job::named(cluster, "pong"));
    let volume = first.namespace.name.clone();
    [&first, &second].into_iter().for_each(|job| create_claim_on(job, &volume, "ReadWriteMany"));
    let first = first.submit(spec(1));
    first.await_condition("Complete", "True", "EnvStepsReached");
    let before = file_checksums(&cluster.folder().join(&volume));

    let second = second.submit(spec(1));
    let owner = format!("belongs to the RLJob pong in the namespace {volume}");
    assert!(second.await_condition("Failed", "True", "FolderOwned").contains(&owner));
    assert!(fetch(&second).unwrap_err().contains(&owner));
    first.namespace.kubectl(&["delete", &first.object(), "--cascade=foreground"]);
    let first = first.submit(spec(2));
    assert!(first.await_condition("Failed", "True", "CheckpointMismatch").contains("training.seed was 1 and is now 2"));
    assert!(fetch(&first).unwrap_err().contains("was trained with other settings"));
    assert_eq!(file_checksums(&cluster.folder().join(&volume)), before);
}
