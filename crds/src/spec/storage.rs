//! The spec of where a job's results are stored.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::bounds::ABOVE_ZERO;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StorageSpec {
    /// A PersistentVolumeClaim in the job's namespace, in which the job gets a folder. A local run uses its output
    /// folder instead.
    #[schemars(length(max = 253))]
    pub claim_name: Option<String>,
    /// In place of claimName: s3://bucket/path, gs://bucket/path, az://container/path or file:///path, under which
    /// the job gets a folder.
    #[schemars(length(max = 1024))]
    pub uri: Option<String>,
    /// The job's folder below the claim or the URI, as in team-a/pong. Left out, it is the job's name. A folder belongs
    /// to the first job that uses it, and any other is refused.
    #[schemars(length(max = 253))]
    pub folder: Option<String>,
    /// Goes on from a checkpoint that was trained with other settings, and records the change. Without it, such a
    /// checkpoint is refused.
    pub allow_changes: Option<bool>,
    /// Keeps nothing on a cluster: the model and the metrics end with the learners' pods.
    pub ephemeral: Option<bool>,
    /// With neither claimName nor uri, the size of the claim that the job gets from the default storage class.
    #[schemars(length(max = 16))]
    pub size: Option<String>,
    /// A Secret in the job's namespace whose keys become the learners' variables, such as AWS_ACCESS_KEY_ID. A local
    /// run passes on its own variables.
    #[schemars(length(max = 253))]
    pub secret_name: Option<String>,
    /// The time between checkpoints. One is also written on SIGTERM, on suspend and at the end.
    #[schemars(range(min = ABOVE_ZERO, max = 1e9))]
    pub checkpoint_seconds: Option<f64>,
    /// How many of the newest checkpoints are kept. So is the best.
    #[schemars(range(min = 1, max = 1000))]
    pub keep_last: Option<u32>,
}
