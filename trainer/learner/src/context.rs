//! The identity, configuration and status that every part of a rank uses.

use std::sync::Arc;

use rljob_config::{Settings, worker::RankPlan};
use rljob_membership::View;

use crate::{
    config::{LearnerConfig, torch_device},
    status::LearnerStatus,
};

pub struct RankContext {
    /// The configuration in the current view. State synchronization fills in the defaults of `learner.settings` that
    /// depend on the run and on the spaces.
    pub learner: LearnerConfig,
    pub local_rank: usize,
    pub plan: RankPlan,
    pub status: Arc<LearnerStatus>,
    /// The job's `learners.replicas` when this process started, for which its memory was planned.
    pub planned_learners: u32,
}

impl RankContext {
    /// Takes the rank's number and its share of the batch in `view`.
    pub fn enter(&mut self, view: &View) {
        self.learner = self.learner.in_view(view);
        self.plan = self.learner.plan.ranks[self.local_rank].clone();
    }

    pub fn view(&self) -> &View {
        &self.learner.plan.view
    }

    /// Returns whether the rank has a larger share of the batch than was planned, or than it has when no learner is missing.
    pub fn has_enlarged_share(&self) -> bool {
        self.view().size() < self.view().replicas.max(self.planned_learners)
    }

    pub fn settings(&self) -> &Settings {
        &self.learner.settings
    }

    pub fn device(&self) -> tch::Device {
        torch_device(self.plan.device)
    }

    /// Returns true for the first rank of each learner, which runs in the process that serves actors.
    pub fn is_first_local_rank(&self) -> bool {
        self.local_rank == 0
    }

    /// Returns true for the first rank of the view's leader, which reads the storage and writes the regular checkpoints.
    pub fn is_rank_zero(&self) -> bool {
        self.plan.rank == 0
    }
}
