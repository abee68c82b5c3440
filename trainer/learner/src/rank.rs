//! A rank's top-level loop, which trains in one generation of the job's collective after another.
//!
//! ```text
//! join a generation ─► connect the collective ─► synchronize the state ─► train ─► finish
//!         ▲                                                                 │
//!         └──────────── a peer is lost: keep the recovery state ────────────┘
//! ```
//!
//! This loop is how a job heals. When a learner is lost or returns, the runner sends a new view, which ends the current
//! generation and makes the ranks' collective operations fail. Each rank still holds a [`RecoveryState`]: a copy of its
//! state after the last confirmed update. The ranks of the new view then take new shares of the batch, load the newest of
//! those copies, and continue. If no rank has a copy, they load the newest checkpoint.

use std::{
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use rljob_agent::AgentError;
use rljob_config::{outcome::Outcome, wait::Stage, worker::Device};
use rljob_membership::replication::UpdateStage;
use rljob_torch::{
    check_gpu,
    device::{StreamPurpose, set_thread_stream},
};

use crate::{
    checkpointer::{Checkpointer, SAVE_ON_EXIT_TIMEOUT},
    config::LearnerConfig,
    context::RankContext,
    error::LearnerError,
    rendezvous::{Connector, TimedCollective},
    replay::RankReplay,
    status::LearnerStatus,
    training::{BatchSource, BestStateSelector, MemoryTrial, RecoveryState, StateSync, TrainingLoop},
};

/// A rank that has no state gives up after this many generations in a row have failed before training began.
const MAX_FAILED_STARTS: u32 = 5;
/// The delay before a rank joins again grows by this much with each failed start after the first.
const REJOIN_DELAY_STEP: Duration = Duration::from_millis(250);

/// The parts of a rank that outlive a generation.
pub struct Rank {
    context: RankContext,
    connector: Connector,
    /// Only a learner's first rank has a checkpointer, and only if the job reads or writes checkpoints.
    checkpointer: Option<Arc<Checkpointer>>,
    memory_trial: MemoryTrial,
    best_state: BestStateSelector,
    /// The state after the last update that all ranks confirmed.
    recovery: Option<RecoveryState>,
    /// It is created with the first state, if the agent has replay.
    replay: Option<RankReplay>,
    failed_starts: FailedStarts,
}

impl Rank {
    /// Starts the rank's heartbeats. Call it inside the Tokio runtime.
    pub fn new(
        learner: &LearnerConfig,
        local_rank: usize,
        status: Arc<LearnerStatus>,
        checkpointer: Option<Arc<Checkpointer>>,
    ) -> Result<Self, LearnerError> {
        let (plan, planned_learners) = (learner.plan.ranks[local_rank].clone(), learner.plan.view.replicas.max(1));
        let context = RankContext { learner: learner.clone(), local_rank, plan, status, planned_learners };
        Ok(Self {
            connector: Connector::start(&context)?,
            context,
            checkpointer,
            memory_trial: MemoryTrial::default(),
            best_state: BestStateSelector::default(),
            recovery: None,
            replay: None,
            failed_starts: FailedStarts::default(),
        })
    }

    /// Trains until the job reaches a stop condition, or until an error occurs that a new generation cannot fix.
    pub fn run(mut self, mut source: impl BatchSource) -> Result<Outcome, LearnerError> {
        set_thread_stream(self.context.device(), StreamPurpose::Training).map_err(AgentError::from)?;
        loop {
            let error = match self.run_generation(&mut source) {
                Ok(outcome) => return Ok(outcome),
                Err(error) => error,
            };
            self.connector.leave();
            self.context.status.mark_paused();
            // A failed GPU first shows up as a failed collective, which a new generation would not fix.
            if let Device::Cuda(index) = self.context.plan.device {
                check_gpu(index)?;
            }
            // Steps that a departing learner has handed over are no longer in storage.
            self.replay.iter_mut().for_each(|replay| _ = replay.try_save());
            if self.needs_more_learners(&error) {
                self.await_more_learners(&error);
            }
            // A shutdown or a replacement of this learner is the real cause of any error that followed it.
            let error = self.context.status.ensure_active().err().unwrap_or(error);
            if !self.should_rejoin(&error) {
                self.save_before_exit(&error);
                return Err(error);
            }
            tracing::warn!(rank = self.context.plan.rank, "re-forming: {error}");
            // The next generation's buffers have other sizes, so what was freed would add up.
            rljob_torch::release_free_memory();
            thread::sleep(self.failed_starts.rejoin_delay());
        }
    }

    fn run_generation(&mut self, source: &mut dyn BatchSource) -> Result<Outcome, LearnerError> {
        let membership = Arc::new(self.connector.join(&self.context)?);
        self.failed_starts.begin(membership.view.number);
        self.context.enter(&membership.view);
        source.begin_generation(&self.context.learner, membership.generation.into(), membership.clone())?;
        let mut ranks = self.connector.connect(&self.context, &membership, self.recovery.is_some())?;
        // After a failure, leave before `ranks` is dropped. Dropping it aborts the collective, which can be slow, and
        // the other ranks should not wait for that.
        self.sync_and_train(source, &mut ranks).inspect_err(|_| self.connector.leave())
    }

    fn sync_and_train(
        &mut self,
        source: &mut dyn BatchSource,
        ranks: &mut TimedCollective,
    ) -> Result<Outcome, LearnerError> {
        let state_sync = StateSync {
            context: &mut self.context,
            ranks,
            checkpointer: self.checkpointer.as_deref(),
            memory_trial: &mut self.memory_trial,
            recovery: &mut self.recovery,
        };
        let mut state = state_sync.sync_state(source)?;
        self.failed_starts.reset();
        if !state.is_from_live_rank {
            self.best_state = BestStateSelector::default();
        }
        RankReplay::begin_generation(&mut self.replay, &self.context, &mut state, ranks)?;

        let training_loop = TrainingLoop {
            context: &self.context,
            ranks,
            batch_source: source,
            checkpointer: self.checkpointer.as_deref().filter(|_| self.context.is_rank_zero()),
            best_state: &mut self.best_state,
            recovery: &mut self.recovery,
            replay: self.replay.as_mut(),
            state,
            stage: UpdateStage::default(),
            illustrations: Default::default(),
        };
        training_loop.run()
    }

    /// Returns whether `error` is due to a share of the batch that has grown too large.
    fn needs_more_learners(&self, error: &LearnerError) -> bool {
        error.is_out_of_memory() && self.context.has_enlarged_share() && self.recovery.is_some()
    }

    /// Blocks until a view has more learners than the last one, or this learner has to stop.
    fn await_more_learners(&self, cause: &LearnerError) {
        let (status, size) = (&self.context.status, self.context.view().size());
        status.set_busy(false);
        let what = format!("more learners than {size}, since its share of the batch does not fit: {cause}");
        status.set_waiting(Stage::Training, what, None);
        while status.ensure_active().is_ok() && status.participant().view().size() <= size {
            thread::sleep(REJOIN_DELAY_STEP);
        }
    }

    /// A rank that has a state never gives up on its peers, because it may hold the only copy.
    fn should_rejoin(&self, error: &LearnerError) -> bool {
        let may_retry = self.recovery.is_some() || self.failed_starts.count < MAX_FAILED_STARTS;
        let has_lost_peer = matches!(error, LearnerError::PeerLost(_) | LearnerError::LockstepActorLost(_));
        (has_lost_peer && may_retry) || self.needs_more_learners(error)
    }

    fn save_before_exit(&mut self, error: &LearnerError) {
        if !error.leaves_state_valid() {
            return;
        }
        let deadline = Instant::now() + SAVE_ON_EXIT_TIMEOUT;
        if let Some((checkpointer, recovery)) = self.checkpointer.as_ref().zip(self.recovery.take()) {
            checkpointer.save_before_exit(recovery.into_checkpoint(&self.context.status));
        }
        self.replay.iter_mut().for_each(|replay| replay.save_before_exit(deadline));
    }
}

/// Counts the consecutive generations that have not reached training. The count restarts with each view.
#[derive(Default)]
struct FailedStarts {
    /// The number of the last generation's view.
    view: u32,
    count: u32,
}

impl FailedStarts {
    /// Counts a new generation as failed until [`reset`](Self::reset) is called.
    fn begin(&mut self, view: u32) {
        self.count = if view == self.view { self.count + 1 } else { 1 };
        self.view = view;
    }

    fn reset(&mut self) {
        self.count = 0;
    }

    fn rejoin_delay(&self) -> Duration {
        REJOIN_DELAY_STEP * self.count.saturating_sub(1).min(MAX_FAILED_STARTS)
    }
}
