//! The batches that the serving thread sends to the learner's first rank.

use rljob_core::{episodes::Episode, policy::Gradient, space::Spaces, unrolls::Unrolls};

/// A message from the serving thread to the first rank, which ignores any that is for an earlier generation.
#[derive(Debug)]
pub enum RankMessage {
    /// The environment's spaces, sent once when the first actor connects.
    Spaces(Spaces),
    Batch {
        generation: u64,
        batch: Batch,
    },
    /// An actor disconnected in deterministic mode, so the lockstep schedule cannot continue.
    ActorLost {
        generation: u64,
        actor: u32,
    },
}

/// One learner's or one rank's share of the data for an update.
#[derive(Debug)]
pub enum Batch {
    Unrolls(Unrolls),
    /// A gradient that an actor computed from the whole batch, using the weights of `version`.
    Gradient {
        gradient: Gradient,
        version: u64,
        steps: u64,
        episodes: Vec<Episode>,
    },
}

impl Batch {
    /// Returns the episodes that ended in this batch, in order of time. The agents of one game are adjacent.
    pub fn episodes(&self) -> Vec<Episode> {
        let (Self::Unrolls(Unrolls { episodes, .. }) | Self::Gradient { episodes, .. }) = self;
        let mut episodes = episodes.clone();
        episodes.sort_by_key(|episode| (episode.step, episode.row));
        episodes
    }

    /// Returns the number of steps that are not padding, and the sum of their policy lags if they are trained on
    /// after `updates` updates.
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
