//! The seam between actors and environments.

use std::ops::Range;

use crate::space::Spaces;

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
}

impl Ending {
    pub fn from_byte(byte: u8) -> Option<Self> {
        [Self::Continues, Self::Terminated, Self::Truncated, Self::Absent].get(usize::from(byte)).copied()
    }

    /// Whether the next step has nothing to do with this one.
    pub fn ends(self) -> bool {
        self != Self::Continues
    }
}

/// What one step of some environments led to, apart from their next observations.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Transitions {
    pub rewards: Vec<f32>,
    pub endings: Vec<Ending>,
    /// The last observation of each truncated episode, in the order of the environments.
    pub final_observations: Vec<u8>,
    /// For each step that [`ends`](Ending::ends), in the same order: the episode's return, or NaN if there is none
    /// to report, as for padding or a life lost in a game that goes on.
    pub returns: Vec<f64>,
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
    /// They cannot be made at all: the id is unknown, a package is missing or a space is not supported.
    #[error("{0}")]
    Unusable(String),
}

/// A running mean.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tally {
    pub sum: f64,
    pub count: u64,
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

    /// The frames that pass in one step.
    fn frames_per_step(&self) -> u32 {
        1
    }

    /// Appends the current packed observation of each of `members`.
    fn observe(&self, members: Range<usize>, observations: &mut Vec<u8>);

    /// Steps each of `members` with its row of `actions`, and appends what came of it.
    fn step(&mut self, members: Range<usize>, actions: &[f32], transitions: &mut Transitions) -> Result<(), EnvError>;

    /// The named numbers that the environments have reported since the last call.
    fn take_metrics(&mut self) -> Vec<(String, Tally)> {
        Vec::new()
    }
}
