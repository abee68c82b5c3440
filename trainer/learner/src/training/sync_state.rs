//! State synchronization, which gives every rank of a new generation the same state.
//!
//! The state is the newest [`RecoveryState`] that has every reported update. If no rank has one, rank 0 provides the
//! [initial state](super::initial_state).

use std::iter;

use bytes::Bytes;
use rljob_agent::{Agent, AgentError, Backend};
use rljob_checkpoint::{Checkpoint, Files};
use rljob_config::{Settings, wait::Stage, worker::Device};
use rljob_core::space::{ACTION_MASK, Leaf, Space, Spaces};
use rljob_membership::replication::{Offer, Source};
use rljob_proto::v1::Origin;
use rljob_torch::Collective;

use super::{
    batch_source::BatchSource,
    initial_state::{InitialStateLoader, StoredState},
    memory_trial::MemoryTrial,
    progress::ProgressTracker,
    state::{RecoveryState, TrainingClock, TrainingState},
    sync_step::{SYNC_INTERVAL, all_ready},
};
use crate::{checkpointer::Checkpointer, config::with_task_defaults, context::RankContext, error::LearnerError};

/// A model with fewer parameters trains on one thread, because a second thread would cost more time than it saves.
const MIN_PARAMETERS_FOR_THREADS: usize = 200_000;
/// So does a model whose parameters times its batch's steps are fewer: each operation ends before a thread has woken.
const MIN_WORK_FOR_THREADS: usize = 1 << 28;
/// The kernels divide a batch into at most four parts.
const MAX_KERNEL_HELPERS: usize = 3;

/// One rank's part in the state synchronization of one generation.
pub struct StateSync<'a> {
    pub context: &'a mut RankContext,
    pub ranks: &'a mut dyn Collective,
    pub checkpointer: Option<&'a Checkpointer>,
    pub memory_trial: &'a mut MemoryTrial,
    pub recovery: &'a mut Option<RecoveryState>,
}

impl StateSync<'_> {
    /// Returns the state to train, once an actor has connected to every learner. All ranks must call it together.
    pub fn sync_state(mut self, source: &mut dyn BatchSource) -> Result<TrainingState, LearnerError> {
        let origin = self.choose_source()?;
        let live_spaces = origin.rank().map(|root| self.broadcast_spaces(root)).transpose()?;
        let stored = if !matches!(origin, Source::Current(_)) && self.context.is_rank_zero() {
            self.initial_state_loader().find()?
        } else {
            StoredState::Nothing
        };
        self.wait_for_all_ranks()?;
        self.agree_on_origin(&stored)?;

        let mut state = match live_spaces {
            // Copy a live state before waiting for actors. They may take long to connect, and the only rank that has
            // the state could be lost meanwhile.
            Some(spaces) => {
                let state = self.load_newest_state(spaces, origin, stored)?;
                *self.recovery = Some(state.copy_for_recovery()?);
                self.context.status.mark_adopted(state.tracker.fencing_epoch, self.context.view());
                let (actual, expected) = (self.await_actor_spaces(source)?, &state.spaces);
                if actual != *expected {
                    let message =
                        format!("the actors have {actual}, but the job has trained on {expected}, or other bounds");
                    return Err(AgentError::Model(message).into());
                }
                state
            }
            // Without a live state, the model cannot be built until an actor has reported the spaces.
            None => {
                let spaces = self.await_actor_spaces(source)?;
                self.load_newest_state(spaces, origin, stored)?
            }
        };
        state.tracker.agent_names = self.context.status.agent_names();
        Ok(state)
    }

    fn choose_source(&mut self) -> Result<Source, LearnerError> {
        // A rank without a state sends the view 0.
        let state_view = self.recovery.as_ref().and(self.context.status.claim()).map_or(0, |claim| claim.view);
        let state_views = self.ranks.all_gather(state_view.into())?;
        let updates = self.ranks.all_gather(self.recovery.as_ref().map_or(0, RecoveryState::updates))?;
        let view = self.context.view();
        let learners =
            view.members().flat_map(|learner| iter::repeat_n(learner, self.context.learner.plan.ranks.len()));
        let offer = |((learner, state_view), updates)| {
            (state_view > 0).then(|| Offer::new(view, learner, state_view as u32, updates))
        };
        Ok(Source::choose(&learners.zip(state_views).zip(updates).map(offer).collect::<Vec<_>>()))
    }

    /// Returns the spaces of the recovery state of the rank `root`.
    fn broadcast_spaces(&mut self, root: usize) -> Result<Spaces, LearnerError> {
        let local_spaces = self.recovery.as_ref().map(RecoveryState::spaces);
        let json = self.ranks.broadcast_bytes(serde_json::json!(local_spaces).to_string().as_bytes(), root)?;
        serde_json::from_slice(&json).map_err(|error| LearnerError::system("read a peer's spaces", error))
    }

    fn initial_state_loader(&mut self) -> InitialStateLoader<'_> {
        InitialStateLoader { context: self.context, ranks: self.ranks, checkpointer: self.checkpointer }
    }

    /// Waits until rank 0 has finished using the storage. Rank 0 reports that it is not ready until then.
    fn wait_for_all_ranks(&mut self) -> Result<(), LearnerError> {
        while !all_ready(self.context, self.ranks, true)? {
            self.context.status.set_waiting(Stage::AllReduce, "the first learner to read the job's storage", None);
        }
        Ok(())
    }

    /// Agrees on the defaults version and the step count of the state that the ranks start from. Publishes both, since
    /// actors wait for them, and applies that version's defaults to the settings.
    fn agree_on_origin(&mut self, stored: &StoredState) -> Result<(), LearnerError> {
        let RankContext { learner, status, .. } = &mut *self.context;
        let local_version = learner.settings.defaults_version;
        let (version, env_steps) = match stored {
            StoredState::JobCheckpoint(found) => {
                (found.checkpoint.state.settings.defaults_version, found.checkpoint.state.counters.env_steps)
            }
            StoredState::InitialWeights(found) => (found.checkpoint.state.settings.defaults_version, 0),
            StoredState::Nothing | StoredState::Outdated(_) => {
                (local_version, self.recovery.as_ref().map_or(0, RecoveryState::env_steps))
            }
        };
        // A rank that has not seen a state yet sends the newest version, so the minimum is the state's version.
        let versions = self.ranks.all_gather(version.into())?;
        let defaults_version = versions.into_iter().min().map_or(local_version, |version| version as u32);
        let env_steps = self.ranks.all_gather(env_steps)?.into_iter().max().unwrap_or_default();
        status.set_origin(Origin { defaults_version, env_steps });

        let settings = status.with_run_defaults(learner.settings.clone());
        let differences = learner.settings.differences(&settings);
        let fields = differences.into_iter().map(|difference| difference.field).collect::<Vec<_>>().join(", ");
        if !fields.is_empty() {
            status.warn("defaults", &format!("these keep the defaults of the release that began this run: {fields}"));
        }
        learner.settings = settings;
        Ok(())
    }

    /// Waits until an actor has connected to every learner, and returns the spaces that this learner's actors have.
    fn await_actor_spaces(&mut self, source: &mut dyn BatchSource) -> Result<Spaces, LearnerError> {
        let status = &self.context.status;
        let mut spaces = None;
        loop {
            if spaces.is_none() {
                spaces = source.spaces(SYNC_INTERVAL)?;
            }
            let all_have_spaces = all_ready(self.context, self.ranks, spaces.is_some())?;
            match spaces {
                Some(spaces) if all_have_spaces => return Ok(spaces),
                Some(_) => status.set_waiting(Stage::AllReduce, "an actor to reach every learner", None),
                None => status.set_waiting(Stage::Actors, "an actor to connect", None),
            }
        }
    }

    /// Broadcasts the newest state from the rank that has it, and loads it into a new agent.
    fn load_newest_state(
        &mut self,
        spaces: Spaces,
        source: Source,
        mut stored: StoredState,
    ) -> Result<TrainingState, LearnerError> {
        tch::set_num_threads(1);
        self.context.learner.settings = with_task_defaults(self.context.settings(), &spaces)?;
        let settings = self.memory_trial.fit_settings(self.context, &spaces, self.ranks)?;

        if let Some(root) = source.rank() {
            let own = self.recovery.as_ref().filter(|_| self.ranks.rank() == root);
            let own = own.map(|recovery| recovery.to_host(&settings, &spaces, &self.context.status)).transpose()?;
            let checkpoint = broadcast_checkpoint(own, root, self.ranks)?;
            if let Source::Current(_) = source {
                return self.restore(checkpoint, &settings, spaces, Some(root));
            }
            stored = stored.or_outdated(checkpoint);
        }
        let initial = self
            .context
            .is_rank_zero()
            .then(|| self.initial_state_loader().load(&settings, &spaces, stored))
            .transpose()?;
        self.wait_for_all_ranks()?;
        let checkpoint = broadcast_checkpoint(initial, 0, self.ranks)?;
        self.restore(checkpoint, &settings, spaces, None)
    }

    /// Builds the training state from `checkpoint`, which came from `live_rank` if that is set.
    ///
    /// The agent is always a new one, because an abandoned NCCL all-reduce may still write to the old agent's gradient.
    fn restore(
        &self,
        checkpoint: Checkpoint,
        settings: &Settings,
        spaces: Spaces,
        live_rank: Option<usize>,
    ) -> Result<TrainingState, LearnerError> {
        let RankContext { learner, status, .. } = &*self.context;
        let mut agent = Agent::uninitialized(settings, &spaces, Backend::new(self.context.device()))?;
        agent.load_state_dict(&checkpoint.state_dict)?;
        agent.state_warnings().iter().for_each(|warning| status.warn(&warning.field, &warning.message));
        let threads = training_threads(self.context, &agent);
        tch::set_num_threads(threads as i32);
        rljob_agent::set_helpers(if threads == 1 { kernel_helpers(self.context) } else { 0 })
            .map_err(|error| LearnerError::system("run a thread", error))?;
        if self.context.plan.device == Device::Cpu && settings.world_model().is_some() {
            rljob_torch::reuse_all_memory();
        }

        let counters = checkpoint.state.counters;
        tracing::info!(
            parameters = agent.parameter_count(),
            threads,
            updates = counters.updates,
            "training on {spaces}"
        );
        if let Some(source) = live_rank {
            tracing::info!(updates = counters.updates, source, "adopted the state of a live rank");
        }
        status.set_parameter_count(agent.parameter_count() as u64);
        status.restore_actor_stats(&counters);
        if let Some(change) = counters.changes.last() {
            status.record_settings_change(change.clone());
        }

        let view = &learner.plan.view;
        let clock = TrainingClock::starting_from(counters.seconds);
        let synchronous = settings.collection().batches_ahead == 0;
        let mut tracker = ProgressTracker::new(synchronous, view.size() as usize, view.restarts, counters);
        tracker.info_keys = settings.environment.info_keys().into();
        if settings.training.normalize_observations == Some(true) && !has_box_observation(&spaces) {
            status.warn("training.normalizeObservations", "it has no effect, since no part of an observation is a Box");
        }
        let task = settings.task.unwrap_or_default();
        Ok(TrainingState { agent, tracker, spaces, task, clock, is_from_live_rank: live_rank.is_some() })
    }
}

/// Returns the checkpoint of the rank `root` on every rank. Only that rank passes a `checkpoint`.
///
/// Even newly initialized weights are broadcast. A seed fixes them only up to rounding, which differs between
/// processors.
fn broadcast_checkpoint(
    checkpoint: Option<Checkpoint>,
    root: usize,
    ranks: &mut dyn Collective,
) -> Result<Checkpoint, LearnerError> {
    if ranks.size() == 1 {
        return Ok(checkpoint.expect("the only rank is the root"));
    }
    let Files(mut files) = checkpoint.map_or(Files(Default::default()), |checkpoint| checkpoint.encode());
    for file in &mut files {
        *file = Bytes::from(ranks.broadcast_bytes(file, root)?);
    }
    Files(files).decode().map_err(|error| LearnerError::system("read a peer's state", error))
}

fn training_threads(context: &RankContext, agent: &Agent) -> usize {
    // This count respects the cgroup's CPU quota. One core is left for serving actors.
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let (parameters, steps) = (agent.parameter_count(), context.settings().training.batch_size as usize);
    let is_large = parameters >= MIN_PARAMETERS_FOR_THREADS && parameters * steps >= MIN_WORK_FOR_THREADS;
    let parallel = context.plan.device == Device::Cpu && is_large;
    if parallel { ((cores - 1) / context.learner.plan.ranks_on_host as usize).max(1) } else { 1 }
}

/// Returns the number of threads that help the kernels of a model that is too small for libtorch's threads.
fn kernel_helpers(context: &RankContext) -> usize {
    let cores =
        std::thread::available_parallelism().map_or(1, usize::from) / context.learner.plan.ranks_on_host as usize;
    if context.plan.device == Device::Cpu { cores.saturating_sub(1).min(MAX_KERNEL_HELPERS) } else { 0 }
}

/// Returns true if any part of an observation, other than the action mask, is a Box.
fn has_box_observation(spaces: &Spaces) -> bool {
    let is_box = |leaf: &Leaf<'_>| matches!(leaf.space, Space::Box { .. }) && !leaf.path.starts_with(ACTION_MASK);
    spaces.observation.leaves().iter().any(is_box)
}
