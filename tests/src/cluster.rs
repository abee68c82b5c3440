//! Real Kubernetes for tests, in two tiers. `docs/testing.md` says what each needs.
//!
//! ```no_run
//! # use rljob_tests::cluster::Cluster;
//! # fn test(manifest: &str) {
//! let Some(cluster) = Cluster::control_plane() else { return };
//! cluster.install_crd();
//! let namespace = cluster.namespace("example");
//! let verdict = namespace.try_kubectl(&["apply", "--dry-run=server", "-f", "-"], manifest);
//! # }
//! ```
//!
//! A cluster ends when it is dropped or when the test process does, so tests may share one in a `static`.

mod job;
mod namespace;
mod release;
mod server;

use std::{
    env,
    ffi::OsStr,
    path::{Path, PathBuf},
    process::Command,
};

pub use job::Job;
pub use namespace::Namespace;
pub use release::{RELEASE, timeout};
use server::{Keeper, Tier};
use tempfile::TempDir;

use crate::{
    programs::{repository, run, search_path, skip, succeed},
    wait::eventually,
};

/// Names the kubeconfig of an existing cluster for the tests with real pods.
pub const KUBECONFIG_VAR: &str = "RLJOB_TEST_KUBECONFIG";

pub struct Cluster {
    kubeconfig: PathBuf,
    source: Source,
}

enum Source {
    Started(Keeper),
    /// Someone else's cluster, with a folder for the clients' caches.
    Named(TempDir),
}

impl Cluster {
    /// An API server and etcd on loopback. No controller, scheduler or kubelet runs.
    ///
    /// Where they cannot run, says why and gives `None`, or panics when `CI=true`.
    pub fn control_plane() -> Option<Self> {
        Self::start(Tier::ControlPlane)
    }

    /// A cluster that runs pods on two nodes: the one that [`KUBECONFIG_VAR`] names, or else a new one.
    ///
    /// Where there is none, says why and gives `None`, or panics when `CI=true`.
    pub fn with_nodes() -> Option<Self> {
        let Some(kubeconfig) = env::var_os(KUBECONFIG_VAR).filter(|path| !path.is_empty()) else {
            return Self::start(Tier::Nodes);
        };
        let kubeconfig = repository().join(kubeconfig);
        // Given a missing file, kubectl would try a server on localhost.
        assert!(kubeconfig.is_file(), "{KUBECONFIG_VAR} names {}, which is not a file", kubeconfig.display());
        Some(Self { kubeconfig, source: Source::Named(TempDir::new().expect("a temporary folder")) })
    }

    fn start(tier: Tier) -> Option<Self> {
        if let Some(why) = tier.obstacle() {
            let notice = match tier {
                Tier::ControlPlane => format!("the tests on a real API server cannot run: {why}"),
                Tier::Nodes => format!("the tests with real pods cannot run: {why}. Or set {KUBECONFIG_VAR}"),
            };
            skip(&notice);
            return None;
        }
        let keeper = Keeper::start(tier);
        Some(Self { kubeconfig: keeper.folder.join("kubeconfig"), source: Source::Started(keeper) })
    }

    /// A folder that goes when the cluster does.
    pub fn folder(&self) -> &Path {
        match &self.source {
            Source::Started(keeper) => &keeper.folder,
            Source::Named(folder) => folder.path(),
        }
    }

    /// Any program, set up to reach this cluster and no other.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = match &self.source {
            Source::Started(keeper) => keeper.command(program.as_ref()),
            Source::Named(_) => Command::new(program),
        };
        for (name, _) in env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("HELM_")) {
            command.env_remove(name);
        }
        command.current_dir(repository()).env("PATH", search_path()).env("KUBECONFIG", &self.kubeconfig);
        command.env("KUBECACHEDIR", self.folder().join("cache"));
        command
    }

    /// Runs kubectl with `input` on its standard input. Gives its output, or else its complaint.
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

    /// A new namespace that enforces the `restricted` Pod Security level.
    pub fn namespace(&self, prefix: &str) -> Namespace<'_> {
        Namespace::create(self, prefix)
    }

    /// Takes down a node's link, or brings it back. Gives `false` on a named cluster, whose network is not ours.
    pub fn set_link(&self, node: &str, up: bool) -> bool {
        let is_ours = matches!(self.source, Source::Started(_));
        if is_ours {
            succeed(self.command("ip").args(["link", "set", node, if up { "up" } else { "down" }]));
        }
        is_ours
    }

    /// Packs the built binaries into images, if they have changed, and imports those into every node. A named
    /// cluster must have them already.
    pub fn load_images(&self) {
        if let Source::Started(keeper) = &self.source {
            succeed(&mut Command::new(repository().join("images/build.sh")));
            keeper.load_images(
                &["operator", "trainer"].map(|name| repository().join(format!("target/images/{name}.tar"))),
            );
        }
    }
}
