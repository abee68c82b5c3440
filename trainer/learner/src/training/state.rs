//! The state that a rank trains, and the copy of it that survives the end of a generation.

use std::time::{Duration, Instant};

use rljob_agent::Agent;
use rljob_checkpoint::{Checkpoint, SavedCounters};
use rljob_config::{Settings, settings::Task};
use rljob_core::space::Spaces;

use super::progress::ProgressTracker;
use crate::{
    checkpointer::{DeviceCheckpoint, build_checkpoint},
    error::LearnerError,
    status::LearnerStatus,
};

/// What a rank trains during one generation. A failed update can leave the agent half updated.
pub struct TrainingState {
    pub agent: Agent,
    pub tracker: ProgressTracker,
    pub spaces: Spaces,
    pub task: Task,
    pub clock: TrainingClock,
    /// Whether the state came from a rank that had every reported update. Any other state begins a fencing epoch.
    pub is_from_live_rank: bool,
}

impl TrainingState {
    pub fn copy_for_recovery(&self) -> Result<RecoveryState, LearnerError> {
        Ok(RecoveryState {
            agent_state: self.agent.state_dict()?,
            counters: self.tracker.saved_counters(),
            spaces: self.spaces.clone(),
            task: self.task,
            clock: self.clock,
        })
    }

    pub fn copy_for_checkpoint(&self, status: &LearnerStatus) -> Result<DeviceCheckpoint, LearnerError> {
        Ok(self.copy_for_recovery()?.into_checkpoint(status))
    }
}

/// A copy of the training state between two updates, from which the next generation can continue.
pub struct RecoveryState {
    agent_state: rljob_agent::DeviceStateDict,
    counters: SavedCounters,
    spaces: Spaces,
    task: Task,
    clock: TrainingClock,
}

impl RecoveryState {
    pub fn updates(&self) -> u64 {
        self.counters.updates
    }

    pub fn env_steps(&self) -> u64 {
        self.counters.env_steps
    }

    pub fn spaces(&self) -> &Spaces {
        &self.spaces
    }

    /// Returns the counters with the current training time and the actors' current statistics.
    fn current_counters(&self, status: &LearnerStatus) -> SavedCounters {
        status.add_actor_stats(SavedCounters { seconds: self.clock.seconds(), ..self.counters.clone() })
    }

    /// Copies the state to the host, as a checkpoint that can be sent to other ranks.
    pub fn to_host(
        &self,
        settings: &Settings,
        spaces: &Spaces,
        status: &LearnerStatus,
    ) -> Result<Checkpoint, LearnerError> {
        Ok(build_checkpoint(settings, self.current_counters(status), spaces, self.agent_state.read()?))
    }

    pub fn into_checkpoint(self, status: &LearnerStatus) -> DeviceCheckpoint {
        DeviceCheckpoint {
            counters: self.current_counters(status),
            agent_state: self.agent_state,
            spaces: self.spaces,
            task: self.task,
        }
    }
}

/// Measures the job's training time. It keeps running while the ranks heal.
#[derive(Clone, Copy)]
pub struct TrainingClock {
    started_at: Instant,
    offset: Duration,
}

impl TrainingClock {
    pub fn starting_from(seconds: f64) -> Self {
        Self { started_at: Instant::now(), offset: Duration::from_secs_f64(seconds) }
    }

    pub fn seconds(self) -> f64 {
        (self.offset + self.started_at.elapsed()).as_secs_f64()
    }
}
