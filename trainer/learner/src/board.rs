//! What a learner's threads tell each other and the runner, away from the flow of data.

use std::{
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use rljob_agent::{AgentError, Snapshot};
use rljob_crds::{
    outcome::{Outcome, Progress},
    worker::Limits,
};
use rljob_proto::{
    chunks,
    packing::pack,
    v1::{Chunk, Report, Weights},
};

use crate::digest::Digest;

/// The weights after `version` updates.
#[derive(Clone, Debug)]
pub struct Published {
    pub version: u64,
    pub snapshot: Arc<Snapshot>,
}

impl Published {
    /// As actors get them.
    pub fn chunks(&self) -> Result<Vec<Chunk>, AgentError> {
        Ok(chunks::split(&Weights { version: self.version, values: pack(&self.snapshot.values()?) }))
    }
}

#[derive(Debug, Default)]
pub(crate) struct Notes {
    pub progress: Option<Progress>,
    /// What the learner is waiting for, if it is not training.
    pub waiting: Option<String>,
    pub actors: usize,
    /// Only that one evaluates.
    pub has_first_actor: bool,
    pub parameters: Option<u64>,
    pub metrics: Vec<(&'static str, f64)>,
    pub limits: Limits,
    pub digest: Digest,
    /// The newest, for evaluation.
    pub weights: Option<Published>,
    /// What the checks at start-up found.
    pub all_reduce_bytes_per_second: Option<u64>,
    pub micro_batch_size: Option<u32>,
}

impl Notes {
    fn figures<T: FromIterator<(String, f64)>>(&self) -> T {
        self.metrics.iter().map(|&(name, value)| (name.into(), value)).collect()
    }

    fn full_progress(&self) -> Option<Progress> {
        let Self { all_reduce_bytes_per_second, micro_batch_size, .. } = *self;
        Some(Progress { all_reduce_bytes_per_second, micro_batch_size, ..self.digest.add_to(self.progress.clone()?) })
    }
}

#[derive(Debug)]
pub struct Board {
    notes: Mutex<Notes>,
    inference_nanos: AtomicU64,
}

impl Board {
    pub fn new(limits: Limits) -> Self {
        let notes = Notes { limits, waiting: Some("starting".into()), ..Notes::default() };
        Self { notes: Mutex::new(notes), inference_nanos: AtomicU64::new(0) }
    }

    /// The last figures are still wanted after a panic.
    pub(crate) fn notes(&self) -> MutexGuard<'_, Notes> {
        self.notes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn set_limits(&self, limits: Limits) {
        let mut notes = self.notes();
        if limits.revision > notes.limits.revision {
            notes.limits = limits;
        }
    }

    pub(crate) fn add_inference(&self, time: Duration) {
        self.inference_nanos.fetch_add(time.as_nanos() as u64, Ordering::Relaxed);
    }

    /// The time spent on inference since the last call.
    pub(crate) fn take_inference(&self) -> Duration {
        Duration::from_nanos(self.inference_nanos.swap(0, Ordering::Relaxed))
    }

    /// Returns once the newest weights are evaluated, or no actor is there to do it.
    pub(crate) async fn await_evaluation(&self) {
        self.notes().waiting = Some("waiting for the final evaluation".into());
        let pending = |notes: &Notes| {
            let progress = notes.full_progress().unwrap_or_default();
            notes.has_first_actor && progress.evaluation.is_none_or(|score| score.updates < progress.updates)
        };
        while pending(&self.notes()) {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    pub(crate) fn report(&self) -> Report {
        let notes = self.notes();
        Report {
            progress: notes.full_progress().map(Into::into),
            waiting: notes.waiting.clone().unwrap_or_default(),
            actors: notes.actors as u32,
            parameters: notes.parameters.unwrap_or_default(),
            metrics: notes.figures(),
            limits_revision: notes.limits.revision,
        }
    }

    /// Adds the last known figures to an outcome.
    pub fn annotate(&self, outcome: Outcome) -> Outcome {
        let notes = self.notes();
        Outcome { progress: notes.full_progress(), parameters: notes.parameters, metrics: notes.figures(), ..outcome }
    }
}
