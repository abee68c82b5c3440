//! The operator's binary on an API server alone, where the test plays the kubelet and the learners.

mod kubelet;
mod learner;

use std::{
    fs::{self, File},
    process::{Child, Stdio},
    sync::mpsc,
    thread,
};

use serde_json::{Value, json};

pub use self::{kubelet::Kubelet, learner::Learner};
use crate::{cluster::Cluster, local::binary};

/// The service account that the chart makes, in the namespace `default`.
pub const ACCOUNT: &str = "rljob-operator";

/// An API server with the chart installed. Its Deployment starts nothing there.
pub fn cluster_with_chart() -> Option<Cluster> {
    let cluster = Cluster::control_plane()?;
    cluster.helm(&["install", "rljob", "charts/rljob"]);
    cluster.await_crd();
    Some(cluster)
}

/// A running operator that has only the rights that the chart gives. Dropping it is a `kill -9`.
pub struct Operator {
    process: Child,
    _parent: mpsc::Sender<()>,
}

impl Operator {
    /// Its trainer images are `REPOSITORY:cpu` and `REPOSITORY:cuda`.
    pub fn start(cluster: &Cluster, repository: &str) -> Self {
        let config = cluster.kubectl(&["config", "view", "--flatten", "-o=json"]);
        let mut config: Value = serde_json::from_str(&config).expect("kubectl prints JSON");
        config["users"][0]["user"] = json!({"token": cluster.kubectl(&["create", "token", ACCOUNT]).trim()});
        let kubeconfig = cluster.folder().join("operator.kubeconfig");
        fs::write(&kubeconfig, config.to_string()).expect("the cluster's folder is writable");

        let mut command = cluster.command("setpriv");
        command.args(["--pdeathsig", "KILL"]).arg(binary("rljob-operator")).env("KUBECONFIG", kubeconfig);
        command.args([format!("--trainer-image={repository}:cpu"), format!("--trainer-cuda-image={repository}:cuda")]);
        command.args(["--progress-seconds=1", "--health-port=0"]).env_remove("RUST_LOG");
        let log = File::create(cluster.folder().join("operator.log")).expect("the cluster's folder is writable");
        command.stdin(Stdio::null()).stdout(log);

        // The death signal comes when the thread that started a process ends, and a test's thread may end first.
        let ((started, process), (parent, dropped)) = (mpsc::channel(), mpsc::channel());
        thread::spawn(move || started.send(command.spawn()).map(|()| dropped.recv()).is_ok());
        Self { process: process.recv().expect("the thread reports").expect("the operator starts"), _parent: parent }
    }
}

impl Drop for Operator {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
