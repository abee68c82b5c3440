//! What a learner's threads tell each other and the runner, away from the flow of data.

use std::{
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use rljob_agent::{AgentError, Snapshot};
use rljob_config::{
    Settings,
    folder::Change,
    outcome::{CheckpointStatus, Outcome, Progress, Score},
    wait::{Stage, WaitReason},
    worker::Limits,
};
use rljob_proto::{
    chunks,
    packing::pack,
    v1::{ActorHealth, Chunk, Origin, Report, Weights},
};

use crate::{LearnerError, digest::Digest};

/// A wait of this long is worth a word.
pub const NOTICEABLE: Duration = Duration::from_secs(3);

/// The weights after `version` updates.
#[derive(Clone, Debug)]
pub struct Published {
    pub generation: u64,
    pub version: u64,
    pub snapshot: Arc<Snapshot>,
}

impl Published {
    /// As actors get them.
    pub fn chunks(&self) -> Result<Vec<Chunk>, AgentError> {
        let Self { generation, version, .. } = *self;
        Ok(chunks::split(&Weights { version, values: pack(&self.snapshot.values()?), generation }))
    }
}

#[derive(Debug, Default)]
pub(crate) struct Notes {
    pub progress: Option<Progress>,
    /// What the learner is waiting for, if it is not training.
    pub waiting: Option<WaitReason>,
    /// Since when the rank has been at work of its own, rather than waiting for others.
    busy_since: Option<Instant>,
    /// Training is over, so nothing can stall it.
    finished: bool,
    /// Why this learner is no longer the job's.
    pub superseded: Option<String>,
    pub saving: Option<CheckpointStatus>,
    pub actors: usize,
    /// The actors that owe this learner unrolls.
    pub debtors: Vec<u32>,
    /// When inference was last seen to keep up.
    pub served_at: Option<Instant>,
    /// Only that one evaluates.
    pub has_first_actor: bool,
    pub parameters: Option<u64>,
    pub metrics: Vec<(&'static str, f64)>,
    pub limits: Limits,
    /// Known once the job's newest state has been found, before any actor joins.
    pub origin: Option<Origin>,
    pub digest: Digest,
    pub actor_health: Option<ActorHealth>,
    /// Those that rank 0 last handed over for evaluation, and whether the evaluator waits for newer ones.
    pub weights: Option<Published>,
    pub wants_weights: bool,
    /// The latest evaluations that the keeper has yet to see.
    pub scores: Vec<Score>,
    /// What the checks at start-up found.
    pub all_reduce_bytes_per_second: Option<u64>,
    pub micro_batch_size: Option<u32>,
    /// The largest inference batch that fits beside an update, where one process does both on one GPU.
    pub inference_rows: Option<usize>,
}

impl Notes {
    fn figures<T: FromIterator<(String, f64)>>(&self) -> T {
        self.metrics.iter().map(|&(name, value)| (name.into(), value)).collect()
    }

    fn full_progress(&self) -> Option<Progress> {
        let Self { all_reduce_bytes_per_second, micro_batch_size, .. } = *self;
        Some(Progress {
            all_reduce_bytes_per_second,
            micro_batch_size,
            ..self.digest.add_to(self.progress.clone()?, self.finished)
        })
    }
}

/// A learner's figures at one moment.
pub struct StatusSnapshot {
    pub progress: Option<Progress>,
    pub actors: usize,
    pub saving: Option<CheckpointStatus>,
    pub metrics: Vec<(&'static str, f64)>,
}

#[derive(Debug)]
pub struct LearnerStatus {
    notes: Mutex<Notes>,
    inference_nanos: AtomicU64,
    leaving: AtomicBool,
    learner: u32,
}

impl LearnerStatus {
    pub fn new(learner: u32, limits: Limits) -> Self {
        let notes = Mutex::new(Notes { limits, ..Notes::default() });
        Self { notes, inference_nanos: AtomicU64::new(0), leaving: AtomicBool::new(false), learner }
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

    /// With the steps as they are now.
    pub(crate) async fn origin(&self) -> Origin {
        let known = |notes: &Notes| {
            let origin = notes.origin?;
            Some(Origin { env_steps: notes.progress.as_ref().map_or(origin.env_steps, |it| it.env_steps), ..origin })
        };
        loop {
            if let Some(origin) = known(&self.notes()) {
                return origin;
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    /// The settings, with the defaults that the job's run began with.
    pub(crate) fn settle(&self, settings: Settings) -> Settings {
        let version = self.notes().origin.map_or(settings.defaults_version, |origin| origin.defaults_version);
        settings.with_defaults_of(version)
    }

    /// Returns once each actor has told what it had to tell when training ended.
    pub(crate) async fn await_last_news(&self) {
        let is_pending = |notes: &Notes| notes.digest.have_told_all.len() < notes.actors;
        while is_pending(&self.notes()) {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    }

    /// Has the rank stop as soon as it safely can.
    pub(crate) fn leave(&self) {
        self.leaving.store(true, Ordering::Relaxed);
    }

    pub(crate) fn supersede(&self, cause: String) {
        self.notes().superseded = Some(cause);
    }

    /// Fails once the rank should stop.
    pub(crate) fn check_standing(&self) -> Result<(), LearnerError> {
        match self.notes().superseded.clone() {
            Some(cause) => Err(LearnerError::Superseded(cause)),
            None if self.leaving.load(Ordering::Relaxed) => Err(LearnerError::Interrupted),
            None => Ok(()),
        }
    }

    pub(crate) fn set_busy(&self, busy: bool) {
        self.notes().busy_since = busy.then(Instant::now);
    }

    pub(crate) fn busy_seconds(&self) -> f64 {
        self.notes().busy_since.map_or(0., |since| since.elapsed().as_secs_f64())
    }

    /// `learner` is the one to restart if the wait never ends.
    pub(crate) fn wait_for(&self, stage: Stage, what: String, learner: Option<u32>) {
        let mut notes = self.notes();
        if notes.waiting.as_ref().is_none_or(|hold| hold.what != what) {
            tracing::info!("waiting for {what}");
        }
        notes.waiting = Some(WaitReason { stage, what, learners: learner.into_iter().collect(), actors: Vec::new() });
    }

    pub(crate) fn wait_for_storage(&self, what: &str) {
        let cause = self.notes().saving.as_ref().and_then(|saving| saving.error.clone());
        self.wait_for(Stage::Storage, cause.map_or(what.into(), |cause| format!("{what} ({cause})")), None);
    }

    pub(crate) fn stop_waiting(&self) {
        self.notes().waiting = None;
    }

    /// Training has broken off.
    pub(crate) fn pause(&self) {
        self.notes().progress.iter_mut().for_each(|progress| progress.steps_per_second = 0.);
    }

    pub(crate) fn finish(&self, progress: Progress) {
        let mut notes = self.notes();
        (notes.progress, notes.waiting, notes.finished) = (Some(progress), None, true);
    }

    pub(crate) fn add_inference(&self, time: Duration) {
        self.inference_nanos.fetch_add(time.as_nanos() as u64, Ordering::Relaxed);
    }

    /// The time spent on inference since the last call.
    pub(crate) fn take_inference(&self) -> Duration {
        Duration::from_nanos(self.inference_nanos.swap(0, Ordering::Relaxed))
    }

    pub(crate) fn note_change(&self, change: Change) {
        self.notes().saving.get_or_insert_default().last_change = Some(change);
    }

    pub(crate) fn note_score(&self, score: Option<Score>) {
        let scores = &mut self.notes().scores;
        if let Some(score) = score.filter(|score| score.mean_return.is_finite() && !scores.contains(score)) {
            scores.drain(..scores.len().saturating_sub(3));
            scores.push(score);
        }
    }

    /// The rank hands them over together with its whole state, which becomes the best checkpoint if they win.
    pub(crate) async fn weights_to_evaluate(&self) -> Option<Published> {
        self.notes().wants_weights = true;
        let is_pending = |notes: &Notes| notes.wants_weights && !notes.finished;
        while is_pending(&self.notes()) {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        self.notes().weights.clone()
    }

    /// Returns once the newest weights are evaluated, or no actor is there to do it.
    pub(crate) async fn await_evaluation(&self) {
        self.wait_for(Stage::Actors, "the final evaluation".into(), None);
        let pending = |notes: &Notes| {
            let progress = notes.full_progress().unwrap_or_default();
            notes.has_first_actor && progress.evaluation.is_none_or(|score| score.updates < progress.updates)
        };
        while pending(&self.notes()) {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    /// What the next update waits for. `laggard` is a rank that keeps the others waiting, if learner 0 knows of one.
    fn hold(&self, notes: &Notes, laggard: Option<WaitReason>) -> WaitReason {
        let is_long = |since: Option<Instant>| since.is_some_and(|since| since.elapsed() > NOTICEABLE);
        let here = |stage, what: &str| WaitReason {
            stage,
            what: format!("{what} learner {}", self.learner),
            learners: vec![self.learner],
            actors: Vec::new(),
        };
        match (laggard, notes.waiting.clone()) {
            (Some(laggard), _) => laggard,
            _ if is_long(notes.busy_since) => here(Stage::Training, "the computation of the first rank of"),
            _ if is_long(notes.served_at) => here(Stage::Inference, "inference on"),
            (_, Some(hold)) if hold.stage == Stage::Actors && !notes.debtors.is_empty() => {
                let named: Vec<_> = notes.debtors.iter().take(10).map(u32::to_string).collect();
                let more = if notes.debtors.len() > named.len() { " and others" } else { "" };
                let what = format!("unrolls from actor {}{more}", named.join(", "));
                WaitReason { what, actors: notes.debtors.clone(), ..hold }
            }
            (_, Some(hold)) => hold,
            (_, None) => here(Stage::AllReduce, "an all-reduce on"),
        }
    }

    pub(crate) fn report(&self, laggard: Option<WaitReason>) -> Report {
        let notes = self.notes();
        let starting = (notes.progress.is_none()).then(|| "starting".into());
        Report {
            progress: notes.full_progress().map(Into::into),
            waiting: notes
                .waiting
                .as_ref()
                .map(|hold| format!("waiting for {}", hold.what))
                .or(starting)
                .unwrap_or_default(),
            hold: (!notes.finished).then(|| self.hold(&notes, laggard).into()),
            saving: notes.saving.clone().map(Into::into),
            actors: notes.actors as u32,
            actor_health: notes.actor_health.clone().filter(|_| !notes.finished),
            actor_steps: notes.digest.steps,
            parameters: notes.parameters.unwrap_or_default(),
            metrics: notes.figures(),
            limits_revision: notes.limits.revision,
        }
    }

    pub fn glance(&self) -> StatusSnapshot {
        let notes = self.notes();
        let (saving, metrics) = (notes.saving.clone(), notes.metrics.clone());
        StatusSnapshot { progress: notes.full_progress(), actors: notes.actors, saving, metrics }
    }

    /// Adds the last known figures to an outcome.
    pub fn annotate(&self, outcome: Outcome) -> Outcome {
        let notes = self.notes();
        let (progress, parameters, saving) = (notes.full_progress(), notes.parameters, notes.saving.clone());
        Outcome { progress, parameters, saving, metrics: notes.figures(), ..outcome }
    }
}
