//! Runs the operator's binary against a bare API server. Tests simulate the kubelet and the learners.

mod kubelet;
mod learner;
mod load;

use std::{
    fs::{self, File},
    path::PathBuf,
    process::{Child, Stdio},
    sync::mpsc,
    thread,
};

use serde_json::{Value, json};

pub use self::{
    kubelet::Kubelet,
    learner::Learner,
    load::{cartpole_jobs, requests, seconds_to_pods},
};
use crate::{
    cluster::Cluster,
    local::{Process, binary},
};

/// The service account that the chart makes, in the namespace `default`.
pub const ACCOUNT: &str = "rljob-operator";

/// Starts an API server and installs the chart. The chart's Deployment gets no pods, since no controller runs.
pub fn cluster_with_chart() -> Option<Cluster> {
    let cluster = Cluster::control_plane()?;
    cluster.helm(&["install", "rljob", "charts/rljob"]);
    cluster.await_crd();
    Some(cluster)
}

/// A running operator with only the chart's RBAC permissions. Dropping this kills it with `SIGKILL`.
pub struct Operator {
    process: Child,
    log: PathBuf,
    _parent: mpsc::Sender<()>,
}

impl Operator {
    /// Starts an operator whose trainer images are `REPOSITORY:cpu` and `REPOSITORY:cuda`.
    pub fn start(cluster: &Cluster, repository: &str) -> Self {
        Self::start_with(cluster, repository, &[])
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).expect("the log is text")
    }

    pub fn process(&self) -> Process {
        Process::find(self.process.id()).expect("the operator has not been reaped")
    }

    pub fn peak_mib(&self) -> f64 {
        self.process().status_value("VmHWM") as f64 / 1024.
    }

    pub fn start_with(cluster: &Cluster, repository: &str, args: &[&str]) -> Self {
        let config = cluster.kubectl(&["config", "view", "--flatten", "-o=json"]);
        let mut config: Value = serde_json::from_str(&config).expect("kubectl prints JSON");
        config["users"][0]["user"] = json!({"token": cluster.kubectl(&["create", "token", ACCOUNT]).trim()});
        let kubeconfig = cluster.folder().join(format!("{repository}.kubeconfig"));
        fs::write(&kubeconfig, config.to_string()).expect("the cluster's folder is writable");

        let mut command = cluster.command("setpriv");
        command.args(["--pdeathsig", "KILL"]).arg(binary("rljob-operator")).env("KUBECONFIG", kubeconfig);
        command.args([format!("--trainer-image={repository}:cpu"), format!("--trainer-cuda-image={repository}:cuda")]);
        if !args.iter().any(|arg| arg.starts_with("--progress-seconds")) {
            command.arg("--progress-seconds=1");
        }
        command.arg("--health-port=0").args(args).env_remove("RUST_LOG");
        let log = cluster.folder().join(format!("{repository}.log"));
        command.stdin(Stdio::null()).stdout(File::create(&log).expect("the cluster's folder is writable"));

        // The parent-death signal is sent when the spawning thread exits, and a test's thread may exit first. A
        // separate thread therefore spawns the operator and lives until this value is dropped.
        let (started, process) = mpsc::channel();
        let (parent, dropped) = mpsc::channel();
        thread::spawn(move || started.send(command.spawn()).map(|()| dropped.recv()).is_ok());
        Self {
            process: process.recv().expect("the thread reports").expect("the operator starts"),
            log,
            _parent: parent,
        }
    }
}

impl Drop for Operator {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
