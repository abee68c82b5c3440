//! A rank's way to its checkpoints, which another thread reads and writes.

mod best;
mod writer;

use std::{
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use flume::{Receiver, Sender};
use rljob_checkpoint::{Checkpoint, CheckpointManager, Counters, Error, Found, State, Store};
use rljob_config::{
    Settings,
    folder::{Change, Owner},
    outcome::CheckpointStatus,
};
use rljob_core::{arrays::StateDict, space::Spaces};
use tokio::runtime::{Builder, Runtime};

pub use self::best::Offers;
use self::writer::Writer;
use crate::{Learner, LearnerError, LearnerStatus};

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

pub fn checkpoint(settings: &Settings, counters: Counters, spaces: &Spaces, learnt: StateDict) -> Checkpoint {
    Checkpoint {
        state: State { counters, spaces: spaces.clone(), settings: crate::for_task(settings, spaces) },
        learnt,
    }
}

enum Task {
    Ask(Box<dyn FnOnce(&Runtime) + Send>),
    Save(Box<Draft>),
    /// A state that may be the best, with its mean return if that is what ranks it.
    Consider(Box<Draft>, Option<f64>),
    /// Writes the best now. The sender is dropped when that is done.
    Settle(Sender<()>),
}

pub struct Keeper {
    tasks: Sender<Task>,
    board: Arc<LearnerStatus>,
    own: Option<CheckpointManager>,
    first_weights: Option<CheckpointManager>,
    uid: String,
    owner: Option<Owner>,
    learner: u32,
}

impl Keeper {
    /// `None` for a job with nothing to read or write.
    pub fn start(learner: &Learner, board: &Arc<LearnerStatus>) -> Result<Option<Arc<Self>>, LearnerError> {
        let server = learner.storage_server();
        let open = |location: &Option<String>| {
            let store = location.as_deref().map(|location| Store::open_through(server.as_ref(), location));
            store.transpose().map(|store| store.map(|store| CheckpointManager { store }))
        };
        let (own, first_weights) = (open(&learner.plan.folder)?, open(&learner.plan.first_weights)?);
        if own.is_none() && first_weights.is_none() {
            return Ok(None);
        }
        let (tasks, queue) = flume::unbounded();
        let writer = Writer::new(own.clone(), learner.clone(), board.clone());
        let runtime = Builder::new_current_thread().enable_all().build();
        let started = runtime.and_then(|runtime| {
            thread::Builder::new().name("checkpoints".into()).spawn(move || writer.run(&runtime, &queue))
        });
        started.map_err(|error| LearnerError::system("run a thread", error))?;
        let (board, uid, owner) = (board.clone(), learner.uid.clone(), learner.plan.owner.clone());
        Ok(Some(Arc::new(Self { tasks, board, own, first_weights, uid, owner, learner: learner.index() })))
    }

    /// Repeats `work` while the storage is unavailable and the answer is awaited. With no shelf, it is the default.
    fn ask<T: Default + Send + 'static>(
        &self,
        shelf: &Option<CheckpointManager>,
        work: impl AsyncFn(&CheckpointManager) -> Result<T, Error> + Send + 'static,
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

    /// The job's own. It fails if the folder is another's.
    pub fn newest(&self) -> Receiver<Result<Option<Found>, LearnerError>> {
        let owner = self.owner.clone();
        self.ask(&self.own, async move |shelf| {
            if let Some(owner) = &owner {
                shelf.check_owner(owner).await?;
            }
            shelf.newest().await
        })
    }

    pub fn first_weights(&self) -> Receiver<Result<Option<Found>, LearnerError>> {
        self.ask(&self.first_weights, async |shelf| {
            let advice = "name a job that has written one, or its folder";
            let none = || format!("model.initFrom: there is no checkpoint in {}; {advice}", shelf.store.locate(""));
            shelf.newest().await?.map(Some).ok_or_else(|| Error::Refused(none()))
        })
    }

    /// Makes the folder this job's, and records its `changes`. It is the first write, and shows at once whether any can
    /// succeed. `superseded` is the checkpoint that the last change follows, if that change of settings is new.
    ///
    /// Gives the lineage of the checkpoints from here on, and the changes as recorded.
    pub fn claim(
        &self,
        attempts: u64,
        changes: Vec<Change>,
        superseded: Option<String>,
    ) -> Receiver<Result<(u32, Vec<Change>), LearnerError>> {
        let (uid, owner, board) = (self.uid.clone(), self.owner.clone(), self.board.clone());
        self.ask(&self.own, async move |shelf| {
            if let Some(owner) = &owner {
                shelf.take_ownership(owner).await?;
            }
            let (lineage, mut changes) = (shelf.claim(&uid, attempts).await?, changes.clone());
            match &superseded {
                Some(location) => shelf.begin_new_settings(&mut changes, location).await,
                None => shelf.record_changes(&changes).await,
            }?;
            board.notes().saving.get_or_insert_default();
            Ok((lineage, changes))
        })
    }

    pub fn note_resumed(&self, Found { checkpoint, location, damaged }: &Found) {
        damaged.iter().for_each(|damage| tracing::warn!("{damage}"));
        let updates = checkpoint.state.counters.updates;
        tracing::info!(updates, "resuming from {location}");
        self.board.notes().saving = Some(CheckpointStatus {
            latest: Some(location.clone()),
            updates: Some(updates),
            error: None,
            resumed_from: Some(location.clone()),
            damaged: (!damaged.is_empty()).then(|| damaged[..damaged.len().min(3)].join("; ")),
            last_change: None,
        });
    }

    /// Whether the state after so many updates has yet to be written.
    pub fn lacks(&self, updates: u64) -> bool {
        let saved = self.board.notes().saving.as_ref().and_then(|saving| saving.updates);
        self.own.is_some() && saved.unwrap_or(0) < updates
    }

    /// How many tasks wait behind the one that is under way.
    pub fn backlog(&self) -> usize {
        self.tasks.len()
    }

    pub fn save(&self, draft: Draft) {
        self.tasks.send(Task::Save(Box::new(draft))).ok();
    }

    /// Whether there is a folder to write to.
    pub fn writes(&self) -> bool {
        self.own.is_some()
    }

    /// Hands over a state that may be the best. Without a `mean_return`, it waits for its evaluation.
    pub fn consider(&self, draft: Draft, mean_return: Option<f64>) {
        self.tasks.send(Task::Consider(Box::new(draft), mean_return)).ok();
    }

    /// Returns once the best state so far is written.
    pub async fn settle(&self) {
        let (done, awaited) = flume::bounded(0);
        self.tasks.send(Task::Settle(done)).ok();
        awaited.recv_async().await.ok();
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

fn note_failure(board: &LearnerStatus, cause: String) {
    if board.notes().saving.get_or_insert_default().error.replace(cause.clone()).as_ref() != Some(&cause) {
        tracing::warn!("the job's storage failed, and is being tried again: {cause}");
    }
}
