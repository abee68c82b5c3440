//! The batches that the serving thread sends to the learner's first rank.

use rljob_core::{episodes::Episode, policy::Gradient, space::Spaces, unrolls::Unrolls};

/// A message from the serving thread to the first rank, which ignores any that is for an earlier generation.
#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "nearly every value is of the large variant")]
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

/// New experience, for the job's counters and its mean return.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Collected {
    /// The number of steps that are not padding.
    pub steps: u64,
    /// The episodes that ended in those steps.
    pub episodes: Vec<Episode>,
}

/// One learner's or one rank's share of a collected batch, which is trained on once or else inserted into replay.
#[derive(Debug)]
pub struct Batch {
    pub data: BatchData,
    /// The experience that the job counts with this batch. A learner's first rank holds it for the whole learner.
    pub collected: Collected,
}

#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "nearly every value is of the large variant")]
pub enum BatchData {
    Unrolls(Unrolls),
    /// A gradient that an actor computed from the whole batch, using the weights of `version`.
    Gradient {
        gradient: Gradient,
        version: u64,
    },
}

impl Batch {
    pub fn of(unrolls: Unrolls) -> Self {
        let collected =
            Collected { steps: unrolls.present_versions().count() as u64, episodes: unrolls.episodes.clone() };
        Self { data: BatchData::Unrolls(unrolls), collected }
    }

    /// Returns the collected episodes in order of time. The agents of one game are adjacent.
    pub fn episodes(&self) -> Vec<Episode> {
        let mut episodes = self.collected.episodes.clone();
        episodes.sort_by_key(|episode| (episode.step, episode.row));
        episodes
    }

    /// Returns the sum of the steps' policy lags if they are trained on after `updates` updates.
    pub fn total_lag(&self, updates: u64) -> u64 {
        let lag = |version: u64| updates.saturating_sub(version);
        match &self.data {
            BatchData::Unrolls(unrolls) => unrolls.present_versions().map(lag).sum(),
            BatchData::Gradient { version, .. } => lag(*version) * self.collected.steps,
        }
    }
}
