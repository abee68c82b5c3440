//! The handle through which a rank uses the checkpoint thread.

use std::{
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use flume::{Receiver, Sender};
use rljob_checkpoint::{CheckpointManager, Error, LoadedCheckpoint, Store};
use rljob_config::{
    folder::{Change, Owner},
    outcome::CheckpointStatus,
};
use tokio::runtime::{Builder, Runtime};

use super::{
    backoff::retry_delays,
    task::{DeviceCheckpoint, Task},
    writer::CheckpointWriter,
};
use crate::{config::LearnerConfig, error::LearnerError, status::LearnerStatus};

/// How long an exiting learner waits for its checkpoint. It has one minute between SIGTERM and SIGKILL.
pub const SAVE_ON_EXIT_TIMEOUT: Duration = Duration::from_secs(50);

pub struct Checkpointer {
    tasks: Sender<Task>,
    status: Arc<LearnerStatus>,
    job_folder: Option<CheckpointManager>,
    /// The folder that `model.initFrom` names.
    initial_weights_folder: Option<CheckpointManager>,
    job_uid: String,
    owner: Option<Owner>,
    learner_index: u32,
}

impl Checkpointer {
    /// Starts the checkpoint thread. Returns `None` for a job that has nothing to read or write.
    pub fn start(learner: &LearnerConfig, status: &Arc<LearnerStatus>) -> Result<Option<Arc<Self>>, LearnerError> {
        let server = learner.storage_server();
        let open = |location: &Option<String>| {
            let store = location.as_deref().map(|location| Store::open_through(server.as_ref(), location));
            store.transpose().map(|store| store.map(|store| CheckpointManager { store }))
        };
        let job_folder = open(&learner.plan.folder)?;
        let initial_weights_folder = open(&learner.plan.first_weights)?;
        if job_folder.is_none() && initial_weights_folder.is_none() {
            return Ok(None);
        }
        let (tasks, task_receiver) = flume::unbounded();
        let writer = CheckpointWriter::new(job_folder.clone(), learner.clone(), status.clone());
        let runtime = Builder::new_current_thread().enable_all().build();
        let started = runtime.and_then(|runtime| {
            thread::Builder::new().name("checkpoints".into()).spawn(move || writer.run(&runtime, &task_receiver))
        });
        started.map_err(|error| LearnerError::system("run a thread", error))?;
        Ok(Some(Arc::new(Self {
            tasks,
            status: status.clone(),
            job_folder,
            initial_weights_folder,
            job_uid: learner.uid.clone(),
            owner: learner.plan.owner.clone(),
            learner_index: learner.index(),
        })))
    }

    /// Runs `operation` on the checkpoint thread, and returns a receiver for its result. If `folder` is `None`, the
    /// result is `T::default()`.
    ///
    /// While the storage is unavailable, the operation is retried until the receiver is dropped.
    fn request<T: Default + Send + 'static>(
        &self,
        folder: &Option<CheckpointManager>,
        operation: impl AsyncFn(&CheckpointManager) -> Result<T, Error> + Send + 'static,
    ) -> Receiver<Result<T, LearnerError>> {
        let (sender, receiver) = flume::bounded(1);
        let (folder, status) = (folder.clone(), self.status.clone());
        let task = move |runtime: &Runtime| {
            for delay in retry_delays() {
                if sender.is_disconnected() {
                    return;
                }
                match folder.as_ref().map_or(Ok(T::default()), |folder| runtime.block_on(operation(folder))) {
                    Err(Error::Unavailable(cause)) => status.record_storage_error(cause),
                    result => {
                        if let Err(Error::Fenced { view, .. }) = result {
                            status.mark_fenced(view);
                        }
                        status.clear_storage_error();
                        sender.send(result.map_err(Into::into)).ok();
                        return;
                    }
                }
                thread::sleep(delay);
            }
        };
        self.tasks.send(Task::Request(Box::new(task))).ok();
        receiver
    }

    /// Reads the job's newest checkpoint. Fails if another job owns the folder.
    pub fn read_newest(&self) -> Receiver<Result<Option<LoadedCheckpoint>, LearnerError>> {
        let owner = self.owner.clone();
        self.request(&self.job_folder, async move |folder| {
            if let Some(owner) = &owner {
                folder.check_owner(owner).await?;
            }
            folder.newest().await
        })
    }

    /// Reads the newest checkpoint of `model.initFrom`, if that is set. Fails if the folder has no checkpoint.
    pub fn read_initial_weights(&self) -> Receiver<Result<Option<LoadedCheckpoint>, LearnerError>> {
        self.request(&self.initial_weights_folder, async |folder| match folder.newest().await? {
            Some(found) => Ok(Some(found)),
            None => Err(Error::Refused(format!(
                "model.initFrom: there is no checkpoint in {}; name a job that has written one, or its folder",
                folder.store.locate("")
            ))),
        })
    }

    /// Takes ownership of the job's folder, and records the job's `changes` of settings there. This is the job's first
    /// write, so a folder that cannot be written is noticed at once.
    ///
    /// If the last change is new, `old_settings_checkpoint` is the location of the last checkpoint before it.
    ///
    /// The result holds the fencing epoch of all later checkpoints, and the changes as they were recorded.
    pub fn claim_folder(
        &self,
        view: u32,
        changes: Vec<Change>,
        old_settings_checkpoint: Option<String>,
    ) -> Receiver<Result<(u32, Vec<Change>), LearnerError>> {
        let (job_uid, owner, status) = (self.job_uid.clone(), self.owner.clone(), self.status.clone());
        self.request(&self.job_folder, async move |folder| {
            if let Some(owner) = &owner {
                folder.take_ownership(owner).await?;
            }
            let fencing_epoch = folder.begin_epoch(&job_uid, view).await?;
            let mut changes = changes.clone();
            match &old_settings_checkpoint {
                Some(location) => folder.begin_new_settings(&mut changes, location).await?,
                None => folder.record_changes(&changes).await?,
            }
            status.init_checkpoint_status(fencing_epoch);
            Ok((fencing_epoch, changes))
        })
    }

    /// Logs that the job resumes from a checkpoint, and records that in the status.
    pub fn report_resumed(&self, LoadedCheckpoint { checkpoint, location, damaged }: &LoadedCheckpoint) {
        for damage in damaged {
            tracing::warn!("{damage}");
        }
        let updates = checkpoint.state.counters.updates;
        tracing::info!(updates, "resuming from {location}");
        self.status.set_resumed_steps(checkpoint.state.counters.env_steps);
        self.status.set_checkpoint_status(CheckpointStatus {
            latest: Some(location.clone()),
            updates: Some(updates),
            error: None,
            resumed_from: Some(location.clone()),
            damaged: (!damaged.is_empty()).then(|| damaged[..damaged.len().min(3)].join("; ")),
            last_change: None,
        });
    }

    /// Returns true if the job has a folder to write checkpoints to.
    pub fn has_folder(&self) -> bool {
        self.job_folder.is_some()
    }

    /// Returns true if the job has a folder, and its newest checkpoint has fewer than `updates` updates. Steps that enter
    /// replay with no update need one checkpoint too, since replay is read only on resuming from one.
    pub fn needs_save(&self, updates: u64, env_steps: u64) -> bool {
        let is_filling_replay = self.status.has_steps_but_no_checkpoint(env_steps);
        self.has_folder() && (self.status.saved_updates().unwrap_or(0) < updates || is_filling_replay)
    }

    /// Returns the number of tasks that are queued behind the running one.
    pub fn backlog(&self) -> usize {
        self.tasks.len()
    }

    /// Queues a checkpoint to be written.
    pub fn save(&self, checkpoint: DeviceCheckpoint) {
        self.tasks.send(Task::Save(Box::new(checkpoint))).ok();
    }

    /// Queues a state that may be the run's best. Without a `mean_return`, the state waits for its evaluation score.
    pub fn add_best_candidate(&self, checkpoint: DeviceCheckpoint, mean_return: Option<f64>) {
        self.tasks.send(Task::AddBestCandidate(Box::new(checkpoint), mean_return)).ok();
    }

    /// Waits until the queued checkpoint and the best state so far have been written, or have been refused.
    pub async fn flush(&self) {
        self.request_flush().recv_async().await.ok();
    }

    fn request_flush(&self) -> Receiver<()> {
        let (sender, receiver) = flume::bounded(0);
        self.tasks.send(Task::Flush(sender)).ok();
        receiver
    }

    /// Writes `checkpoint` and waits for it, for at most [`SAVE_ON_EXIT_TIMEOUT`].
    ///
    /// Every exiting learner does this, because any one may hold the only copy of the state. Learners with a higher
    /// index start later. When many exit together, most therefore find that the checkpoint is already written.
    /// The write is refused if other learners have gone on without this one.
    pub fn save_before_exit(&self, checkpoint: DeviceCheckpoint) {
        let (updates, env_steps) = (checkpoint.counters.updates, checkpoint.counters.env_steps);
        let deadline = Instant::now() + SAVE_ON_EXIT_TIMEOUT;
        if self.needs_save(updates, env_steps) {
            thread::sleep(Duration::from_millis(300) * (self.learner_index + 1).ilog2());
            self.save(checkpoint);
            self.request_flush().recv_deadline(deadline).ok();
        }
    }
}
