//! Why a job is not making updates, as its learners report it.

/// The reason that a job's next update is delayed.
#[derive(Clone, Debug, PartialEq)]
pub struct WaitReason {
    pub stage: Stage,
    /// A phrase that completes the words "waiting for".
    pub what: String,
    /// The learners that the other learners are waiting for.
    pub learners: Vec<u32>,
    /// The actors that the learners are waiting for.
    pub actors: Vec<u32>,
}

/// The stage that a learner waits for. A delay in one stage also delays the stages listed before it, so the greatest
/// stage is the best explanation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    AllReduce,
    Actors,
    Joining,
    Inference,
    Training,
    Storage,
}

impl Stage {
    const ALL: [Self; 6] =
        [Self::AllReduce, Self::Actors, Self::Joining, Self::Inference, Self::Training, Self::Storage];

    /// Returns the stage's name, which can be a condition's reason.
    pub fn name(self) -> String {
        format!("{self:?}")
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|stage| stage.name() == name)
    }
}
