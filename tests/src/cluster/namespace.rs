//! The Kubernetes namespace of one test.

use std::thread;

use serde_json::{Value, json};

use super::client::Cluster;
use crate::wait::eventually;

/// Runs kubectl in one namespace. If the test fails, dropping this prints the namespace's jobs, pods, Events and logs.
pub struct Namespace<'a> {
    pub cluster: &'a Cluster,
    pub name: String,
}

impl Cluster {
    /// Creates a namespace that enforces the `restricted` Pod Security level.
    pub fn namespace(&self, prefix: &str) -> Namespace<'_> {
        Namespace::create(self, prefix)
    }
}

impl<'a> Namespace<'a> {
    fn create(cluster: &'a Cluster, prefix: &str) -> Self {
        let manifest = json!({
            "apiVersion": "v1",
            "kind": "Namespace",
            "metadata": {
                "generateName": format!("{prefix}-"),
                "labels": {"pod-security.kubernetes.io/enforce": "restricted"},
            },
        });
        let name =
            cluster.try_kubectl(&["create", "-f", "-", "-o", "jsonpath={.metadata.name}"], &manifest.to_string());
        Self { cluster, name: name.expect("the namespace is created") }
    }

    /// Runs kubectl with `input` on its standard input. Returns its standard output, or on failure its standard error.
    pub fn try_kubectl(&self, args: &[&str], input: &str) -> Result<String, String> {
        self.cluster.try_kubectl(&[&["-n", &self.name], args].concat(), input)
    }

    #[track_caller]
    pub fn kubectl(&self, args: &[&str]) -> String {
        self.cluster.kubectl(&[&["-n", &self.name], args].concat())
    }

    #[track_caller]
    pub fn apply(&self, manifest: &Value) {
        self.try_kubectl(&["apply", "-f", "-"], &manifest.to_string()).expect("the manifest is admitted");
    }

    /// Sets the namespace's Pod Security level to `privileged`.
    pub fn allow_privileges(&self) {
        let label = "pod-security.kubernetes.io/enforce=privileged";
        self.cluster.kubectl(&["label", "--overwrite", "namespace", &self.name, label]);
    }

    /// Merges `patch` into an object such as `rljob/pong`.
    #[track_caller]
    pub fn patch(&self, object: &str, patch: &Value) {
        self.kubectl(&["patch", object, "--type=merge", "-p", &patch.to_string()]);
    }

    /// Returns an object such as `rljob/pong`, or `null` if it does not exist.
    #[track_caller]
    pub fn get(&self, object: &str) -> Value {
        serde_json::from_str(&self.kubectl(&["get", object, "--ignore-not-found", "-o", "json"])).unwrap_or_default()
    }

    /// Returns the objects of some kinds, such as `pods,services`, that match a label selector.
    #[track_caller]
    pub fn list(&self, kinds: &str, selector: &str) -> Vec<Value> {
        let list = self.kubectl(&["get", kinds, "-l", selector, "-o", "json"]);
        let list: Value = serde_json::from_str(&list).expect("kubectl prints JSON");
        list["items"].as_array().expect("a list has items").clone()
    }

    /// Waits until an object exists and satisfies `predicate`.
    #[track_caller]
    pub fn await_object(&self, object: &str, what: &str, predicate: impl Fn(&Value) -> bool) -> Value {
        eventually(&format!("{object}: {what}"), || {
            Some(self.get(object)).filter(|found| !found.is_null() && predicate(found))
        })
    }
}

impl Drop for Namespace<'_> {
    fn drop(&mut self) {
        if thread::panicking() {
            let reports: [&[&str]; 4] = [
                &["get", "rljobs", "-o", "yaml"],
                &["get", "pods", "-o", "wide"],
                &["get", "events"],
                &["logs", "-l", "!none", "--prefix", "--tail=20", "--ignore-errors", "--request-timeout=5s"],
            ];
            for args in reports {
                eprintln!("$ kubectl {}\n{}", args.join(" "), self.try_kubectl(args, "").unwrap_or_else(|error| error));
            }
        }
        // A failed test's pods must not starve the next test, and no test's pods may stay in an external cluster.
        if thread::panicking() || self.cluster.is_external() {
            let _ = self.cluster.try_kubectl(&["delete", "namespace", &self.name, "--wait=false"], "");
        }
    }
}
