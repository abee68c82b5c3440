//! The example of a health check for Argo CD, on the statuses that the operator writes.

use std::{fs, process::Command};

use rljob_config::outcome::Outcome;
use rljob_tests::{
    cluster::Job,
    operator::{Kubelet, Learner},
    programs::{repository, run, skip},
};
use serde_json::{Value, json};

use crate::{progress, shared};

fn to_lua(value: &Value) -> String {
    match value {
        Value::Null => "nil".into(),
        Value::Array(items) => format!("{{{}}}", items.iter().map(|item| to_lua(item) + ",").collect::<String>()),
        Value::Object(fields) => {
            let fields = fields.iter().map(|(name, value)| format!("[{}]={},", json!(name), to_lua(value)));
            format!("{{{}}}", fields.collect::<String>())
        }
        scalar => scalar.to_string(),
    }
}

/// Runs the check with Lua 5.1, the version that Argo CD embeds.
fn health(job: &Job) -> String {
    let patch = fs::read_to_string(repository().join("examples/argo-cd/health.yaml")).unwrap();
    let patch: Value = serde_saphyr::from_str(&patch).unwrap();
    let check = patch["data"]["resource.customizations.health.rljob.dev_RLJob"].as_str().unwrap();
    let object = to_lua(&job.namespace.get(&job.object()));
    let script = format!(
        "obj = {object}\nlocal health = (function() {check} end)()\nio.write(health.status, ': ', health.message)"
    );
    run(Command::new("lua5.1").arg("-"), &script).unwrap()
}

#[test]
fn the_health_check_follows_a_job_through_its_phases() {
    if Command::new("lua5.1").arg("-v").output().is_err() {
        return skip("a test needs lua5.1; run scripts/cluster-tools.sh");
    }
    let Some(cluster) = shared() else { return };
    let [job, failing] =
        ["argo", "failing"].map(|name| Job::named(cluster, name).submit(json!({"actors": {"replicas": 0}})));
    job.await_condition("Running", "False", "Starting");
    assert!(health(&job).starts_with("Progressing: 0 of 1 learners"));
    let learner = Learner::start(&job, "learner-0-0");
    learner.state().report.progress = Some(progress(1).into());
    job.await_condition("Running", "True", "Training");
    assert_eq!(health(&job), "Healthy: the learners are training");
    job.edit(json!({"suspend": true}));
    Kubelet(&job).exit("learner-0-0", &Outcome::failure(Outcome::SUSPENDED, "", true));
    job.await_condition("Suspended", "True", "Suspended");
    assert!(health(&job).starts_with("Suspended: "));

    Kubelet(&failing).exit("learner-0-0", &Outcome::failure("NoGpu", "there is none", false));
    failing.await_condition("Failed", "True", "NoGpu");
    assert_eq!(health(&failing), "Degraded: failing-learner-0-0: there is none");
}
