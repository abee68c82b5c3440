//! Installs the chart on a cluster with nodes.

use serde_json::json;

use super::client::Cluster;
use crate::wait::WAIT_TIMEOUT;

/// The name of the release, and of its namespace.
pub const RELEASE: &str = "rljob-test";

/// Returns the `--timeout` flag for kubectl and Helm.
pub fn timeout() -> String {
    format!("--timeout={}s", WAIT_TIMEOUT.as_secs())
}

impl Cluster {
    /// Returns a cluster like [`with_nodes`](Self::with_nodes), with the operator running from the built images.
    pub fn with_operator() -> Option<Self> {
        let cluster = Self::with_nodes()?;
        cluster.load_images();
        let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
        let namespace =
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": RELEASE, "labels": labels}});
        cluster.try_kubectl(&["apply", "-f", "-"], &namespace.to_string()).expect("the namespace is made");
        // An external cluster may still have the release of an earlier run.
        cluster.helm(&["uninstall", RELEASE, "-n", RELEASE, "--ignore-not-found", "--wait"]);
        // The CPU image stands in for the CUDA one, which is too large to build for every run.
        let values =
            "--set=progressSeconds=1,trainerImage.cudaTag=dev,trainerImage.pullPolicy=Never,image.pullPolicy=Never";
        let packed = cluster.helm(&["package", "charts/rljob", "--destination", &cluster.folder().to_string_lossy()]);
        let chart = packed.trim().split_once(": ").expect("Helm says where the chart is").1;
        cluster.helm(&["install", RELEASE, chart, "-n", RELEASE, values, "--wait", &timeout()]);
        cluster.await_crd();
        Some(cluster)
    }
}
