//! The tasks that the checkpoint thread receives, and the checkpoints that they carry.

use flume::Sender;
use rljob_checkpoint::{Checkpoint, SavedCounters, State};
use rljob_config::{Settings, settings};
use rljob_core::{arrays::StateDict, space::Spaces};
use tokio::runtime::Runtime;

pub enum Task {
    /// Runs a storage request, which sends its result back itself.
    Request(Box<dyn FnOnce(&Runtime) + Send>),
    Save(Box<DeviceCheckpoint>),
    /// Adds a state that may be the run's best. Without a mean return, the state waits for its evaluation score.
    AddBestCandidate(Box<DeviceCheckpoint>, Option<f64>),
    /// Writes the best state without delay. The sender is dropped once nothing is left to write.
    Flush(Sender<()>),
}

/// A checkpoint whose tensors are still on the training device.
pub struct DeviceCheckpoint {
    pub agent_state: rljob_agent::DeviceStateDict,
    pub counters: SavedCounters,
    pub spaces: Spaces,
    /// What the defaults of the settings were adapted to.
    pub task: settings::Task,
}

pub fn build_checkpoint(
    settings: &Settings,
    counters: SavedCounters,
    spaces: &Spaces,
    state_dict: StateDict,
) -> Checkpoint {
    Checkpoint { state: State { counters, spaces: spaces.clone(), settings: settings.clone() }, state_dict }
}
