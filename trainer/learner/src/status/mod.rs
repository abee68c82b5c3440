//! The status that a learner's threads share with each other and report to the runner. No training data passes here.

mod actor_stats;
mod actors;
mod checkpoints;
mod evaluation;
mod membership;

use std::{
    collections::BTreeSet,
    sync::{Mutex, MutexGuard, PoisonError, atomic::AtomicU64},
    time::{Duration, Instant},
};

use rljob_config::{
    Settings,
    outcome::{CheckpointStatus, Outcome, Progress, Score},
    wait::{Stage, WaitReason},
    worker::Limits,
};
use rljob_core::picture::Picture;
use rljob_membership::rendezvous::Participant;
use rljob_proto::v1::{ActorHealth, Origin, Report};

use tokio::sync::watch;

use self::{actor_stats::ActorStats, membership::Shutdown};
use crate::{config::LearnerConfig, weights::PublishedWeights};

/// Longer waits are reported.
pub const LONG_WAIT: Duration = Duration::from_secs(3);

#[derive(Debug)]
pub struct LearnerStatus {
    state: Mutex<State>,
    inference_nanos: AtomicU64,
    /// It is marked as changed whenever the learner's health may have changed, too.
    participant: watch::Sender<Participant>,
    learner_index: u32,
    uid: String,
    ranks: usize,
    started_at: Instant,
    is_deterministic: bool,
}

/// A copy of a learner's progress and metrics at one moment.
pub struct StatusSnapshot {
    pub progress: Option<Progress>,
    pub actors: usize,
    pub checkpoint: Option<CheckpointStatus>,
    pub metrics: Vec<(String, f64)>,
}

#[derive(Debug, Default)]
struct State {
    limits: Limits,
    /// The defaults version and step count that the run starts from. It is set once the job's newest state has been
    /// found, which is before any actor joins.
    origin: Option<Origin>,
    /// The evidence that a later attempt has replaced this learner.
    superseded: Option<String>,
    /// Whether training is over, after which no stall is reported.
    finished: bool,
    shutdown: Shutdown,
    /// The fencing epoch and the view in which the rank last adopted a state.
    adopted: Option<(u32, u32)>,
    /// The learner's further ranks that have started.
    started_ranks: BTreeSet<u32>,
    has_had_actor: bool,

    progress: Option<Progress>,
    /// The metrics of the last update.
    metrics: Vec<(String, f64)>,
    /// The pictures that have not been stored yet, with the step count at which they were made.
    pictures: Option<(u64, Vec<Picture>)>,
    parameter_count: Option<u64>,
    /// What the learner is waiting for, if it is not training.
    waiting: Option<WaitReason>,
    /// When the rank began computing. It is `None` while the rank waits for other ranks.
    busy_since: Option<Instant>,

    connected_actors: usize,
    /// Whether actor 0 is connected. It is the only actor that evaluates.
    has_evaluator: bool,
    /// The actors from which this learner is waiting for unrolls.
    pending_actors: Vec<u32>,
    actor_health: Option<ActorHealth>,
    actor_stats: ActorStats,
    /// When inference was last seen to be responding.
    inference_responded_at: Option<Instant>,

    checkpoint: Option<CheckpointStatus>,
    /// The fencing epoch that `checkpoint` and the next two fields describe.
    checkpoint_epoch: u32,
    /// Whether this start of the learner has written a checkpoint.
    has_written_checkpoint: bool,
    resumed_steps: u64,
    /// The weights that rank 0 last provided for evaluation.
    evaluation_weights: Option<PublishedWeights>,
    /// Whether the evaluator is waiting for newer weights.
    evaluation_requested: bool,
    /// The latest evaluation scores that the checkpoint thread has not taken yet.
    pending_scores: Vec<Score>,

    /// The bandwidth that was measured when the collective connected.
    all_reduce_bytes_per_second: Option<u64>,
    /// The micro-batch size, if the memory trial had to reduce it.
    micro_batch_size: Option<u32>,
    /// The largest inference batch that fits beside an update, if one process does both on one GPU.
    max_inference_rows: Option<usize>,
}

impl State {
    fn named_metrics<T: FromIterator<(String, f64)>>(&self) -> T {
        self.metrics.iter().cloned().collect()
    }

    /// Returns the rank's progress, together with the actors' statistics and the results of the start-up checks.
    fn full_progress(&self) -> Option<Progress> {
        Some(Progress {
            all_reduce_bytes_per_second: self.all_reduce_bytes_per_second,
            micro_batch_size: self.micro_batch_size,
            ..self.actor_stats.add_to_progress(self.progress.clone()?, self.finished)
        })
    }

    /// Returns the origin, with the current step count once training has begun.
    fn current_origin(&self) -> Option<Origin> {
        let origin = self.origin?;
        let env_steps = self.progress.as_ref().map_or(origin.env_steps, |progress| progress.env_steps);
        Some(Origin { env_steps, ..origin })
    }

    /// Returns what the next update of the learner with index `learner` is waiting for.
    fn wait_reason(&self, learner: u32) -> WaitReason {
        let is_long_ago = |time: Option<Instant>| time.is_some_and(|time| time.elapsed() > LONG_WAIT);
        let on_this_learner = |stage, what: &str| WaitReason {
            stage,
            what: format!("{what} learner {learner}"),
            learners: vec![learner],
            actors: Vec::new(),
        };
        if is_long_ago(self.busy_since) {
            return on_this_learner(Stage::Training, "the computation of the first rank of");
        }
        if is_long_ago(self.inference_responded_at) {
            return on_this_learner(Stage::Inference, "inference on");
        }
        match self.waiting.clone() {
            Some(reason) if reason.stage == Stage::Actors && !self.pending_actors.is_empty() => {
                let named: Vec<_> = self.pending_actors.iter().take(10).map(u32::to_string).collect();
                let more = if self.pending_actors.len() > named.len() { " and others" } else { "" };
                let what = format!("unrolls from actor {}{more}", named.join(", "));
                WaitReason { what, actors: self.pending_actors.clone(), ..reason }
            }
            Some(reason) => reason,
            None => on_this_learner(Stage::AllReduce, "an all-reduce on"),
        }
    }
}

impl LearnerStatus {
    /// Returns the status of the process that runs the learner's `local_rank`.
    pub fn new(learner: &LearnerConfig, local_rank: usize) -> Self {
        Self {
            state: Mutex::new(State { limits: learner.plan.limits, ..State::default() }),
            inference_nanos: AtomicU64::new(0),
            participant: watch::Sender::new(learner.participant(local_rank)),
            learner_index: learner.index(),
            uid: learner.uid.clone(),
            ranks: learner.plan.ranks.len(),
            started_at: Instant::now(),
            is_deterministic: learner.settings.training.lockstep_actors.is_some(),
        }
    }

    /// Ignores poisoning, because the last progress is still reported after a panic.
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn poll_while(&self, interval: Duration, condition: impl Fn(&State) -> bool) {
        while condition(&self.lock()) {
            tokio::time::sleep(interval).await;
        }
    }
}

/// Reports.
impl LearnerStatus {
    /// Returns the response to the runner's poll. `straggler` describes a rank that keeps the others waiting, if
    /// this learner leads and knows of one.
    pub(crate) fn report(&self, straggler: Option<WaitReason>) -> Report {
        let state = self.lock();
        let waiting = match &state.waiting {
            Some(reason) => format!("waiting for {}", reason.what),
            None if state.progress.is_none() => "starting".into(),
            None => String::new(),
        };
        Report {
            progress: state.full_progress().map(Into::into),
            waiting,
            wait_reason: (!state.finished)
                .then(|| straggler.unwrap_or_else(|| state.wait_reason(self.learner_index)).into()),
            checkpoint: state.checkpoint.clone().map(Into::into),
            actors: state.connected_actors as u32,
            actor_health: state.actor_health.clone().filter(|_| !state.finished),
            actor_steps: state.actor_stats.steps,
            parameters: state.parameter_count.unwrap_or_default(),
            metrics: state.named_metrics(),
            limits_revision: state.limits.revision,
        }
    }

    pub fn snapshot(&self) -> StatusSnapshot {
        let state = self.lock();
        StatusSnapshot {
            progress: state.full_progress(),
            actors: state.connected_actors,
            checkpoint: state.checkpoint.clone(),
            metrics: state.metrics.clone(),
        }
    }

    /// Adds the last known progress, metrics and checkpoint status to `outcome`.
    pub fn annotate(&self, outcome: Outcome) -> Outcome {
        let state = self.lock();
        Outcome {
            progress: state.full_progress(),
            parameters: state.parameter_count,
            checkpoint: state.checkpoint.clone(),
            metrics: state.named_metrics(),
            ..outcome
        }
    }
}

/// Starting and stopping.
impl LearnerStatus {
    pub(crate) fn set_origin(&self, origin: Origin) {
        self.lock().origin = Some(origin);
    }

    /// Waits until the origin is known, and returns it with the current step count.
    pub(crate) async fn await_origin(&self) -> Origin {
        loop {
            if let Some(origin) = self.lock().current_origin() {
                return origin;
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    /// Returns `settings` with the defaults of the release that began the run.
    pub(crate) fn with_run_defaults(&self, settings: Settings) -> Settings {
        let version = self.lock().origin.map_or(settings.defaults_version, |origin| origin.defaults_version);
        settings.with_defaults_of(version)
    }

    pub(crate) fn limits(&self) -> Limits {
        self.lock().limits
    }

    /// Replaces the stop conditions, unless the current ones have the same or a later revision.
    pub(crate) fn update_limits(&self, limits: Limits) {
        let mut state = self.lock();
        if limits.revision > state.limits.revision {
            state.limits = limits;
        }
    }

    /// Records that training is over, with its final progress.
    pub(crate) fn mark_finished(&self, progress: Progress) {
        let mut state = self.lock();
        state.progress = Some(progress);
        state.waiting = None;
        state.finished = true;
    }
}

/// Training.
impl LearnerStatus {
    pub(crate) fn set_progress(&self, progress: Progress) {
        self.lock().progress = Some(progress);
    }

    pub(crate) fn set_metrics(&self, metrics: Vec<(String, f64)>) {
        self.lock().metrics = metrics;
    }

    pub(crate) fn set_pictures(&self, env_steps: u64, pictures: Vec<Picture>) {
        self.lock().pictures = Some((env_steps, pictures));
    }

    pub fn take_pictures(&self) -> Option<(u64, Vec<Picture>)> {
        self.lock().pictures.take()
    }

    pub(crate) fn set_parameter_count(&self, count: u64) {
        self.lock().parameter_count = Some(count);
    }

    pub(crate) fn set_all_reduce_bandwidth(&self, bytes_per_second: Option<u64>) {
        self.lock().all_reduce_bytes_per_second = bytes_per_second;
    }

    pub(crate) fn set_micro_batch_size(&self, steps: Option<u32>) {
        self.lock().micro_batch_size = steps;
    }

    /// Adds a warning to the job's progress. Only the first message on each subject is kept.
    pub fn warn(&self, subject: &str, message: &str) {
        self.lock().actor_stats.warn(subject.into(), message.into());
    }

    /// Records whether the rank is computing, as opposed to waiting for other ranks.
    pub(crate) fn set_busy(&self, busy: bool) {
        self.lock().busy_since = busy.then(Instant::now);
    }

    pub(crate) fn busy_seconds(&self) -> f64 {
        self.lock().busy_since.map_or(0., |since| since.elapsed().as_secs_f64())
    }

    /// Records what the rank is waiting for. The runner restarts the learner `suspect` if the wait never ends.
    pub(crate) fn set_waiting(&self, stage: Stage, what: impl Into<String>, suspect: Option<u32>) {
        let what = what.into();
        let mut state = self.lock();
        if state.waiting.as_ref().is_none_or(|reason| reason.what != what) {
            tracing::info!("waiting for {what}");
        }
        state.waiting = Some(WaitReason { stage, what, learners: suspect.into_iter().collect(), actors: Vec::new() });
    }

    /// Records that the rank is waiting for the storage, and names the storage's last error if there is one.
    pub(crate) fn set_waiting_for_storage(&self, what: &str) {
        let what = self.storage_error().map_or(what.into(), |cause| format!("{what} ({cause})"));
        self.set_waiting(Stage::Storage, what, None);
    }

    pub(crate) fn clear_waiting(&self) {
        self.lock().waiting = None;
    }
}
