//! The list of the learners that train together. Doc comments on fields are also the CRD's help.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The learners that train together. Only the job's runner makes views, and a later one replaces all earlier ones.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct View {
    /// It rises with every change.
    pub number: u32,
    /// How many learners the job should have.
    pub replicas: u32,
    /// Each learner's attempt number, by index.
    pub attempts: Vec<u32>,
    /// For each learner, the number of the view since which that attempt has been a member without a break. It is 0 for a
    /// learner that is left out.
    pub member_since: Vec<u32>,
    /// How often learners have been started again.
    pub restarts: u64,
}

impl View {
    /// Returns the members' indices in order of rank.
    pub fn members(&self) -> impl Iterator<Item = u32> + Clone {
        (0..).zip(&self.member_since).filter(|(_, since)| **since > 0).map(|(learner, _)| learner)
    }

    pub fn size(&self) -> u32 {
        self.members().count() as u32
    }

    /// Returns the member that hosts the rendezvous, and writes the checkpoints and the metrics.
    pub fn leader(&self) -> Option<u32> {
        self.members().next()
    }

    /// Returns a learner's place among the members.
    pub fn position(&self, learner: u32) -> Option<u32> {
        self.members().position(|member| member == learner).map(|position| position as u32)
    }

    pub fn attempt(&self, learner: u32) -> u32 {
        self.attempts.get(learner as usize).copied().unwrap_or_default()
    }

    pub fn since(&self, learner: u32) -> u32 {
        self.member_since.get(learner as usize).copied().unwrap_or_default()
    }

    /// Returns whether this attempt of the learner is a member.
    pub fn includes(&self, learner: u32, attempt: u32) -> bool {
        self.since(learner) > 0 && self.attempt(learner) == attempt
    }

    /// Returns whether a state that the learner adopted in the view `state_view` has every update that has been reported.
    /// That holds if the learner has been a member ever since, because no update is made without all members.
    pub fn is_current(&self, learner: u32, state_view: u32) -> bool {
        (1..=state_view).contains(&self.since(learner))
    }

    /// Returns the number of learners that actors keep connections to: the members, and any that may become one.
    pub fn addressed_learners(&self) -> u32 {
        self.members().last().map_or(0, |last| last + 1).max(self.replicas)
    }

    /// Records that all learners have stopped on purpose, so that their next starts are not restarts.
    pub fn clear(&mut self) {
        self.replicas = 0;
        self.member_since.clear();
    }
}
