//! Writes pods' statuses as a kubelet would.

use std::net::IpAddr;

use rljob_config::outcome::Outcome;
use serde_json::{Value, json};

use crate::cluster::Job;

pub struct Kubelet<'a>(pub &'a Job<'a>);

impl Kubelet<'_> {
    /// Marks a pod as running and ready. The operator polls a learner at `address`, if there is one.
    pub fn run(&self, pod: &str, address: Option<IpAddr>) {
        self.patch_status(pod, Self::running_status(address));
    }

    pub fn running_status(address: Option<IpAddr>) -> Value {
        let mut status = trainer_status(json!({"running": {}}));
        status["phase"] = json!("Running");
        status["podIP"] = json!(address);
        status["conditions"] = json!([{"type": "Ready", "status": "True"}]);
        status
    }

    pub fn exit(&self, pod: &str, outcome: &Outcome) {
        self.terminate(pod, (!outcome.success).into(), &outcome.to_json());
    }

    pub fn terminate(&self, pod: &str, code: i32, message: &str) {
        let mut status = trainer_status(json!({"terminated": {"exitCode": code, "message": message}}));
        status["phase"] = json!(if code == 0 { "Succeeded" } else { "Failed" });
        self.patch_status(pod, status);
    }

    fn patch_status(&self, pod: &str, status: Value) {
        let namespace = &self.0.namespace;
        let pod = self.0.pod(pod);
        let patch = json!({"status": status}).to_string();
        namespace.await_object(&pod, "its creation", |_| true);
        namespace.kubectl(&["patch", &pod, "--subresource=status", "--type=merge", "-p", &patch]);
    }
}

fn trainer_status(state: Value) -> Value {
    json!({"containerStatuses": [{"name": "trainer", "ready": state.get("running").is_some(), "state": state}]})
}
