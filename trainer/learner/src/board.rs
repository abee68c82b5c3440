//! What a learner's threads tell each other and the runner, away from the flow of data.

use std::{
    sync::{
        Mutex, MutexGuard, PoisonError,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use rljob_core::policy::Weights;
use rljob_crds::{
    outcome::{Outcome, Progress},
    worker::Limits,
};
use rljob_proto::v1::Report;

use crate::digest::Digest;

#[derive(Debug, Default)]
pub(crate) struct Notes {
    pub progress: Option<Progress>,
    /// What the learner is waiting for, if it is not training.
    pub waiting: Option<String>,
    pub actors: usize,
    pub parameters: Option<u64>,
    pub metrics: Vec<(&'static str, f64)>,
    pub limits: Limits,
    pub digest: Digest,
    /// The newest, for evaluation.
    pub weights: Option<Weights>,
}

impl Notes {
    fn figures<T: FromIterator<(String, f64)>>(&self) -> T {
        self.metrics.iter().filter(|(_, value)| value.is_finite()).map(|&(name, value)| (name.into(), value)).collect()
    }

    fn full_progress(&self) -> Option<Progress> {
        self.progress.clone().map(|progress| self.digest.add_to(progress))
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
