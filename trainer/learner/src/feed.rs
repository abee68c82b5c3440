//! What a rank is given to work on.

use std::time::Duration;

use rljob_agent::Agent;
use rljob_core::{policy::Gradient, space::Spaces, unrolls::Unrolls};

use crate::LearnerError;

/// The spaces come once, and then batches.
#[derive(Debug)]
pub enum Feed {
    Spaces(Spaces),
    Batch(Batch),
}

/// A share of one update's data.
#[derive(Debug)]
pub enum Batch {
    Unrolls(Unrolls),
    /// An actor has already turned the whole batch into a gradient.
    Gradient {
        gradient: Gradient,
        version: u64,
        returns: Vec<f64>,
    },
}

impl Batch {
    /// Of the episodes that ended in it.
    pub fn returns(&self) -> &[f64] {
        match self {
            Self::Unrolls(Unrolls { returns, .. }) | Self::Gradient { returns, .. } => returns,
        }
    }

    /// The sum of each sample's lag, when this is trained on after `updates` updates.
    pub fn total_lag(&self, updates: u64, batch_size: u64) -> u64 {
        match self {
            Self::Unrolls(unrolls) => unrolls.versions.iter().map(|&version| updates.saturating_sub(version)).sum(),
            Self::Gradient { version, .. } => updates.saturating_sub(*version) * batch_size,
        }
    }
}

/// A rank's connection to the rest of its learner.
pub trait Supply {
    /// Whether this is the learner's first rank, which watches the limits and accounts for the learner's time.
    const LEADS: bool;

    /// A learner's first rank waits at most `patience`, and its other ranks wait for the first.
    fn next(&mut self, patience: Duration) -> Result<Option<Feed>, LearnerError>;

    /// Offers the weights after `version` updates for acting.
    fn publish(&mut self, version: u64, agent: &mut Agent) -> Result<(), LearnerError>;
}
