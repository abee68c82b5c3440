//! Jobs that the first release's operator started keep running under the current operator.

use std::fs;

use rljob_config::{outcome::Outcome, worker::CONFIG_VAR};
use rljob_tests::{
    cluster::{Cluster, Job},
    operator::{ACCOUNT, Kubelet, Learner, Operator, cluster_with_chart},
    programs::repository,
};
use serde_json::{Value, json};

use crate::{progress, storage::create_claim};

fn stored(name: &str) -> String {
    fs::read_to_string(repository().join(format!("tests/released/v1/jobs/{name}.json"))).unwrap()
}

/// Recreates a stored object, with its status, in the job's namespace.
fn recreate(job: &Job, object: &Value) -> Value {
    let mut new = object.clone();
    let name = format!("{}/{}", object["kind"].as_str().unwrap(), object["metadata"]["name"].as_str().unwrap());
    new["metadata"]
        .as_object_mut()
        .unwrap()
        .retain(|field, _| ["name", "labels", "ownerReferences"].contains(&&**field));
    job.namespace.apply(&new);
    let patch = json!([{"op": "add", "path": "/status", "value": object["status"]}]).to_string();
    job.namespace.kubectl(&["patch", &name, "--subresource=status", "--type=json", "-p", &patch]);
    job.namespace.get(&name)
}

/// Recreates a stored job. Returns the job, with its stored UID and its new UID.
fn restore<'a>(cluster: &'a Cluster, name: &str) -> (Job<'a>, [String; 2]) {
    let job = Job::named(cluster, name);
    let object = serde_json::from_str::<Value>(&stored(name)).unwrap();
    create_claim(&job, "ReadWriteMany");
    let new = recreate(&job, &object);
    assert_eq!((&new["spec"], &new["status"]), (&object["spec"], &object["status"]));
    let owner = rljob_crds::pods::owner(name, new["metadata"]["uid"].as_str().unwrap());
    let metadata = json!({"name": format!("{name}-token"), "ownerReferences": [owner]});
    job.namespace
        .apply(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"token": "old"}}));
    (job, [object, new].map(|version| version["metadata"]["uid"].as_str().unwrap().into()))
}

fn config(pod: &Value) -> Value {
    let mut variables = pod["spec"]["containers"][0]["env"].as_array().unwrap().iter();
    serde_json::from_str(variables.find(|variable| variable["name"] == CONFIG_VAR).unwrap()["value"].as_str().unwrap())
        .unwrap()
}

/// Asserts that `new` has every field of `old`. Extra fields are allowed because the release's trainer ignores them.
fn assert_subset(old: &Value, new: &Value) {
    match old.as_object() {
        Some(fields) => fields.iter().for_each(|(name, old)| assert_subset(old, &new[name])),
        None => assert_eq!(old, new),
    }
}

#[test]
fn a_running_job_keeps_its_pods_and_a_suspended_one_resumes() {
    let Some(cluster) = cluster_with_chart() else { return };
    let (running, [old, new]) = restore(&cluster, "running");
    let (suspended, _) = restore(&cluster, "suspended");
    let pods =
        stored("running-pods").replace(&old, &new).replace(".default.svc", &format!(".{}.svc", running.namespace.name));
    let pods: Value = serde_json::from_str(&pods).unwrap();
    let [actor, learner] = [0, 1].map(|index| recreate(&running, &pods["items"][index]));
    let _operator = Operator::start(&cluster, "upgraded");

    let serving = Learner::start(&running, "learner-0-0");
    serving.state().report.progress = Some(progress(5000).into());
    assert!(running.await_condition("Running", "Unknown", "TokenUnreadable").contains("firstReleaseJobs"));
    cluster.helm(&["upgrade", "rljob", "charts/rljob"]);
    let account = format!("--as=system:serviceaccount:default:{ACCOUNT}");
    let can_get = |secret| running.namespace.try_kubectl(&["auth", "can-i", &account, "get", secret], "").is_ok();
    assert!(can_get("secrets/running-token") && !can_get("secrets/another"));
    // An edit has the job reconciled at once.
    running.namespace.kubectl(&["annotate", &running.object(), "edited=yes"]);
    running.await_status("new progress", |status| status["progress"]["updates"] == 5000);
    assert_eq!(running.namespace.get(&running.pod("actor-0-0"))["metadata"]["uid"], actor["metadata"]["uid"]);
    running.namespace.kubectl(&["delete", &running.secret()]);
    Kubelet(&running).exit("learner-0-0", &Outcome::failure(Outcome::INTERRUPTED, "", true));
    let successor = running.namespace.await_object(&running.pod("learner-0-1"), "its creation", |_| true);
    assert_eq!(running.token(), "old");
    let mut expected = config(&learner);
    expected["attempt"] = json!(1);
    assert_subset(&expected, &config(&successor));
    assert_eq!(successor["spec"]["containers"][0]["image"], learner["spec"]["containers"][0]["image"]);

    let resize = ["patch", &running.object(), "--type=merge", "-p", r#"{"spec": {"learners": {"replicas": 2}}}"#];
    assert!(running.namespace.try_kubectl(&resize, "").unwrap_err().contains("that release 0.1 started"));

    suspended.edit(json!({"suspend": false}));
    suspended.await_pods(&["actor-0-1", "learner-0-1"]);
    Kubelet(&suspended).exit("learner-0-1", &Outcome::success("EnvStepsReached", "done"));
    suspended.await_condition("Complete", "True", "EnvStepsReached");
    [running, suspended].iter().for_each(|job| job.await_storage_pods(&[]));
}
