//! The thread that reads a rank's shard of replay from storage and then saves it, so that training waits for neither.

use std::{
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use flume::{Receiver, Sender};
use rljob_checkpoint::{DivisionId, Error, LoadedSegments, ReplayStore, ShardOwner, Store};
use rljob_replay::{ReplayLayout, SavedSegment};
use tokio::runtime::{Builder, Runtime};

use super::faults::StorageFaults;
use crate::{checkpointer::retry_delays, context::RankContext, error::LearnerError};

/// How long one save is retried. Unlike the model, replay can be collected again, so it must not hold up a job for long.
const SAVE_TIMEOUT: Duration = Duration::from_secs(60);

type Loaded = Result<LoadedSegments, LearnerError>;

pub struct StorageThread {
    saves: Sender<Vec<SavedSegment>>,
    is_saving: Arc<AtomicBool>,
    faults: Arc<Mutex<StorageFaults>>,
    division: Arc<OnceLock<DivisionId>>,
}

impl StorageThread {
    /// Returns the thread and the segments that it reads, or `None` if the job has no storage.
    pub fn start(
        context: &RankContext,
        owner: ShardOwner,
        layout: ReplayLayout,
    ) -> Result<Option<(Self, Receiver<Loaded>)>, LearnerError> {
        let Some(folder) = &context.learner.plan.folder else { return Ok(None) };
        let store = ReplayStore::new(Store::open_through(context.learner.storage_server().as_ref(), folder)?, owner);
        let ((saves, requests), (loaded, loading)) = (flume::unbounded::<Vec<_>>(), flume::bounded(2));
        let handle = Self { saves, is_saving: Arc::default(), faults: Arc::default(), division: Arc::default() };
        let (faults, flag, division) = (handle.faults.clone(), handle.is_saving.clone(), handle.division.clone());
        let run = move |runtime| {
            let mut worker = Worker { store, runtime, faults };
            if let Err(error) = worker.load(&layout, &loaded, &division) {
                loaded.send(Err(LearnerError::Storage(format!("the job's replay cannot be read: {error}")))).ok();
            }
            drop(loaded);
            for segments in requests {
                worker.save(&segments);
                flag.store(false, Ordering::Release);
            }
        };
        let runtime = Builder::new_current_thread().enable_all().build();
        let started = runtime.and_then(|runtime| thread::Builder::new().name("replay".into()).spawn(|| run(runtime)));
        started.map_err(|error| LearnerError::system("run a thread", error))?;
        Ok(Some((handle, loading)))
    }

    pub fn faults(&self) -> StorageFaults {
        *self.faults.lock().unwrap()
    }

    /// Returns the division that the shard is saved in, once that is known.
    pub fn division(&self) -> Option<DivisionId> {
        self.division.get().copied()
    }

    pub fn is_idle(&self) -> bool {
        !self.is_saving.load(Ordering::Acquire)
    }

    /// Call it only when the thread is [idle](Self::is_idle).
    pub fn save(&self, segments: Vec<SavedSegment>) {
        self.is_saving.store(true, Ordering::Release);
        self.saves.send(segments).ok();
    }
}

struct Worker {
    store: ReplayStore,
    runtime: Runtime,
    faults: Arc<Mutex<StorageFaults>>,
}

impl Worker {
    /// Repeats `operation` while the storage is unavailable, for at most `timeout`.
    fn retry<T>(
        &mut self,
        timeout: Duration,
        mut operation: impl AsyncFnMut(&mut ReplayStore) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let (start, mut delays) = (Instant::now(), retry_delays());
        loop {
            match self.runtime.block_on(operation(&mut self.store)) {
                Err(Error::Unavailable(cause)) if start.elapsed() < timeout => {
                    tracing::warn!("the storage of replay failed, and is being tried again: {cause}");
                    thread::sleep(delays.next().unwrap_or_default());
                }
                result => return result,
            }
        }
    }

    /// A damaged file costs only its own steps.
    fn load(
        &mut self,
        layout: &ReplayLayout,
        loaded: &Sender<Loaded>,
        division: &OnceLock<DivisionId>,
    ) -> Result<(), Error> {
        let (parts, mut damaged) = self.retry(Duration::MAX, async |store| store.find().await)?;
        division.get_or_init(|| self.store.division());
        for part in parts {
            match self.retry(Duration::MAX, async |store| store.read(&part, layout).await) {
                Ok(segments) => {
                    if loaded.send(Ok(segments)).is_err() {
                        return Ok(());
                    }
                }
                Err(Error::Damaged(cause)) => damaged.push(cause),
                Err(error) => return Err(error),
            }
        }
        damaged.iter().for_each(|cause| tracing::warn!("a file of replay is damaged: {cause}"));
        self.faults.lock().unwrap().damaged_files += damaged.len() as u64;
        Ok(())
    }

    fn save(&mut self, segments: &[SavedSegment]) {
        let start = Instant::now();
        match self.retry(SAVE_TIMEOUT, async |store| store.save(segments).await) {
            Ok(()) => tracing::info!(seconds = start.elapsed().as_secs_f64(), "saved replay"),
            Err(error) => {
                tracing::warn!("replay could not be saved: {error}");
                self.faults.lock().unwrap().failed_saves += 1;
            }
        }
    }
}
