//! Writes pods' statuses as a kubelet would.

use std::net::IpAddr;

use rljob_config::outcome::Outcome;
use serde_json::{Value, json};

use crate::cluster::Job;

pub struct Kubelet<'a>(pub &'a Job<'a>);

impl Kubelet<'_> {
    /// A learner with an address is polled there.
    pub fn run(&self, pod: &str, address: Option<IpAddr>) {
        let mut status = trainer(json!({"running": {}}));
        (status["phase"], status["podIP"]) = (json!("Running"), json!(address));
        status["conditions"] = json!([{"type": "Ready", "status": "True"}]);
        self.report(pod, status);
    }

    pub fn exit(&self, pod: &str, outcome: &Outcome) {
        self.terminate(pod, (!outcome.success).into(), &outcome.to_json());
    }

    pub fn terminate(&self, pod: &str, code: i32, message: &str) {
        let mut status = trainer(json!({"terminated": {"exitCode": code, "message": message}}));
        status["phase"] = json!(if code == 0 { "Succeeded" } else { "Failed" });
        self.report(pod, status);
    }

    fn report(&self, pod: &str, status: Value) {
        let (namespace, pod, patch) = (&self.0.namespace, self.0.pod(pod), json!({"status": status}).to_string());
        namespace.await_object(&pod, "its creation", |_| true);
        namespace.kubectl(&["patch", &pod, "--subresource=status", "--type=merge", "-p", &patch]);
    }
}

fn trainer(state: Value) -> Value {
    json!({"containerStatuses": [{"name": "trainer", "ready": state.get("running").is_some(), "state": state}]})
}
