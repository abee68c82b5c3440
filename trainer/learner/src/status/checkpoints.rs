//! The part of the status that concerns checkpoints and the storage.

use rljob_config::{folder::Change, outcome::CheckpointStatus};

use super::{LearnerStatus, State};

impl State {
    /// Forgets the checkpoints of an earlier epoch, which may have more updates than the job has now.
    pub(super) fn enter_epoch(&mut self, epoch: u32) {
        if std::mem::replace(&mut self.checkpoint_epoch, epoch) != epoch {
            (self.checkpoint, self.has_written_checkpoint, self.resumed_steps) = (None, false, 0);
        }
    }
}

impl LearnerStatus {
    pub(crate) fn set_checkpoint_status(&self, checkpoint: CheckpointStatus) {
        self.lock().checkpoint = Some(checkpoint);
    }

    /// Makes reports include a checkpoint status for a new epoch, even before its first checkpoint is written.
    pub(crate) fn init_checkpoint_status(&self, epoch: u32) {
        let mut state = self.lock();
        state.enter_epoch(epoch);
        state.checkpoint.get_or_insert_default();
    }

    /// Returns the number of updates in the newest checkpoint.
    pub(crate) fn saved_updates(&self) -> Option<u64> {
        self.lock().checkpoint.as_ref()?.updates
    }

    pub(crate) fn set_resumed_steps(&self, env_steps: u64) {
        self.lock().resumed_steps = env_steps;
    }

    /// Returns whether `env_steps` is beyond the checkpoint that this learner resumed from, and it has written none since.
    pub(crate) fn has_steps_but_no_checkpoint(&self, env_steps: u64) -> bool {
        let state = self.lock();
        env_steps > state.resumed_steps && !state.has_written_checkpoint
    }

    /// Records the location and update count of each checkpoint in `written`, of this `epoch`. If `all_succeeded`, also clears the
    /// storage error.
    pub(crate) fn record_checkpoints(&self, epoch: u32, written: Vec<(String, u64)>, all_succeeded: bool) {
        let mut state = self.lock();
        if epoch != state.checkpoint_epoch {
            return;
        }
        state.has_written_checkpoint |= !written.is_empty();
        let checkpoint = state.checkpoint.get_or_insert_default();
        for (location, updates) in written {
            if checkpoint.updates <= Some(updates) {
                checkpoint.latest = Some(location);
                checkpoint.updates = Some(updates);
            }
        }
        if all_succeeded {
            checkpoint.error = None;
        }
    }

    pub(crate) fn record_settings_change(&self, change: Change) {
        self.lock().checkpoint.get_or_insert_default().last_change = Some(change);
    }

    pub(crate) fn storage_error(&self) -> Option<String> {
        self.lock().checkpoint.as_ref()?.error.clone()
    }

    /// Records a failure of the storage, and logs it unless it repeats the previous one.
    pub(crate) fn record_storage_error(&self, cause: String) {
        let previous = self.lock().checkpoint.get_or_insert_default().error.replace(cause.clone());
        if previous.as_ref() != Some(&cause) {
            tracing::warn!("the job's storage failed, and is being tried again: {cause}");
        }
    }

    pub(crate) fn clear_storage_error(&self) {
        if let Some(checkpoint) = &mut self.lock().checkpoint {
            checkpoint.error = None;
        }
    }
}
