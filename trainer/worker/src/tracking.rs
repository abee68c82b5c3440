//! Sends a cluster job to its tracker, from the learner that leads.
//!
//! The tracker follows a file, and the job's storage may be remote. So this keeps a copy of the stored `metrics.jsonl`
//! in the pod: first what earlier leaders wrote, and then each line once it is stored too.

use std::{
    fs::{self, File},
    io::Write,
    path::Path,
    process::Command,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use anyhow::{Context, Result};
use rljob_checkpoint::{CheckpointManager, Journal, Store};
use rljob_config::{
    Settings,
    outcome::Outcome,
    request::{Export, PolicySource},
    worker::Limits,
};
use rljob_learner::LearnerStatus;
use rljob_records::METRICS;
use rljob_tracking::{Ending, ID_FILE, RunId, State, TrackedRun, Tracker};
use serde_json::Value;
use tokio::{runtime::Builder, sync::SetOnce};

use crate::{program, records};

const MAX_ID_BYTES: u64 = 1024;
/// The subject of the job's warnings about its tracker.
const FIELD: &str = "tracking";
const INCOMPLETE: &str = "the tracker lacks the end of this job; fetch the job, and run `rljob track` on it";

pub struct JobTracker {
    name: String,
    settings: Settings,
    limits: Limits,
    store: Store,
    status: Arc<LearnerStatus>,
    /// The tracker and the copy of the metrics, once the stored ones have been read.
    started: Mutex<Option<(Tracker, File)>>,
}

impl JobTracker {
    pub fn new(name: String, settings: Settings, limits: Limits, store: Store, status: Arc<LearnerStatus>) -> Self {
        Self { name, settings, limits, store, status, started: Mutex::default() }
    }

    fn started(&self) -> MutexGuard<'_, Option<(Tracker, File)>> {
        self.started.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Passes on `lines`, which have just been stored.
    pub async fn add_stored(&self, lines: &[u8]) {
        let appended = self.started().as_mut().map(|(_, copy)| copy.write_all(lines));
        let result = match appended {
            Some(result) => result.map_err(Into::into),
            None => self.start().await,
        };
        if let Err(error) = result {
            self.status.warn(FIELD, &format!("the metrics cannot be passed on to the tracker: {error:#}"));
        }
    }

    /// Leaves the tracked run to the next leader.
    pub fn stop(&self) {
        self.started().take();
    }

    async fn start(&self) -> Result<()> {
        let id = match self.store.read(ID_FILE, MAX_ID_BYTES).await?.and_then(|text| serde_json::from_slice(&text).ok())
        {
            Some(id) => id,
            None => {
                let id = RunId::generate()?;
                self.store.write(ID_FILE, serde_json::to_vec(&id)?.into()).await.map(|()| id)?
            }
        };
        let folder = tempfile::tempdir()?;
        let mut copy = File::create(folder.path().join(METRICS))?;
        let mut parts = self.store.list("").await?.files;
        parts.retain(|file| Journal::base_name(file) == METRICS);
        parts.sort();
        for part in parts {
            copy.write_all(&self.store.read(&part, u64::MAX).await?.unwrap_or_default())?;
        }
        let run = TrackedRun {
            id,
            name: self.name.clone(),
            settings: self.settings.clone(),
            limits: self.limits,
            actors: None,
            folder: folder.keep(),
        };
        let status = self.status.clone();
        let warn = move |warning: &str| {
            tracing::warn!("{warning}");
            status.warn(FIELD, warning);
        };
        *self.started() = Some((Tracker::start(run, warn), copy));
        Ok(())
    }

    /// Ends the tracked run if the job has ended. Otherwise the next attempt continues it, and must not be kept waiting.
    pub async fn finish(&self, outcome: &Outcome, shutdown: &SetOnce<()>) {
        let state = match outcome {
            _ if !self.status.leads() => return,
            Outcome { success: true, .. } => State::Complete,
            Outcome { retryable: false, .. } if outcome.reason != Outcome::SUSPENDED && !shutdown.initialized() => {
                State::Failed
            }
            _ => return,
        };
        records::finish();
        let Some((tracker, _)) = self.started().take() else {
            if outcome.success {
                tracing::warn!("{INCOMPLETE}: the metrics were not stored in time");
            }
            return;
        };
        let store = self.store.clone();
        tracker.end(Ending { state, export: Box::new(move |into| export(store, into)) });
        while !tracker.is_finished() {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        if let Err(error) = tracker.wait() {
            tracing::warn!("{INCOMPLETE}: {error:#}");
        }
    }
}

/// Exports the newest checkpoint, in another process and from a copy, as `rljob export` would after a fetch.
fn export(store: Store, into: &Path) -> Result<()> {
    let copy = tempfile::tempdir()?;
    let write = |path: &str, contents: &[u8]| {
        let path = copy.path().join(path);
        path.parent().into_iter().try_for_each(fs::create_dir_all)?;
        anyhow::Ok(fs::write(path, contents)?)
    };
    Builder::new_current_thread().enable_all().build()?.block_on(CheckpointManager { store }.copy(write))?;
    let subject =
        PolicySource { location: copy.path().display().to_string(), best: false, sample: false, python: None };
    let request = serde_json::to_string(&Export { subject, folder: into.into() })?;
    let output = Command::new(program::binary()?).args(["export", &request]).output()?;
    let response: Result<Value, String> =
        serde_json::from_slice(&output.stdout).context("the exporter gave no answer")?;
    response.map(drop).map_err(anyhow::Error::msg)
}
