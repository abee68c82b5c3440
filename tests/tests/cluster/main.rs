//! The chart, the images and real training on a cluster of two nodes, under the `restricted` Pod Security level.

mod claims;
mod disruption;
mod experiments;
mod jobs;
mod network_policy;
mod plugin;
mod recovery;
mod scaling;
mod storage;

use std::{
    ops::Deref,
    sync::{LazyLock, PoisonError, RwLock, RwLockReadGuard},
};

use rljob_tests::cluster::Cluster;
use serde_json::{Value, json};

static CLUSTER: LazyLock<Option<Cluster>> = LazyLock::new(Cluster::with_operator);
/// Tests that disrupt the cluster hold this lock for writing, and all others hold it for reading.
static CLUSTER_LOCK: RwLock<()> = RwLock::new(());

struct SharedCluster {
    cluster: &'static Cluster,
    _guard: RwLockReadGuard<'static, ()>,
}

impl Deref for SharedCluster {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        self.cluster
    }
}

fn cluster() -> Option<SharedCluster> {
    Some(SharedCluster {
        cluster: CLUSTER.as_ref()?,
        _guard: CLUSTER_LOCK.read().unwrap_or_else(PoisonError::into_inner),
    })
}

/// Returns a pod template whose `trainer` container has these fields.
fn with_trainer(mut container: Value) -> Value {
    container["name"] = json!("trainer");
    json!({"spec": {"containers": [container]}})
}
