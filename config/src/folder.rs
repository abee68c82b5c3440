//! The files that a job's folder holds beside its checkpoints: the folder's owner and the history of the job's
//! settings.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The file that holds the folder's [`Owner`].
pub const OWNER_FILE: &str = "owner.json";
/// The file that holds the list of [`Change`]s, oldest first.
pub const CHANGES_FILE: &str = "changes.json";
/// The file that names the best checkpoint.
pub const BEST_FILE: &str = "best.json";

const RUN_PREFIX: &str = "run/";
const MAX_DESCRIPTION_BYTES: usize = 1000;

/// The job or local run that a folder belongs to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    /// The owner's identity. Owners are compared by this field alone.
    pub id: String,
    /// How the owner is named in the error that another job gets.
    pub description: String,
}

impl Owner {
    /// Returns the owner for an RLJob. A job that is deleted and created again is the same owner.
    pub fn job(namespace: &str, name: &str) -> Self {
        let description = format!("the RLJob {name} in the namespace {namespace}");
        Self { id: format!("rljob/{namespace}/{name}"), description }
    }

    /// Returns the owner for a local run. The run stores `id` in its output folder, so that folder may be moved.
    pub fn run(id: &str, output: &str) -> Self {
        Self { id: format!("{RUN_PREFIX}{id}"), description: format!("the local run with --output {output}") }
    }

    pub fn is_local_run(&self) -> bool {
        self.id.starts_with(RUN_PREFIX)
    }
}

/// A point at which training went on with other settings.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Change {
    /// The steps that had been trained on when the settings changed.
    pub env_steps: u64,
    /// Each field, with its old and its new value.
    pub description: String,
    /// The last and the best checkpoint of the old settings, which are never removed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub kept: Vec<String>,
}

impl Change {
    /// Appends this change to `changes`, merging it with the last entry if both are at the same step.
    pub fn add_to(mut self, changes: &mut Vec<Self>) {
        if let Some(earlier) = changes.pop_if(|last| last.env_steps == self.env_steps) {
            self.description = format!("{}; {}", earlier.description, self.description);
            self.kept.extend(earlier.kept);
        }
        self.description.truncate(self.description.floor_char_boundary(MAX_DESCRIPTION_BYTES));
        changes.push(self);
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "after {} steps, {}", self.env_steps, self.description)
    }
}
