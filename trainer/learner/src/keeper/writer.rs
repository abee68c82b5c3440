//! The keeper's thread, which tries again while the storage fails.

use std::sync::Arc;

use flume::{Receiver, RecvTimeoutError};
use rljob_checkpoint::{Checkpoint, Error, Shelf};
use tokio::runtime::Runtime;

use super::{RETRY, Task, checkpoint, note_failure};
use crate::{Board, Learner};

pub(super) struct Writer {
    pub shelf: Option<Shelf>,
    pub learner: Learner,
    pub board: Arc<Board>,
}

impl Writer {
    pub(super) fn run(self, runtime: &Runtime, tasks: &Receiver<Task>) {
        // A checkpoint that could not be written, until it is or a newer one takes its place.
        let (mut unsaved, mut pause) = (None, RETRY.0);
        loop {
            let task = if unsaved.is_some() { tasks.recv_timeout(pause) } else { tasks.recv().map_err(Into::into) };
            match task {
                Ok(Task::Ask(task)) => task(runtime),
                Ok(Task::Save(draft)) => match draft.state.read() {
                    Ok(learnt) => {
                        unsaved = Some(checkpoint(&self.learner.settings, draft.counters, &draft.spaces, learnt))
                    }
                    Err(error) => note_failure(&self.board, error.to_string()),
                },
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            let Some((checkpoint, shelf)) = unsaved.as_ref().zip(self.shelf.as_ref()) else { continue };
            match runtime.block_on(self.write(shelf, checkpoint)) {
                Ok(()) => (unsaved, pause) = (None, RETRY.0),
                Err(error @ Error::Superseded) => return self.board.supersede(error.to_string()),
                Err(error) => {
                    note_failure(&self.board, error.to_string());
                    pause = RETRY.1.min(pause * 2);
                }
            }
        }
    }

    async fn write(&self, shelf: &Shelf, checkpoint: &Checkpoint) -> Result<(), Error> {
        let (location, updates) = shelf.write(checkpoint, self.learner.index()).await?;
        tracing::info!(updates, "the newest checkpoint is {location}");
        // Before the news, on which the process may exit.
        if let Err(error) = shelf.thin_out(self.learner.settings.storage.keep_last as usize).await {
            tracing::warn!("old checkpoints stay for now: {error}");
        }
        let mut notes = self.board.notes();
        let saving = notes.saving.get_or_insert_default();
        (saving.latest, saving.updates, saving.error) = (Some(location), Some(updates), None);
        Ok(())
    }
}
