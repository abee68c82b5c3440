//! Why a job is not making updates, as its learners report it.

/// What keeps a job from its next update.
#[derive(Clone, Debug, PartialEq)]
pub struct WaitReason {
    pub stage: Stage,
    /// It goes on from "waiting for".
    pub what: String,
    /// Those that the others wait for.
    pub learners: Vec<u32>,
    pub actors: Vec<u32>,
}

/// In order of how well each explains a hold: a stage also holds up those that are listed before it.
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

    /// Fit for a condition's reason.
    pub fn name(self) -> String {
        format!("{self:?}")
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|stage| stage.name() == name)
    }
}
