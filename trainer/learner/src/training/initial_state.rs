//! The state that training starts from when no rank has every reported update: the newer of the job's newest
//! checkpoint and a rank's outdated state, or else another job's weights, or else new weights from the seed.

use flume::{Receiver, RecvTimeoutError};
use rljob_agent::{Agent, Backend};
use rljob_checkpoint::{Checkpoint, LoadedCheckpoint, ReplayCounters, SavedCounters};
use rljob_config::Settings;
use rljob_core::space::Spaces;
use rljob_membership::replication::is_newer_than_stored;
use rljob_torch::Collective;

use super::{
    resume::{load_initial_weights, resume},
    sync_step::{SYNC_INTERVAL, all_ready},
};
use crate::{
    checkpointer::{Checkpointer, build_checkpoint},
    context::RankContext,
    error::LearnerError,
};

/// What rank 0 found in storage.
pub enum StoredState {
    Nothing,
    /// The newest checkpoint in this job's folder.
    JobCheckpoint(LoadedCheckpoint),
    /// The checkpoint that `model.initFrom` names.
    InitialWeights(LoadedCheckpoint),
    /// The state of a rank that was left out for a while, which is newer than anything in storage.
    Outdated(Box<Checkpoint>),
}

impl StoredState {
    pub fn or_outdated(self, outdated: Checkpoint) -> Self {
        let position =
            |checkpoint: &Checkpoint| (checkpoint.state.counters.fencing_epoch, checkpoint.state.counters.updates);
        let stored = if let Self::JobCheckpoint(found) = &self { Some(position(&found.checkpoint)) } else { None };
        if is_newer_than_stored(position(&outdated), stored) { Self::Outdated(outdated.into()) } else { self }
    }
}

/// Finds and loads the initial state on rank 0, while the other ranks wait in `all_ready`.
pub struct InitialStateLoader<'a> {
    pub context: &'a RankContext,
    pub ranks: &'a mut dyn Collective,
    pub checkpointer: Option<&'a Checkpointer>,
}

impl InitialStateLoader<'_> {
    pub fn find(&mut self) -> Result<StoredState, LearnerError> {
        let Some(checkpointer) = self.checkpointer else { return Ok(StoredState::Nothing) };
        if let Some(found) = self.await_storage(checkpointer.read_newest())? {
            return Ok(StoredState::JobCheckpoint(found));
        }
        let found = self.await_storage(checkpointer.read_initial_weights())?;
        Ok(found.map_or(StoredState::Nothing, StoredState::InitialWeights))
    }

    /// Builds the initial state from `stored`, and claims the job's folder. Nothing is written to the folder until
    /// `stored` has been found compatible with the job.
    pub fn load(
        &mut self,
        settings: &Settings,
        spaces: &Spaces,
        stored: StoredState,
    ) -> Result<Checkpoint, LearnerError> {
        let mut agent = Agent::new(settings, spaces, Backend::new(self.context.device()))?;
        let mut counters = SavedCounters::default();
        let mut old_settings_checkpoint = None;
        match &stored {
            StoredState::JobCheckpoint(found) => {
                let resumed = resume(&mut agent, found, settings, spaces, &self.context.status.limits())?;
                for warning in agent.state_warnings() {
                    self.context.status.warn(&warning.field, &warning.message);
                }
                counters = resumed.counters;
                old_settings_checkpoint = resumed.has_new_settings.then(|| found.location.clone());
            }
            StoredState::InitialWeights(found) => {
                load_initial_weights(&mut agent, found, settings, spaces)?;
                for damage in &found.damaged {
                    tracing::warn!("{damage}");
                }
                tracing::info!("starting from the weights in {}", found.location);
            }
            StoredState::Outdated(checkpoint) => {
                agent.load_state_dict(&checkpoint.state_dict)?;
                counters = checkpoint.state.counters.clone();
                tracing::info!(updates = counters.updates, "resuming from the state of a learner that was left out");
            }
            StoredState::Nothing => {}
        }
        if let Some(checkpointer) = self.checkpointer.filter(|checkpointer| checkpointer.has_folder()) {
            let claim =
                checkpointer.claim_folder(self.context.view().number, counters.changes, old_settings_checkpoint);
            (counters.fencing_epoch, counters.changes) = self.await_storage(claim)?;
            if let StoredState::JobCheckpoint(found) = &stored {
                checkpointer.report_resumed(found);
            }
        }
        let first_replay = ReplayCounters { first_epoch: counters.fencing_epoch, ..ReplayCounters::default() };
        counters.replay = settings.replay.map(|_| counters.replay.unwrap_or(first_replay));
        Ok(build_checkpoint(settings, counters, spaces, agent.state_dict()?.read()?))
    }

    /// Waits for the checkpoint thread's `response`. Meanwhile it keeps telling the other ranks that rank 0 is not
    /// ready, so that no collective operation times out however long the storage takes.
    fn await_storage<T>(&mut self, response: Receiver<Result<T, LearnerError>>) -> Result<T, LearnerError> {
        loop {
            match response.recv_timeout(SYNC_INTERVAL) {
                Ok(result) => return result,
                Err(RecvTimeoutError::Timeout) => self.context.status.set_waiting_for_storage("the job's storage"),
                Err(error) => return Err(LearnerError::system("use the job's storage", error)),
            }
            all_ready(self.context, self.ranks, false)?;
        }
    }
}
