//! The seam between actors and environments.

use std::{collections::BTreeMap, ops::Range};

use crate::{
    episodes::{Episode, RunningMean},
    space::Spaces,
};

/// How a step left its episode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Ending {
    Continues = 0,
    /// A terminal state: nothing follows, so nothing is bootstrapped.
    Terminated = 1,
    /// A time limit: the value of the final observation stands in for what would have followed.
    Truncated = 2,
    /// The agent was not in the episode, so the step is padding: its action was ignored and it is not trained on.
    Absent = 3,
    /// In a turn-based game, the agent has moved and awaits its next turn. Its observation stays, its further actions are
    /// ignored, and a later step gives the result of the move. Unrolls never hold this.
    Pending = 4,
}

impl Ending {
    pub fn from_byte(byte: u8) -> Option<Self> {
        [Self::Continues, Self::Terminated, Self::Truncated, Self::Absent, Self::Pending]
            .get(usize::from(byte))
            .copied()
    }

    /// Whether the next step has nothing to do with this one.
    pub fn ends(self) -> bool {
        !matches!(self, Self::Continues | Self::Pending)
    }
}

/// What one step of some environments led to, apart from their next observations.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Transitions {
    pub rewards: Vec<f32>,
    pub endings: Vec<Ending>,
    /// The last observation of each truncated episode, in the order of the environments.
    pub final_observations: Vec<u8>,
    /// Those that are reported with this step.
    pub episodes: Vec<Episode>,
}

impl Transitions {
    pub fn returns(&self) -> Vec<f64> {
        self.episodes.iter().map(|episode| episode.total).collect()
    }
}

/// Each holds the cause in one line, for status. The full story is in the log.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum EnvError {
    /// The group is ready again, but any of its episodes may have been cut off, so its unrolls under way are void.
    #[error("{0}")]
    Restarted(String),
    /// The environments failed too often to be restarted again.
    #[error("{0}")]
    Failed(String),
    /// No retry can help: the id is unknown, a package is missing, or a space or an API is not supported.
    #[error("{0}")]
    Unusable(String),
}

/// A group of environments. One whose episode ends resets within that step, so no step is ever a reset.
///
/// A member is one agent's place in one environment. Ranges of members always cover whole environments.
pub trait Env: Send {
    fn spaces(&self) -> &Spaces;

    /// How many members there are.
    fn count(&self) -> usize;

    /// How many consecutive members each environment has.
    fn agents(&self) -> usize {
        1
    }

    /// Whether each member has episodes of its own, as in a `VectorEnv`, and not a part in its environment's.
    fn members_play_alone(&self) -> bool {
        false
    }

    /// Those of one environment's members, if they are agents.
    fn agent_names(&self) -> &[String] {
        &[]
    }

    /// Whether steps can be [pending](Ending::Pending).
    fn takes_turns(&self) -> bool {
        false
    }

    fn is_pending(&self, _member: usize) -> bool {
        false
    }

    /// Whether the environments ask for the job's count of steps.
    fn follows_progress(&self) -> bool {
        false
    }

    fn set_progress(&mut self, _env_steps: u64) {}

    /// The frames that pass in one step.
    fn frames_per_step(&self) -> u32 {
        1
    }

    /// Appends the current packed observation of each of `members`.
    fn observe(&self, members: Range<usize>, observations: &mut Vec<u8>);

    /// Steps each of `members` with its row of `actions`, and appends what came of it.
    fn step(&mut self, members: Range<usize>, actions: &[f32], transitions: &mut Transitions) -> Result<(), EnvError>;

    /// Resets all members, and gives their episodes as far as they had come.
    fn truncate(&mut self) -> Result<Vec<Episode>, EnvError>;

    /// The named numbers that steps have given since the last call, but for those that come only at an episode's end.
    fn take_metrics(&mut self) -> Vec<(String, RunningMean)> {
        Vec::new()
    }

    /// What the user should know that has come up since the last call, by its subject.
    fn take_warnings(&mut self) -> BTreeMap<String, String> {
        BTreeMap::new()
    }
}
