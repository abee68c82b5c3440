//! The identity, configuration and status that every part of a rank uses.

use std::sync::Arc;

use rljob_config::{Settings, worker::RankPlan};

use crate::{
    config::{LearnerConfig, torch_device},
    status::LearnerStatus,
};

pub struct RankContext {
    /// State synchronization fills in the defaults of `learner.settings` that depend on the run and on the spaces.
    pub learner: LearnerConfig,
    pub plan: RankPlan,
    pub status: Arc<LearnerStatus>,
}

impl RankContext {
    pub fn settings(&self) -> &Settings {
        &self.learner.settings
    }

    pub fn device(&self) -> tch::Device {
        torch_device(self.plan.device)
    }

    /// Returns true for the first rank of each learner, which runs in the process that serves actors.
    pub fn is_first_local_rank(&self) -> bool {
        self.learner.plan.ranks[0].rank == self.plan.rank
    }

    /// Returns true for the first rank of the whole job, which reads the storage and writes the regular checkpoints.
    pub fn is_rank_zero(&self) -> bool {
        self.plan.rank == 0
    }
}
