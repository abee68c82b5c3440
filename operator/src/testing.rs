//! A fixture of a job and its pods, for tests of planning and rendering. Pods are named without the job's prefix, as in
//! `actor-1-0`.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use rljob_config::{
    outcome::{Outcome, Progress, ReplayProgress},
    worker::WorkerConfig,
};
use rljob_crds::{RLJobSpec, status::Images};
use rljob_membership::view_change::Health;
use rljob_supervision::poll_result::PollResult;
use serde_json::{Value, json};

use crate::{
    job::Job,
    names::{ATTEMPT_LABEL, INDEX_LABEL, OWN_TRAINER_LABEL, ROLE_LABEL, SERVING_LABEL},
    observe::{Observed, StoragePod, Worker},
    plan::{Decision, PodRef, plan},
};

const START: Timestamp = Timestamp::constant(1_800_000_000, 0);

pub struct Fixture {
    pub job: Job,
    pub observed: Observed,
    pub now: Timestamp,
}

impl Fixture {
    /// Creates a job with two learners, two actors and no storage. `sections` replaces sections of that spec.
    pub fn new(sections: Value) -> Self {
        let mut spec = json!({"environment": {"id": "CartPole-v1"}, "stop": {"meanReturn": 475}});
        spec["learners"] = json!({"replicas": 2});
        spec["actors"] = json!({"replicas": 2});
        if !sections["environment"].is_null() || sections.get("environment").is_none() {
            spec["storage"] = json!({"ephemeral": true});
        }
        spec.as_object_mut().unwrap().extend(sections.as_object().unwrap().clone());
        let metadata = json!({"name": "job", "namespace": "team", "uid": "1234", "generation": 1});
        let job = Job::read(&serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap()).unwrap();
        let images = Images {
            cpu: "trainer:cpu".into(),
            cuda: "trainer:cuda".into(),
            pull_policy: "Never".into(),
            ..Images::default()
        };
        Self { job, observed: Observed { images, ..Observed::default() }, now: START }
    }

    /// Creates a job at its tenth update, with all pods running.
    pub fn training() -> Self {
        Self::new(json!({})).trained()
    }

    /// Creates a DQN job that has just begun to fill replay, with all pods running.
    pub fn filling() -> Self {
        Self::new(json!({"algorithm": {"dqn": {}}})).started(filling(100))
    }

    pub fn trained(self) -> Self {
        self.started(progress(10))
    }

    fn started(mut self, progress: Progress) -> Self {
        for pod in self.plan().created() {
            self.set(pod, running());
        }
        self.observed.has_service = true;
        self.poll_result().progress = Some(progress);
        self.plan();
        self
    }

    /// Plans, and stores the status as the API server would.
    pub fn plan(&mut self) -> Decision {
        let decision = plan(&self.job, &self.observed, self.now);
        self.job.status = serde_json::from_value(json!(decision.status)).unwrap();
        decision
    }

    pub fn edit(&mut self, change: impl FnOnce(&mut RLJobSpec)) {
        change(self.job.spec.as_mut().unwrap());
        self.job.generation += 1;
    }

    pub fn wait(&mut self, seconds: i64) {
        self.now += SignedDuration::from_secs(seconds);
    }

    pub fn poll_result(&mut self) -> &mut PollResult {
        self.observed.poll_result.get_or_insert_default()
    }

    pub fn set(&mut self, pod: &str, status: Value) {
        self.put(pod, json!({"creationTimestamp": Time(self.now)}), status);
    }

    /// Has a learner report that it is ready, and whether it has the state of the present view.
    pub fn set_ready(&mut self, index: u32, attempt: u32, has_state: bool) {
        let state_view = if has_state { self.job.status.view.as_ref().unwrap().number } else { 0 };
        self.observed.healths.insert((index, attempt), Health::Ready { state_view, has_waited: false });
    }

    /// Replaces all storage pods with one.
    pub fn set_storage(&mut self, attempt: u32, status: Value) {
        let labels = json!({ROLE_LABEL: "storage", ATTEMPT_LABEL: attempt.to_string(), SERVING_LABEL: "true"});
        let metadata = json!({"name": format!("job-storage-{attempt}"), "uid": "1", "labels": labels});
        let pod = serde_json::from_value(json!({"metadata": metadata, "status": status})).unwrap();
        self.observed.storage_pods = vec![StoragePod::read(&pod).unwrap()];
    }

    pub fn mark_deleted(&mut self, pod: &str) {
        self.terminate(pod, 0, running());
    }

    pub fn terminate(&mut self, pod: &str, grace: i64, status: Value) {
        self.put(pod, json!({"deletionTimestamp": Time(self.now + SignedDuration::from_secs(grace))}), status);
    }

    pub fn remove(&mut self, pod: &str) {
        self.observed.workers.retain(|worker| short(&worker.name) != pod);
    }

    fn put(&mut self, pod: &str, mut metadata: Value, status: Value) {
        if self.job.spec.as_ref().is_ok_and(RLJobSpec::has_own_trainer) {
            metadata["labels"][OWN_TRAINER_LABEL] = json!("true");
        }
        self.remove(pod);
        self.observed.workers.push(Arc::new(read(pod, metadata, status)));
        self.observed.workers.sort_by_key(|worker| worker.id);
    }
}

impl Decision {
    pub fn created(&self) -> Vec<&str> {
        self.create.iter().map(|pod| short(pod.manifest["metadata"]["name"].as_str().unwrap())).collect()
    }

    pub fn deleted(&self) -> Vec<&str> {
        names(&self.delete)
    }

    pub fn stopped(&self) -> Vec<&str> {
        names(&self.stop)
    }

    pub fn is_idle(&self) -> bool {
        self.service.is_none() && self.create.len() + self.delete.len() + self.stop.len() + self.events.len() == 0
    }

    pub fn warnings(&self) -> Vec<&str> {
        self.events.iter().filter(|event| event.warning).map(|event| event.cause.reason.as_str()).collect()
    }

    pub fn find(&self, kind: &str) -> &Condition {
        let found = self.status.conditions.iter().find(|condition| condition.type_ == kind);
        found.unwrap_or_else(|| panic!("no {kind} among {:?}", self.status.conditions))
    }

    /// Returns a condition's status and reason.
    pub fn condition(&self, kind: &str) -> (&str, &str) {
        (&self.find(kind).status, &self.find(kind).reason)
    }

    pub fn message(&self, kind: &str) -> &str {
        &self.find(kind).message
    }
}

fn names(pods: &[PodRef]) -> Vec<&str> {
    pods.iter().map(|pod| short(&pod.name)).collect()
}

fn short(name: &str) -> &str {
    name.strip_prefix("job-").unwrap()
}

pub fn worker(pod: &str, status: Value) -> Worker {
    read(pod, json!({}), status)
}

fn read(pod: &str, mut metadata: Value, status: Value) -> Worker {
    let parts: Vec<&str> = pod.split('-').collect();
    metadata["name"] = json!(format!("job-{pod}"));
    metadata["uid"] = json!(pod);
    for (label, part) in [ROLE_LABEL, INDEX_LABEL, ATTEMPT_LABEL].into_iter().zip(&parts) {
        metadata["labels"][label] = json!(part);
    }
    if parts[0] == "learner" {
        metadata["labels"][SERVING_LABEL] = json!("true");
    }
    Worker::read(&serde_json::from_value(json!({"metadata": metadata, "status": status})).unwrap()).unwrap()
}

pub fn config(pod: &Value) -> WorkerConfig {
    serde_json::from_str(pod["spec"]["containers"][0]["env"][0]["value"].as_str().unwrap()).unwrap()
}

pub fn progress(updates: u64) -> Progress {
    Progress { updates, env_steps: updates * 100, ..Progress::default() }
}

/// Returns the progress of a job that has collected `steps` steps for replay and made no update.
pub fn filling(steps: u64) -> Progress {
    let replay = Some(ReplayProgress { size: steps, samples_per_insert: 0. });
    Progress { env_steps: steps, replay, ..Progress::default() }
}

fn trainer(state: Value) -> Value {
    json!({"containerStatuses": [{"name": "trainer", "ready": state.get("running").is_some(), "state": state}]})
}

pub fn waiting(reason: &str, message: &str) -> Value {
    trainer(json!({"waiting": {"reason": reason, "message": message}}))
}

pub fn running() -> Value {
    let mut status = trainer(json!({"running": {}}));
    status["podIP"] = json!("10.0.0.1");
    status["conditions"] = json!([{"type": "Ready", "status": "True"}]);
    status
}

pub fn terminated(code: i32, reason: &str, message: &str) -> Value {
    trainer(json!({"terminated": {"exitCode": code, "reason": reason, "message": message}}))
}

pub fn exited(outcome: &Outcome) -> Value {
    terminated((!outcome.success).into(), "", &outcome.to_json())
}

pub fn solved(checksums: &[&str]) -> Value {
    exited(&Outcome {
        progress: Some(progress(99)),
        parameters: Some(42),
        weight_checksums: checksums.iter().map(|checksum| checksum.to_string()).collect(),
        ..Outcome::success("MeanReturnReached", "solved")
    })
}

pub fn preempted() -> Value {
    let mut status = terminated(137, "Error", "");
    status["conditions"] = json!([{
        "type": "DisruptionTarget", "status": "True",
        "reason": "PreemptionByScheduler", "message": "made room for another pod",
    }]);
    status
}
