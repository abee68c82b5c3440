//! Starts or connects to a test cluster, and runs kubectl, Helm and other programs against it.

use std::{
    env,
    ffi::OsStr,
    path::{Path, PathBuf},
    process::Command,
};

use tempfile::TempDir;

use super::server::{ClusterServer, Tier};
use crate::{
    programs::{repository, run, search_path, skip, succeed},
    wait::eventually,
};

/// The environment variable that names the kubeconfig of an existing cluster, for the tests with real pods.
pub const KUBECONFIG_VAR: &str = "RLJOB_TEST_KUBECONFIG";

pub struct Cluster {
    kubeconfig: PathBuf,
    source: Source,
}

enum Source {
    Started(ClusterServer),
    /// An existing cluster. The folder holds the clients' caches.
    External(TempDir),
}

impl Cluster {
    /// Starts an API server and etcd on loopback. No controller, scheduler or kubelet runs.
    ///
    /// If they cannot run on this machine, prints the reason and returns `None`, or panics when `CI=true`.
    pub fn control_plane() -> Option<Self> {
        Self::start(Tier::ControlPlane)
    }

    /// Returns a cluster that runs pods on two nodes: the one that [`KUBECONFIG_VAR`] names, or else a new one.
    ///
    /// If neither is available, prints the reason and returns `None`, or panics when `CI=true`.
    pub fn with_nodes() -> Option<Self> {
        let Some(kubeconfig) = env::var_os(KUBECONFIG_VAR).filter(|path| !path.is_empty()) else {
            return Self::start(Tier::Nodes);
        };
        let kubeconfig = repository().join(kubeconfig);
        // Given a missing file, kubectl would try a server on localhost.
        assert!(kubeconfig.is_file(), "{KUBECONFIG_VAR} names {}, which is not a file", kubeconfig.display());
        Some(Self { kubeconfig, source: Source::External(TempDir::new().expect("a temporary folder")) })
    }

    fn start(tier: Tier) -> Option<Self> {
        if let Some(why) = tier.why_unavailable() {
            let notice = match tier {
                Tier::ControlPlane => format!("the tests on a real API server cannot run: {why}"),
                Tier::Nodes => format!("the tests with real pods cannot run: {why}. Or set {KUBECONFIG_VAR}"),
            };
            skip(&notice);
            return None;
        }
        let server = ClusterServer::start(tier);
        Some(Self { kubeconfig: server.folder.join("kubeconfig"), source: Source::Started(server) })
    }

    /// Returns a temporary folder that is deleted with the cluster.
    pub fn folder(&self) -> &Path {
        match &self.source {
            Source::Started(server) => &server.folder,
            Source::External(folder) => folder.path(),
        }
    }

    /// Returns a command for `program` that reaches this cluster and no other.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = match &self.source {
            Source::Started(server) => server.command(program.as_ref()),
            Source::External(_) => Command::new(program),
        };
        for (name, _) in env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("HELM_")) {
            command.env_remove(name);
        }
        command.current_dir(repository()).env("PATH", search_path()).env("KUBECONFIG", &self.kubeconfig);
        command.env("KUBECACHEDIR", self.folder().join("cache"));
        command
    }

    /// Runs kubectl with `input` on its standard input. Returns its standard output, or on failure its standard error.
    pub fn try_kubectl(&self, args: &[&str], input: &str) -> Result<String, String> {
        run(self.command("kubectl").args(args), input)
    }

    #[track_caller]
    pub fn kubectl(&self, args: &[&str]) -> String {
        succeed(self.command("kubectl").args(args))
    }

    #[track_caller]
    pub fn helm(&self, args: &[&str]) -> String {
        succeed(self.command("helm").args(args))
    }

    /// Installs the RLJob CRD alone, as a user would with `kubectl apply`.
    pub fn install_crd(&self) {
        self.kubectl(&["apply", "-f", "crds/rljob.yaml"]);
        self.await_crd();
    }

    pub fn await_crd(&self) {
        eventually("the API server to serve RLJobs", || self.try_kubectl(&["get", "rljobs.rljob.dev"], "").ok());
    }

    /// Takes a node's network link down or up. Does nothing and returns `false` on an external cluster.
    pub fn set_link(&self, node: &str, up: bool) -> bool {
        if !self.is_external() {
            succeed(self.command("ip").args(["link", "set", node, if up { "up" } else { "down" }]));
        }
        !self.is_external()
    }

    /// Returns true if [`KUBECONFIG_VAR`] named this cluster.
    pub(super) fn is_external(&self) -> bool {
        matches!(self.source, Source::External(_))
    }

    /// Packs the built binaries into images, if they have changed, and imports the images into every node. An external
    /// cluster must have them already.
    pub fn load_images(&self) {
        if let Source::Started(server) = &self.source {
            succeed(&mut Command::new(repository().join("images/build.sh")));
            server.load_images(
                &["operator", "trainer"].map(|name| repository().join(format!("target/images/{name}.tar"))),
            );
        }
    }
}
