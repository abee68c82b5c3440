//! Real Kubernetes for tests, in two tiers. `docs/testing.md` says what each needs.
//!
//! ```no_run
//! # use rljob_tests::cluster::Cluster;
//! # fn test(manifest: &str) {
//! let Some(cluster) = Cluster::control_plane() else { return };
//! cluster.install_crd();
//! let namespace = cluster.namespace("example");
//! let result = namespace.try_kubectl(&["apply", "--dry-run=server", "-f", "-"], manifest);
//! # }
//! ```
//!
//! A cluster stops when it is dropped or when the test process exits, so tests may share one in a `static`.

mod client;
mod job;
mod namespace;
mod release;
mod server;

pub use client::{Cluster, KUBECONFIG_VAR};
pub use job::Job;
pub use namespace::Namespace;
pub use release::{RELEASE, timeout};
