//! An observer that sees everything, and notes when a guarantee is broken.

use rljob_membership::{View, view_change::Learner};

use crate::{
    learner::{Node, PARTIAL_SUM, Weights},
    system::LEARNERS,
};

pub const NO_UPDATE_LOST: &str = "no reported update is lost while a member that has it remains";
pub const NO_PARTIAL_SUM: &str = "no rank keeps a partial sum";
pub const ONE_WRITER: &str = "once a group has begun to write, no earlier one does";
pub const ONE_GROUP: &str = "once a group has begun to train, no earlier one of its epoch does";

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Audit {
    pub has_lost_update: bool,
    pub has_kept_partial_sum: bool,
    pub has_two_writers: bool,
    pub has_two_groups: bool,
    pub updated_without_learner_0: bool,
    /// Whether any learner has crashed, been preempted or been cut off. Nothing else may make the job go back.
    pub has_had_failure: bool,
    reported: Weights,
    /// The members that have adopted a state, and that the runner has neither left out nor given up on since.
    holders: [bool; LEARNERS as usize],
    latest_writing_view: u32,
    /// The epoch and the view of the latest group that has trained.
    latest_group: (u32, u32),
}

impl Audit {
    fn has_holder(&self) -> bool {
        self.holders.contains(&true)
    }

    pub fn gave_up(&mut self, index: u32) {
        self.holders[index as usize] = false;
    }

    pub fn view_changed(&mut self, view: &View, learners: &[Learner]) {
        let had_holder = self.has_holder();
        for ((index, is_holder), learner) in (0..).zip(&mut self.holders).zip(learners) {
            *is_holder &= view.includes(index, learner.attempt);
        }
        self.has_lost_update |= had_holder && !self.has_holder();
    }

    pub fn adopted(&mut self, index: u32, weights: &Weights) {
        let goes_back = !weights.updates.starts_with(&self.reported.updates);
        self.has_lost_update |= goes_back && (self.has_holder() || !self.has_had_failure);
        if !self.has_holder() {
            self.reported = weights.clone();
        }
        self.holders[index as usize] = true;
    }

    /// `newest` has the process of each learner's newest attempt, if it runs.
    pub fn reported<'a>(&mut self, weights: &Weights, mut newest: impl Iterator<Item = &'a Node>) {
        if weights.epoch != self.reported.epoch || self.reported.updates.starts_with(&weights.updates) {
            return;
        }
        let lacks_it = |node: &Node| node.kept.as_ref().is_none_or(|kept| !kept.updates.starts_with(&weights.updates));
        self.has_lost_update |= !weights.updates.starts_with(&self.reported.updates)
            || newest.any(|node| self.holders[node.index as usize] && lacks_it(node));
        self.reported = weights.clone();
    }

    pub fn kept(&mut self, weights: &Weights) {
        self.has_kept_partial_sum |= weights.updates.contains(&PARTIAL_SUM);
    }

    pub fn trained(&mut self, epoch: u32, view: &View) {
        self.has_two_groups |= epoch == self.latest_group.0 && view.number < self.latest_group.1;
        self.latest_group = self.latest_group.max((epoch, view.number));
        self.updated_without_learner_0 |= view.leader() != Some(0);
    }

    pub fn wrote(&mut self, view: u32) {
        self.has_two_writers |= view < self.latest_writing_view;
        self.latest_writing_view = self.latest_writing_view.max(view);
    }
}
