//! The names of checkpoints and claims. A name holds all that is needed to order them.

use std::fmt;

use rljob_membership::fencing::Claim;

/// The name of a checkpoint's folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CheckpointName {
    /// The fencing epoch.
    pub epoch: u32,
    pub updates: u64,
    /// The writer's index, so that two learners that save at once write to different files.
    pub learner: u32,
}

impl CheckpointName {
    /// Returns `None` unless `text` is exactly what [`Display`](fmt::Display) writes.
    pub fn parse(text: &str) -> Option<Self> {
        let [epoch, updates, learner] = split_fields(text)?;
        let name = Self { epoch: epoch.parse().ok()?, updates: updates.parse().ok()?, learner: learner.parse().ok()? };
        (name.to_string() == text).then_some(name)
    }

    /// Returns the checkpoint's position in the job's history. Different learners' copies of one update have the same
    /// position.
    pub fn position(self) -> (u32, u64) {
        (self.epoch, self.updates)
    }
}

impl fmt::Display for CheckpointName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04}-{:012}-{}", self.epoch, self.updates, self.learner)
    }
}

/// Returns the name of the empty file that stands for a claim.
pub fn claim_name(Claim { epoch, view, uid }: &Claim) -> String {
    format!("{epoch:04}-{view}-{uid}")
}

pub fn parse_claim(name: &str) -> Option<Claim> {
    let [epoch, view, uid] = split_fields(name)?;
    Some(Claim { epoch: epoch.parse().ok()?, view: view.parse().ok()?, uid: uid.into() })
}

fn split_fields(text: &str) -> Option<[&str; 3]> {
    text.splitn(3, '-').collect::<Vec<_>>().try_into().ok()
}
