//! Jobs in Kueue. The tests write the statuses that Kueue would.

use std::sync::Once;

use rljob_config::outcome::Outcome;
use rljob_tests::{
    cluster::{Cluster, Job},
    operator::{Kubelet, Learner},
    wait::eventually,
};
use serde_json::{Value, json};

use crate::{multi_tenancy::install_crd, progress, shared};

const WORKLOADS: &str = "workloads.kueue.x-k8s.io";

fn cluster_with_kueue() -> Option<&'static Cluster> {
    static INSTALLED: Once = Once::new();
    let cluster = shared()?;
    INSTALLED.call_once(|| {
        install_crd(cluster, "Workload", "kueue.x-k8s.io", "v1beta2", "Namespaced");
        let spot = json!({"nodeLabels": {"pool": "spot"}, "tolerations": [{"key": "spot", "operator": "Exists"}]});
        for (kind, name, field, value) in
            [("ResourceFlavor", "spot", "spec", spot), ("WorkloadPriorityClass", "high", "value", json!(100))]
        {
            install_crd(cluster, kind, "kueue.x-k8s.io", "v1beta2", "Cluster");
            let object =
                json!({"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": kind, "metadata": {"name": name}, field: value});
            cluster.try_kubectl(&["apply", "-f", "-"], &object.to_string()).unwrap();
        }
    });
    Some(cluster)
}

struct Workload<'a>(&'a Job<'a>, String);

impl<'a> Workload<'a> {
    /// Waits for the job's Workload, or with a `suffix`, for that of an actor.
    fn of(job: &'a Job, suffix: &str) -> Self {
        let status = job.await_status("it has a Workload", |status| status["queue"]["workload"].is_string());
        let workload = Self(job, format!("{WORKLOADS}/{}{suffix}", status["queue"]["workload"].as_str().unwrap()));
        job.namespace.await_object(&workload.1, "its creation", |_| true);
        workload
    }

    fn get(&self) -> Value {
        self.0.namespace.get(&self.1)
    }

    /// Replaces the conditions, which are given as type, status and reason.
    fn decide(&self, mut status: Value, conditions: &[[&str; 3]]) {
        let condition = |[kind, status, reason]: &[&str; 3]| json!({"type": kind, "status": status, "reason": reason, "message": "Kueue says so", "lastTransitionTime": "2026-01-01T00:00:00Z"});
        status["conditions"] = conditions.iter().map(condition).collect();
        let patch = json!({"status": status}).to_string();
        self.0.namespace.kubectl(&["patch", &self.1, "--subresource=status", "--type=merge", "-p", &patch]);
    }

    fn admit(&self, counts: &[(&str, u32)]) {
        let assign = |(name, count): &(&str, u32)| json!({"name": name, "count": count, "flavors": {"cpu": "spot"}});
        let update = json!({"name": "learner", "annotations": {"provisioned": "yes"}});
        let status = json!({
            "admission": {"podSetAssignments": counts.iter().map(assign).collect::<Value>()},
            "admissionChecks": [{"name": "nodes", "state": "Ready", "podSetUpdates": [update]}],
        });
        self.decide(status, &[["Admitted", "True", "Admitted"]]);
    }

    fn preempt(&self) {
        self.decide(json!({}), &[["Admitted", "True", "Admitted"], ["Evicted", "True", "Preempted"]]);
    }

    fn await_condition(&self, kind: &str, value: &str) -> Value {
        self.0.namespace.await_object(&self.1, &format!("{kind} to be {value}"), |workload| {
            let mut conditions = workload["status"]["conditions"].as_array().into_iter().flatten();
            conditions.any(|condition| condition["type"] == kind && condition["status"] == value)
        })
    }

    fn await_deletion(&self) {
        eventually("the Workload to be deleted", || self.get().is_null().then_some(()));
    }
}

#[test]
fn a_job_waits_without_pods_and_keeps_its_quota_until_a_preemption_has_its_checkpoint() {
    let Some(cluster) = cluster_with_kueue() else { return };
    let storage = json!({"uri": "s3://runs"});
    let spec = json!({"scheduling": {"kueue": {"queue": "team"}}, "storage": storage, "learners": {"gpus": 2}, "actors": {"replicas": 1}});
    let job = Job::named(cluster, "preempted").submit(spec);
    let workload = Workload::of(&job, "");
    let requested = &workload.get()["spec"];
    assert_eq!(requested["queueName"], "team");
    assert_eq!(
        requested["podSets"][0]["template"]["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"],
        "2"
    );
    workload.decide(json!({}), &[["QuotaReserved", "False", "WaitingForQuota"]]);
    assert_eq!(job.await_condition("Queued", "True", "WaitingForQuota"), "Kueue says so");
    assert!(job.status()["phase"] == "Queued" && job.children().is_empty());

    workload.admit(&[("learner", 1), ("actor", 1)]);
    job.await_pods(&["actor-0-0", "learner-0-0"]);
    let pod = job.namespace.get(&job.pod("learner-0-0"));
    assert_eq!([&pod["spec"]["nodeSelector"]["pool"], &pod["metadata"]["annotations"]["provisioned"]], ["spot", "yes"]);
    assert!(pod["spec"]["tolerations"].as_array().unwrap().iter().any(|toleration| toleration["key"] == "spot"));
    assert!(!pod["metadata"]["labels"].to_string().contains("kueue"), "Kueue would count the pod twice");
    let learner = Learner::start(&job, "learner-0-0");
    learner.state().report.progress = Some(progress(7).into());
    job.await_condition("Running", "True", "Training");
    workload.await_condition("PodsReady", "True");

    workload.preempt();
    eventually("the learner to be told to stop", || learner.state().limits.filter(|limits| limits.suspend));
    job.await_event("Warning", "Preempted");
    job.await_pods(&["actor-0-0", "learner-0-0"]);
    assert!(workload.get()["status"]["admission"].is_object());
    Kubelet(&job).exit("learner-0-0", &Outcome::failure(Outcome::SUSPENDED, "", true));
    assert!(workload.await_condition("Requeued", "True")["status"]["admission"].is_null());
    job.await_pods(&[]);
    job.await_condition("Running", "False", "Queued");

    workload.admit(&[("learner", 1), ("actor", 1)]);
    job.await_pods(&["actor-0-1", "learner-0-1"]);
    Kubelet(&job).exit("learner-0-1", &Outcome::success("MeanReturnReached", "solved"));
    workload.await_condition("Finished", "True");
    assert_eq!(job.status()["learners"]["failures"], 0);
}

#[test]
fn a_label_queues_a_job_whose_further_actors_come_and_go_singly() {
    let Some(cluster) = cluster_with_kueue() else { return };
    let job = Job::named(cluster, "labelled").submit(json!({"suspend": true, "actors": {"replicas": 3}}));
    let labels = json!({"kueue.x-k8s.io/queue-name": "team", "kueue.x-k8s.io/priority-class": "high"});
    job.namespace.patch(&job.object(), &json!({"metadata": {"labels": labels}, "spec": {"suspend": false}}));
    let workload = Workload::of(&job, "");
    workload.admit(&[("learner", 1), ("actor", 1)]);
    let [second, third] = ["-actor-1", "-actor-2"].map(|suffix| Workload::of(&job, suffix));
    assert_eq!([&workload, &second].map(|workload| workload.get()["spec"]["priority"].take()), [100, 99]);
    assert!(job.await_condition("WorkersReady", "False", "Queued").starts_with("actor 1 waits in queue team"));
    second.admit(&[("actor", 1)]);
    job.await_pods(&["actor-0-0", "actor-1-0", "learner-0-0"]);
    second.preempt();
    second.await_condition("QuotaReserved", "False");
    job.await_pods(&["actor-0-0", "learner-0-0"]);
    job.scale(2);
    third.await_deletion();

    job.edit(json!({"suspend": true}));
    [workload, second].iter().for_each(Workload::await_deletion);
    let trainer = json!({"name": "trainer", "resources": {"limits": {"memory": "9Gi"}}});
    job.edit(json!({"suspend": false, "learners": {"template": {"spec": {"containers": [trainer]}}}}));
    let requested = Workload::of(&job, "").get();
    assert_eq!(
        requested["spec"]["podSets"][0]["template"]["spec"]["containers"][0]["resources"]["limits"]["memory"],
        "9Gi"
    );
}

#[test]
fn a_job_runs_the_files_that_it_had_when_it_was_queued() {
    let Some(cluster) = cluster_with_kueue() else { return };
    let job = Job::named(cluster, "files");
    job.namespace.kubectl(&["create", "configmap", "code", "--from-literal=maze.py=first"]);
    let job = job.submit(json!({"scheduling": {"kueue": {"queue": "team"}}, "files": {"configMap": "code"}}));
    let workload = Workload::of(&job, "");
    job.namespace.patch("configmap/code", &json!({"data": {"maze.py": "second"}}));
    workload.admit(&[("learner", 1), ("actor", 2)]);
    job.await_pods(&["actor-0-0", "actor-1-0", "learner-0-0"]);
    assert_eq!(job.namespace.list("configmaps", "rljob.dev/job=files")[0]["data"]["maze.py"], "first");
}
