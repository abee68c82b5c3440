//! Saves the job's result when training stops.

use std::{
    thread,
    time::{Duration, Instant},
};

use rljob_torch::Collective;

use super::{
    state::TrainingState,
    sync_step::{SYNC_INTERVAL, StepStatus, sync_step},
};
use crate::{checkpointer::Checkpointer, context::RankContext, error::LearnerError, replay::RankReplay};

/// How long writing the final checkpoint is retried. It holds the job's result, so the user gets time to free a disk.
const TIMEOUT: Duration = Duration::from_secs(30 * 60);
const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// All ranks wait here until rank 0 has written the final checkpoint and each rank its shard of replay, so that the
/// result survives whichever rank is lost first. Only rank 0 has a `checkpointer`.
pub fn save_final_state(
    context: &RankContext,
    ranks: &mut dyn Collective,
    checkpointer: Option<&Checkpointer>,
    mut replay: Option<&mut RankReplay>,
    state: &TrainingState,
) -> Result<(), LearnerError> {
    let counters = state.tracker.counters();
    let start = Instant::now();
    let unsaved = || checkpointer.filter(|checkpointer| checkpointer.needs_save(counters.updates, counters.env_steps));
    if let Some(checkpointer) = unsaved() {
        checkpointer.save(state.copy_for_checkpoint(&context.status)?);
    }
    loop {
        let is_late = start.elapsed() > TIMEOUT;
        let has_saved_replay = replay.as_mut().map_or(Ok(true), |replay| replay.poll_save())? || is_late;
        let local = StepStatus {
            unready_ranks: (unsaved().is_some() || !has_saved_replay).into(),
            replay_faults: replay.as_deref().map(RankReplay::storage_faults).unwrap_or_default(),
            ..StepStatus::default()
        };
        if sync_step(context, ranks, local)?.unready_ranks == 0 {
            return Ok(());
        }
        if unsaved().is_some() && is_late {
            let cause = context.status.storage_error().unwrap_or("the storage does not answer".into());
            return Err(LearnerError::CheckpointFailed(cause));
        }
        if start.elapsed() > SYNC_INTERVAL {
            context.status.set_waiting_for_storage("the last checkpoint to be written");
        }
        thread::sleep(POLL_INTERVAL);
    }
}
