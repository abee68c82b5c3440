//! The checkpoint thread, which runs queued tasks and retries writes while the storage fails.

use std::{sync::Arc, time::Instant};

use flume::{Receiver, RecvTimeoutError, Sender};
use rljob_checkpoint::{Checkpoint, CheckpointManager, Error};
use rljob_membership::fencing::Claim;
use tokio::runtime::Runtime;

use super::{
    backoff::{MAX_RETRY_DELAY, retry_delays},
    best::{BestCandidates, evaluation_protocol},
    task::{DeviceCheckpoint, Task, build_checkpoint},
};
use crate::{config::LearnerConfig, status::LearnerStatus};

pub struct CheckpointWriter {
    folder: Option<CheckpointManager>,
    learner: LearnerConfig,
    status: Arc<LearnerStatus>,
    /// The checkpoint to write. It stays here until the write succeeds or a newer checkpoint replaces it.
    unsaved: Option<Checkpoint>,
    candidates: BestCandidates,
    /// The sender of a [`Task::Flush`] that has not completed yet.
    pending_flush: Option<Sender<()>>,
}

impl CheckpointWriter {
    pub fn new(folder: Option<CheckpointManager>, learner: LearnerConfig, status: Arc<LearnerStatus>) -> Self {
        Self { folder, learner, status, unsaved: None, candidates: BestCandidates::default(), pending_flush: None }
    }

    /// Runs until the handle is dropped.
    pub fn run(mut self, runtime: &Runtime, tasks: &Receiver<Task>) {
        let mut delays = retry_delays();
        loop {
            // While there is work left, the thread also wakes without a task, to retry a write or look for scores.
            let delay = delays.next().unwrap_or(MAX_RETRY_DELAY);
            let is_idle = self.unsaved.is_none() && self.candidates.is_empty();
            let task = if is_idle { tasks.recv().map_err(Into::into) } else { tasks.recv_timeout(delay) };
            // Apply scores first, because a new candidate can evict the state that a score belongs to. The evaluator
            // sends a score before it requests new weights, so the score is always here in time.
            for score in self.status.take_scores() {
                self.candidates.apply_score(score);
            }
            match task {
                Ok(task) => self.handle(task, runtime),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            match runtime.block_on(self.write_due()) {
                Ok(()) => {
                    self.pending_flush = None;
                    delays = retry_delays();
                }
                Err(error @ (Error::Fenced { .. } | Error::Superseded)) => {
                    tracing::info!("nothing is written, since {error}");
                    match error {
                        Error::Fenced { view, .. } => self.status.mark_fenced(view),
                        _ => self.status.mark_superseded(error.to_string()),
                    }
                    (self.unsaved, self.pending_flush) = (None, None);
                    self.candidates = BestCandidates::default();
                }
                Err(error) => self.status.record_storage_error(error.to_string()),
            }
        }
    }

    fn handle(&mut self, task: Task, runtime: &Runtime) {
        match task {
            Task::Request(request) => request(runtime),
            Task::Save(checkpoint) => {
                if let Some(checkpoint) = self.copy_to_host(*checkpoint) {
                    self.unsaved = Some(checkpoint);
                }
            }
            Task::AddBestCandidate(checkpoint, mean_return) => {
                if let Some(checkpoint) = self.copy_to_host(*checkpoint) {
                    self.candidates.add(checkpoint, mean_return);
                }
            }
            Task::Flush(sender) => self.pending_flush = Some(sender),
        }
    }

    /// Returns `None` if the copy fails, after recording the error in the status.
    fn copy_to_host(&self, checkpoint: DeviceCheckpoint) -> Option<Checkpoint> {
        let DeviceCheckpoint { agent_state, counters, spaces, task } = checkpoint;
        let state_dict =
            agent_state.read().map_err(|error| self.status.record_storage_error(error.to_string())).ok()?;
        let settings = self.status.with_run_defaults(self.learner.settings.clone()).for_task(task);
        Some(build_checkpoint(&settings, counters, &spaces, state_dict))
    }

    /// If any write is due, writes the unsaved checkpoint and the best state.
    async fn write_due(&mut self) -> Result<(), Error> {
        let is_due = self.unsaved.is_some()
            || self.candidates.is_write_due()
            || (self.pending_flush.is_some() && self.candidates.unwritten.is_some());
        let Some((folder, claim)) = self.folder.clone().filter(|_| is_due).zip(self.status.claim()) else {
            return Ok(());
        };
        // A state of an earlier epoch is no part of the job's history any more.
        self.unsaved.take_if(|checkpoint| checkpoint.state.counters.fencing_epoch != claim.epoch);
        self.candidates.unwritten.take_if(|(_, checkpoint)| checkpoint.state.counters.fencing_epoch != claim.epoch);
        let result = self.write_all(&folder, &claim).await;
        // A new leader prunes the write that this learner had begun, and that is no failure of the storage.
        if let Err(Error::Unavailable(_)) = result
            && let Err(fenced @ (Error::Fenced { .. } | Error::Superseded)) = folder.authorize(&claim).await
        {
            return Err(fenced);
        }
        result
    }

    async fn write_all(&mut self, folder: &CheckpointManager, claim: &Claim) -> Result<(), Error> {
        let mut written = Vec::new();
        // The learners that stay have the newest state too, and their claim will soon keep this one from writing. If
        // this write fails, it is tried again below.
        if self.status.is_departing() && self.status.participant().view().size() > 1 {
            written.extend(self.write_best(folder, claim).await.unwrap_or_default());
        }
        if let Some(checkpoint) = &self.unsaved {
            folder.authorize(claim).await?;
            let (location, updates) = folder.write(checkpoint, self.learner.index()).await?;
            folder.record_changes(&checkpoint.state.counters.changes).await?;
            tracing::info!(updates, "the newest checkpoint is {location}");
            written.push((location, updates));
            self.unsaved = None;
        }
        let best_result = self.write_best(folder, claim).await.map(|best| written.extend(best));
        // Prune first: the process may exit once success is reported.
        if !written.is_empty()
            && let Err(error) = folder.prune(self.learner.settings.storage.keep_last as usize).await
        {
            tracing::warn!("old checkpoints could not be removed: {error}");
        }
        self.status.record_checkpoints(claim.epoch, written, best_result.is_ok());
        best_result
    }

    /// Writes the best state, and returns its location and update count. Returns `None` if there is no such state, or
    /// if an earlier attempt has written a better one.
    async fn write_best(&mut self, folder: &CheckpointManager, claim: &Claim) -> Result<Option<(String, u64)>, Error> {
        let Some((mean_return, checkpoint)) = &self.candidates.unwritten else { return Ok(None) };
        folder.authorize(claim).await?;
        let (protocol, start) = (evaluation_protocol(&self.learner.settings), Instant::now());
        let (updates, mean_return) = (checkpoint.state.counters.updates, *mean_return);
        let result = folder.write_best(checkpoint, self.learner.index(), mean_return, &protocol).await;
        self.candidates.postpone_next_write(start.elapsed());
        let location = result?;
        self.candidates.unwritten = None;
        let Some(location) = location else { return Ok(None) };
        tracing::info!(updates, mean_return, "the best checkpoint is {location}");
        Ok(Some((location, updates)))
    }
}
