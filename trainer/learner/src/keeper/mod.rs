//! A rank's way to its checkpoints, which another thread reads and writes.

mod writer;

use std::{
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use flume::{Receiver, Sender};
use rljob_checkpoint::{Checkpoint, Counters, Error, Found, Identity, Shelf, State};
use rljob_core::{arrays::Learnt, space::Spaces};
use rljob_crds::{Settings, outcome::Saving};
use tokio::runtime::{Builder, Runtime};

use self::writer::Writer;
use crate::{Board, Learner, LearnerError};

/// The first and the longest pause between tries.
const RETRY: (Duration, Duration) = (Duration::from_millis(250), Duration::from_secs(10));
/// A learner has a minute between SIGTERM and SIGKILL.
pub const LEAVING_PATIENCE: Duration = Duration::from_secs(50);

/// A checkpoint whose arrays are still on the training device.
pub struct Draft {
    pub state: rljob_agent::State,
    pub counters: Counters,
    pub spaces: Spaces,
}

pub fn checkpoint(settings: &Settings, counters: Counters, spaces: &Spaces, learnt: Learnt) -> Checkpoint {
    let (identity, settings) = (Identity::new(settings), serde_json::json!(settings));
    Checkpoint { state: State { counters, spaces: spaces.clone(), identity, settings }, learnt }
}

enum Task {
    Ask(Box<dyn FnOnce(&Runtime) + Send>),
    Save(Box<Draft>),
}

pub struct Keeper {
    tasks: Sender<Task>,
    board: Arc<Board>,
    own: Option<Shelf>,
    first_weights: Option<Shelf>,
    uid: String,
    learner: u32,
}

impl Keeper {
    /// `None` for a job with nothing to read or write.
    pub fn start(learner: &Learner, board: &Arc<Board>) -> Result<Option<Self>, LearnerError> {
        let open = |location: &Option<String>| location.as_deref().map(Shelf::open).transpose();
        let (own, first_weights) = (open(&learner.plan.folder)?, open(&learner.plan.first_weights)?);
        if own.is_none() && first_weights.is_none() {
            return Ok(None);
        }
        let (tasks, queue) = flume::unbounded();
        let writer = Writer { shelf: own.clone(), learner: learner.clone(), board: board.clone() };
        let runtime = Builder::new_current_thread().enable_all().build();
        let started = runtime.and_then(|runtime| {
            thread::Builder::new().name("checkpoints".into()).spawn(move || writer.run(&runtime, &queue))
        });
        started.map_err(|error| LearnerError::system("run a thread", error))?;
        let (board, uid) = (board.clone(), learner.uid.clone());
        Ok(Some(Self { tasks, board, own, first_weights, uid, learner: learner.index() }))
    }

    /// Repeats `work` while the storage is unavailable and the answer is awaited. With no shelf, it is the default.
    fn ask<T: Default + Send + 'static>(
        &self,
        shelf: &Option<Shelf>,
        work: impl AsyncFn(&Shelf) -> Result<T, Error> + Send + 'static,
    ) -> Receiver<Result<T, LearnerError>> {
        let ((reply, answer), shelf, board) = (flume::bounded(1), shelf.clone(), self.board.clone());
        let task = move |runtime: &Runtime| {
            let mut pause = RETRY.0;
            while !reply.is_disconnected() {
                match shelf.as_ref().map_or(Ok(T::default()), |shelf| runtime.block_on(work(shelf))) {
                    Err(Error::Unavailable(cause)) => note_failure(&board, cause),
                    result => {
                        board.notes().saving.iter_mut().for_each(|saving| saving.error = None);
                        return drop(reply.send(result.map_err(Into::into)));
                    }
                }
                thread::sleep(pause);
                pause = RETRY.1.min(pause * 2);
            }
        };
        self.tasks.send(Task::Ask(Box::new(task))).ok();
        answer
    }

    /// The job's own.
    pub fn newest(&self) -> Receiver<Result<Option<Found>, LearnerError>> {
        self.ask(&self.own, async |shelf| shelf.newest().await)
    }

    pub fn first_weights(&self) -> Receiver<Result<Option<Found>, LearnerError>> {
        self.ask(&self.first_weights, async |shelf| {
            let advice = "name a job that has written one, or its folder";
            let none = || format!("model.initFrom: there is no checkpoint in {}; {advice}", shelf.store.locate(""));
            shelf.newest().await?.map(Some).ok_or_else(|| Error::Refused(none()))
        })
    }

    /// Gives the lineage of the checkpoints from here on. It also shows at once whether any can be written.
    pub fn claim(&self, restarts: u64) -> Receiver<Result<u32, LearnerError>> {
        let (uid, board) = (self.uid.clone(), self.board.clone());
        self.ask(&self.own, async move |shelf| {
            shelf.claim(&uid, restarts).await.inspect(|_| _ = board.notes().saving.get_or_insert_default())
        })
    }

    pub fn note_resumed(&self, Found { checkpoint, location, damaged }: &Found) {
        damaged.iter().for_each(|damage| tracing::warn!("{damage}"));
        let updates = checkpoint.state.counters.updates;
        tracing::info!(updates, "resuming from {location}");
        self.board.notes().saving = Some(Saving {
            latest: Some(location.clone()),
            updates: Some(updates),
            error: None,
            resumed_from: Some(location.clone()),
            damaged: (!damaged.is_empty()).then(|| damaged[..damaged.len().min(3)].join("; ")),
        });
    }

    /// Whether the state after so many updates has yet to be written.
    pub fn lacks(&self, updates: u64) -> bool {
        let saved = self.board.notes().saving.as_ref().and_then(|saving| saving.updates);
        self.own.is_some() && saved.unwrap_or(0) < updates
    }

    /// At most one checkpoint waits behind the one that is being written.
    pub fn has_room(&self) -> bool {
        self.tasks.is_empty()
    }

    pub fn save(&self, draft: Draft) {
        self.tasks.send(Task::Save(Box::new(draft))).ok();
    }

    /// Any learner may hold the only copy. When many leave together, those with a high index wait a moment, and
    /// then find that one of the first has written it.
    pub fn save_before_leaving(&self, draft: Draft) {
        let (updates, start) = (draft.counters.updates, Instant::now());
        if self.lacks(updates) {
            thread::sleep(Duration::from_millis(300) * (self.learner + 1).ilog2());
            self.save(draft);
        }
        while self.lacks(updates) && start.elapsed() < LEAVING_PATIENCE && self.board.notes().superseded.is_none() {
            thread::sleep(Duration::from_millis(5));
        }
    }

    pub fn give_up(&self) -> LearnerError {
        let cause = self.board.notes().saving.as_ref().and_then(|saving| saving.error.clone());
        LearnerError::Unsaved(cause.unwrap_or("the storage does not answer".into()))
    }
}

fn note_failure(board: &Board, cause: String) {
    if board.notes().saving.get_or_insert_default().error.replace(cause.clone()).as_ref() != Some(&cause) {
        tracing::warn!("the job's storage failed, and is being tried again: {cause}");
    }
}
