//! The keeper's thread, which tries again while the storage fails.

use std::{sync::Arc, time::Instant};

use flume::{Receiver, RecvTimeoutError, Sender};
use rljob_checkpoint::{Checkpoint, CheckpointManager, Error};
use tokio::runtime::Runtime;

use super::{
    Draft, RETRY, Task,
    best::{Candidates, measure},
    checkpoint, note_failure,
};
use crate::{Learner, LearnerStatus};

pub(super) struct Writer {
    shelf: Option<CheckpointManager>,
    learner: Learner,
    board: Arc<LearnerStatus>,
    /// A checkpoint that could not be written, until it is or a newer one takes its place.
    unsaved: Option<Checkpoint>,
    candidates: Candidates,
    /// Set while the process waits for the best to be written.
    settling: Option<Sender<()>>,
}

impl Writer {
    pub(super) fn new(shelf: Option<CheckpointManager>, learner: Learner, board: Arc<LearnerStatus>) -> Self {
        Self { shelf, learner, board, unsaved: None, candidates: Candidates::default(), settling: None }
    }

    pub(super) fn run(mut self, runtime: &Runtime, tasks: &Receiver<Task>) {
        let mut pause = RETRY.0;
        loop {
            let is_idle = self.unsaved.is_none() && self.candidates.is_empty();
            let task = if is_idle { tasks.recv().map_err(Into::into) } else { tasks.recv_timeout(pause) };
            // A score comes before the evaluator's next request, and so before the state that answers it.
            let scores = std::mem::take(&mut self.board.notes().scores);
            scores.into_iter().for_each(|score| self.candidates.score(score));
            match task {
                Ok(Task::Ask(task)) => task(runtime),
                Ok(Task::Save(draft)) => self.unsaved = self.read(*draft).or(self.unsaved.take()),
                Ok(Task::Consider(draft, mean_return)) => {
                    self.read(*draft).into_iter().for_each(|checkpoint| self.candidates.add(checkpoint, mean_return));
                }
                Ok(Task::Settle(done)) => self.settling = Some(done),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            match runtime.block_on(self.write()) {
                Ok(()) => (self.settling, pause) = (None, RETRY.0),
                Err(error @ Error::Superseded) => return self.board.supersede(error.to_string()),
                Err(error) => {
                    note_failure(&self.board, error.to_string());
                    pause = RETRY.1.min(pause * 2);
                }
            }
        }
    }

    fn read(&self, Draft { state, counters, spaces }: Draft) -> Option<Checkpoint> {
        let learnt = state.read().inspect_err(|error| note_failure(&self.board, error.to_string())).ok()?;
        Some(checkpoint(&self.board.settle(self.learner.settings.clone()), counters, &spaces, learnt))
    }

    /// Writes whatever is due.
    async fn write(&mut self) -> Result<(), Error> {
        let is_due = self.unsaved.is_some()
            || self.candidates.is_due()
            || (self.settling.is_some() && self.candidates.leader.is_some());
        let Some(shelf) = self.shelf.clone().filter(|_| is_due) else { return Ok(()) };
        let mut written = Vec::new();
        if let Some(checkpoint) = &self.unsaved {
            let (location, updates) = shelf.write(checkpoint, self.learner.index()).await?;
            shelf.record_changes(&checkpoint.state.counters.changes).await?;
            tracing::info!(updates, "the newest checkpoint is {location}");
            written.push((location, updates));
            self.unsaved = None;
        }
        let best = self.write_best(&shelf).await.map(|best| written.extend(best));
        // Before the news, on which the process may exit.
        if let Err(error) = shelf.thin_out(self.learner.settings.storage.keep_last as usize).await {
            tracing::warn!("old checkpoints stay for now: {error}");
        }
        let mut notes = self.board.notes();
        let saving = notes.saving.get_or_insert_default();
        for (location, updates) in written {
            if saving.updates <= Some(updates) {
                (saving.latest, saving.updates) = (Some(location), Some(updates));
            }
        }
        best.map(|()| saving.error = None)
    }

    /// Gives its location and updates, unless there is none or an earlier attempt has written a better one.
    async fn write_best(&mut self, shelf: &CheckpointManager) -> Result<Option<(String, u64)>, Error> {
        let Some((mean_return, checkpoint)) = &self.candidates.leader else { return Ok(None) };
        let (began, measure, updates) =
            (Instant::now(), measure(&self.learner.settings), checkpoint.state.counters.updates);
        let write = async {
            if shelf
                .best_so_far()
                .await?
                .is_some_and(|best| best.evaluation == measure && !best.yields_to(*mean_return, updates))
            {
                return Ok(None);
            }
            let location = shelf.write_best(checkpoint, self.learner.index(), *mean_return, &measure).await?;
            tracing::info!(updates, mean_return, "the best checkpoint is {location}");
            Ok(Some((location, updates)))
        };
        let written = write.await;
        self.candidates.rest(began);
        written.inspect(|_| self.candidates.leader = None)
    }
}
