//! The trait through which actors step environments.

use std::{collections::BTreeMap, ops::Range};

use crate::{
    episodes::{Episode, RunningMean},
    error::WrongSize,
    space::Spaces,
};

/// Whether and how a step ended its episode.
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
    /// Like [`Terminated`](Self::Terminated), with the final observation kept. Only an agent that needs that gets it.
    TerminatedObserved = 5,
}

impl Ending {
    pub fn from_byte(byte: u8) -> Option<Self> {
        [Self::Continues, Self::Terminated, Self::Truncated, Self::Absent, Self::Pending, Self::TerminatedObserved]
            .get(usize::from(byte))
            .copied()
    }

    /// Returns true if the next step does not continue this episode.
    pub fn ends(self) -> bool {
        !matches!(self, Self::Continues | Self::Pending)
    }

    pub fn is_terminal(self) -> bool {
        matches!(self, Self::Terminated | Self::TerminatedObserved)
    }

    pub fn has_final_observation(self) -> bool {
        matches!(self, Self::Truncated | Self::TerminatedObserved)
    }
}

pub fn count_final_observations(endings: &[Ending]) -> usize {
    endings.iter().filter(|ending| ending.has_final_observation()).count()
}

/// The results of one step of some environments, apart from their next observations.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Transitions {
    pub rewards: Vec<f32>,
    pub endings: Vec<Ending>,
    /// The last observation of each episode that [has one](Ending::has_final_observation), in the order of the environments.
    pub final_observations: Vec<u8>,
    /// The episodes that ended with this step.
    pub episodes: Vec<Episode>,
}

impl Transitions {
    pub fn returns(&self) -> Vec<f64> {
        self.episodes.iter().map(|episode| episode.total).collect()
    }

    /// Checks that every list has the size of `count` environments. Call it on transitions from another process.
    pub fn check(&self, count: usize, observation_bytes: usize) -> Result<(), WrongSize> {
        let foreign_episodes = self.episodes.iter().filter(|episode| episode.row >= count).count();
        let final_bytes = count_final_observations(&self.endings) * observation_bytes;
        WrongSize::check("episodes of other rows", foreign_episodes, 0)?;
        WrongSize::check("rewards", self.rewards.len(), count)?;
        WrongSize::check("endings", self.endings.len(), count)?;
        WrongSize::check("final_observations", self.final_observations.len(), final_bytes)
    }
}

/// Each variant holds the cause in one line, for the job's status. The log has the traceback.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum EnvError {
    /// The group is ready again, but any of its episodes may have been cut off, so unrolls in progress are discarded.
    #[error("{0}")]
    Restarted(String),
    /// The environments failed too often to be restarted again.
    #[error("{0}")]
    Failed(String),
    /// No retry can help: the id is unknown, a package is missing, or a space or an API is not supported.
    #[error("{0}")]
    Unusable(String),
}

/// A group of environments. An environment whose episode ends resets within that step, so no step is ever a reset.
///
/// A member is one agent of one environment, and has one row in every array. Ranges of members always cover whole environments.
pub trait Env: Send {
    fn spaces(&self) -> &Spaces;

    /// Returns the number of members.
    fn count(&self) -> usize;

    /// Returns the number of consecutive members that each environment has.
    fn agents(&self) -> usize {
        1
    }

    /// Returns true if each member has its own episodes, as in a `VectorEnv`, and false if an environment's members share them.
    fn members_are_independent(&self) -> bool {
        false
    }

    /// Returns the names of one environment's agents. The list is empty for a single-agent environment.
    fn agent_names(&self) -> &[String] {
        &[]
    }

    /// Returns true if steps can be [pending](Ending::Pending).
    fn takes_turns(&self) -> bool {
        false
    }

    fn is_pending(&self, _member: usize) -> bool {
        false
    }

    /// Returns true if the environments use the step count that [`set_progress`](Self::set_progress) passes.
    fn uses_progress(&self) -> bool {
        false
    }

    fn set_progress(&mut self, _env_steps: u64) {}

    /// Makes a native environment end episodes with [`Ending::TerminatedObserved`]. The bridge has a setting for that.
    fn keep_terminal_observations(&mut self) {}

    /// Returns the number of frames that pass in one step.
    fn frames_per_step(&self) -> u32 {
        1
    }

    /// Appends the current packed observation of each of `members`.
    fn observe(&self, members: Range<usize>, observations: &mut Vec<u8>);

    /// Steps each of `members` with its row of `actions`, and appends the results.
    fn step(&mut self, members: Range<usize>, actions: &[f32], transitions: &mut Transitions) -> Result<(), EnvError>;

    /// Resets all members, and returns their unfinished episodes.
    fn truncate(&mut self) -> Result<Vec<Episode>, EnvError>;

    /// Returns the means of the info keys since the last call, except for keys that come only at the end of an episode.
    fn take_metrics(&mut self) -> Vec<(String, RunningMean)> {
        Vec::new()
    }

    /// Returns the warnings for the user since the last call, keyed by their subject.
    fn take_warnings(&mut self) -> BTreeMap<String, String> {
        BTreeMap::new()
    }
}
