//! What a rank is given to work on.

use std::time::Duration;

use rljob_agent::{Agent, Position};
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
        steps: u64,
        returns: Vec<f64>,
    },
}

impl Batch {
    /// Of the episodes that ended in it.
    pub fn returns(&self) -> Vec<f64> {
        let (Self::Unrolls(Unrolls { returns, .. }) | Self::Gradient { returns, .. }) = self;
        returns.iter().copied().filter(|total| !total.is_nan()).collect()
    }

    /// The steps that are not padding, and the sum of their lags when they are trained on after `updates` updates.
    pub fn steps_and_lag(&self, updates: u64) -> (u64, u64) {
        let lag = |version: u64| updates.saturating_sub(version);
        match self {
            Self::Unrolls(unrolls) => {
                unrolls.present_versions().fold((0, 0), |(steps, total), version| (steps + 1, total + lag(version)))
            }
            Self::Gradient { version, steps, .. } => (*steps, lag(*version) * steps),
        }
    }
}

/// A rank's connection to the rest of its learner.
pub trait Supply {
    /// Whether this is the learner's first rank, which watches the limits and accounts for the learner's time.
    const LEADS: bool;

    /// A learner's first rank waits at most `patience`, and its other ranks wait for the first.
    fn next(&mut self, patience: Duration) -> Result<Option<Feed>, LearnerError>;

    /// Offers the weights at `position` for acting.
    fn publish(&mut self, position: Position, agent: &mut Agent) -> Result<(), LearnerError>;
}
