//! A run goes on with the defaults that it began with, which only its checkpoints can tell.

use serde::{Deserialize, Serialize};

use super::{Algorithm, Loss, Settings};

/// The settings whose defaults have changed since version 1, as they were then.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FirstDefaults {
    pub loss: Loss,
}

pub(super) fn first_version() -> u32 {
    1
}

impl Settings {
    /// Settles the version of the defaults. Later calls change nothing.
    pub fn with_defaults_of(mut self, version: u32) -> Self {
        if let Some(first) = self.first_defaults.take().filter(|_| version == first_version()) {
            self.loss = first.loss;
            if let Algorithm::Ppo(ppo) = &mut self.algorithm {
                ppo.epochs_follow_task = false;
            }
            self.training.normalize_observations.get_or_insert(false);
            self.defaults_version = version;
        }
        self
    }

    /// Whether the run began under the first release.
    pub fn has_first_defaults(&self) -> bool {
        self.defaults_version == first_version()
    }
}
