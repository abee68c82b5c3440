//! An RLJob on a test cluster, seen through kubectl.

use serde_json::{Value, json};

use super::{client::Cluster, namespace::Namespace};
use crate::wait::{eventually, while_advancing};

/// A job in its own namespace. Methods name its pods without the job's prefix, as in `actor-1-0`.
pub struct Job<'a> {
    pub namespace: Namespace<'a>,
    pub name: String,
}

impl<'a> Job<'a> {
    /// Creates a namespace for a job, without submitting the job.
    pub fn named(cluster: &'a Cluster, name: &str) -> Self {
        Self { namespace: cluster.namespace(name), name: name.into() }
    }

    /// Submits a CartPole job that runs until its `stop` is edited. `sections` replaces top-level fields of the spec.
    #[track_caller]
    pub fn submit(self, sections: Value) -> Self {
        let mut spec = json!({"environment": {"id": "CartPole-v1"}, "stop": {"seconds": 3600}});
        spec.as_object_mut().expect("a map").extend(sections.as_object().expect("sections are a map").clone());
        let metadata = json!({"name": self.name});
        self.namespace
            .apply(&json!({"apiVersion": "rljob.dev/v1alpha1", "kind": "RLJob", "metadata": metadata, "spec": spec}));
        self
    }

    /// Returns the job's name as kubectl takes it, such as `rljob/pong`.
    pub fn object(&self) -> String {
        format!("rljob/{}", self.name)
    }

    pub fn pod(&self, pod: &str) -> String {
        format!("pod/{}-{pod}", self.name)
    }

    /// Returns the name of the Secret with the job's token.
    pub fn secret(&self) -> String {
        let uid = self.namespace.get(&self.object())["metadata"]["uid"].take();
        let suffix = format!("-{}", rljob_crds::pods::short_uid(uid.as_str().expect("the job exists")));
        format!("secret/{}-token{}", self.name, if self.status()["pinned"]["version"] == 1 { "" } else { &suffix })
    }

    pub fn token(&self) -> String {
        self.namespace.kubectl(&["get", &self.secret(), "-o=go-template={{.data.token | base64decode}}"])
    }

    pub fn status(&self) -> Value {
        self.namespace.get(&self.object())["status"].take()
    }

    pub fn scale(&self, actors: u32) {
        self.namespace.kubectl(&["scale", &self.object(), &format!("--replicas={actors}")]);
    }

    pub fn edit_stop(&self, stop: Value) {
        self.edit(json!({"stop": stop}));
    }

    pub fn edit(&self, spec: Value) {
        self.namespace.patch(&self.object(), &json!({"spec": spec}));
    }

    pub fn updates(&self) -> u64 {
        self.status()["progress"]["updates"].as_u64().unwrap_or_default()
    }

    /// Waits until `actors` actors are ready, and then until training advances. Returns the number of updates.
    #[track_caller]
    pub fn await_training(&self, actors: u32) -> u64 {
        let updates = |status: &Value| status["progress"]["updates"].as_u64().unwrap_or_default();
        let ready =
            self.await_status(&format!("{actors} actors are ready"), |status| status["actors"]["ready"] == actors);
        updates(&self.await_status("training advances", |status| updates(status) > updates(&ready)))
    }

    /// Waits until the learners have restarted `restarts` times in total and all train, and then until training advances. Returns the
    /// number of updates.
    #[track_caller]
    pub fn await_healing(&self, restarts: u64) -> u64 {
        let healed = self.await_status("the learners restart", |status| {
            status["progress"]["learnerRestarts"].as_u64() >= Some(restarts)
                && status["progress"]["learners"] == status["learners"]["desired"]
        });
        let updates = |status: &Value| status["progress"]["updates"].as_u64().unwrap_or_default();
        updates(&self.await_status("training advances", |status| updates(status) > updates(&healed)))
    }

    pub fn event_reasons(&self) -> String {
        let fields = "--field-selector=involvedObject.kind=RLJob";
        self.namespace.kubectl(&["get", "events", fields, "-o=jsonpath={.items[*].reason}"])
    }

    /// Waits for a status that satisfies `predicate`. Panics at once if the job finishes with another status.
    #[track_caller]
    pub fn await_status(&self, what: &str, predicate: impl Fn(&Value) -> bool) -> Value {
        let finished = |status: &Value| !status["completionTime"].is_null();
        let status = while_advancing(what, || match self.status() {
            status if predicate(&status) || finished(&status) => Ok(status),
            status => Err(status["progress"]["envSteps"].as_u64().unwrap_or_default()),
        });
        assert!(predicate(&status), "the job finished before {what}: {}", status["conditions"]);
        status
    }

    /// Waits until a condition has this value and reason. Returns its message.
    #[track_caller]
    pub fn await_condition(&self, kind: &str, value: &str, reason: &str) -> String {
        let message = |status: &Value| {
            let condition = status["conditions"].as_array()?.iter().find(|condition| condition["type"] == kind)?;
            let matches = condition["status"] == value && condition["reason"] == reason;
            condition["message"].as_str().filter(|_| matches).map(String::from)
        };
        let status = self.await_status(&format!("{kind} is {value} for {reason}"), |status| message(status).is_some());
        message(&status).expect("the status has the condition")
    }

    /// Waits until the job has exactly these workers, given in alphabetical order.
    #[track_caller]
    pub fn await_pods(&self, pods: &[&str]) {
        self.await_pods_of("rljob.dev/role!=storage", pods);
    }

    #[track_caller]
    pub fn await_storage_pods(&self, pods: &[&str]) {
        self.await_pods_of("rljob.dev/role=storage", pods);
    }

    #[track_caller]
    fn await_pods_of(&self, role: &str, pods: &[&str]) {
        let selector = format!("{},{role}", self.selector());
        let expected: Vec<String> = pods.iter().map(|pod| self.pod(pod)).collect();
        eventually(&format!("exactly the pods {pods:?}"), || {
            let names = self.namespace.kubectl(&["get", "pods", "-o=name", "-l", &selector]);
            names.lines().eq(&expected).then_some(())
        });
    }

    /// Waits until the job has an Event with this type and reason. Returns its message.
    #[track_caller]
    pub fn await_event(&self, kind: &str, reason: &str) -> String {
        let fields = format!("--field-selector=involvedObject.kind=RLJob,type={kind},reason={reason}");
        eventually(&format!("an Event for {reason}"), || {
            let message = self.namespace.kubectl(&["get", "events", &fields, "-o=jsonpath={.items[*].message}"]);
            Some(message).filter(|message| !message.is_empty())
        })
    }

    /// Returns every object that the operator has created for the job.
    pub fn children(&self) -> Vec<Value> {
        self.namespace.list("pods,services,secrets,networkpolicies,persistentvolumeclaims", &self.selector())
    }

    fn selector(&self) -> String {
        format!("rljob.dev/job={}", self.name)
    }
}
