//! A rank's shard of replay. It outlives the generations of the collective, so a rank that survives a lost learner keeps
//! it. A rank that starts afresh reads its shard back from the job's storage. When ranks come and go, steps move between
//! their shards.

mod faults;
mod memory;
mod rebalance;
mod storage_thread;

use std::{
    thread,
    time::{Duration, Instant},
};

use flume::{Receiver, RecvTimeoutError};
use rljob_agent::Update;
use rljob_checkpoint::{DivisionId, LoadedSegments, ShardOwner};
use rljob_config::settings::Replay;
use rljob_core::{
    seed::{Key, Purpose},
    space::Space,
    unrolls::Unrolls,
};
use rljob_replay::{Allocation, Draw, ReplayLayout, ReplayShard, ShardSummary, importance_weights, stored_column};
use rljob_torch::Collective;

use self::storage_thread::StorageThread;
pub use self::{faults::StorageFaults, memory::check_replay_memory};
use crate::{
    context::RankContext,
    error::LearnerError,
    training::{SYNC_INTERVAL, TrainingState, all_ready},
};

pub struct RankReplay {
    pub settings: Replay,
    shard: ReplayShard,
    /// The job's fencing epoch when the shard was made.
    epoch: u32,
    bytes_per_step: u64,
    /// Whether steps may have to move between the shards of this generation.
    is_uneven: bool,
    /// The space of observations, until the memory has been checked against real ones.
    unchecked_space: Option<Space>,
    /// It is `None` if the job has no storage.
    storage: Option<StorageThread>,
    /// The segments from storage, until all have arrived. Nothing is saved before then, since it would drop the rest.
    loading: Option<Receiver<Result<LoadedSegments, LearnerError>>>,
    /// Whether the shard has changed since a save was last queued.
    is_changed: bool,
    save_interval: Duration,
    next_save_at: Instant,
}

impl RankReplay {
    /// Gives the rank a shard for the new generation, if its agent has replay. All ranks must call it together.
    pub fn begin_generation(
        replay: &mut Option<Self>,
        context: &RankContext,
        state: &mut TrainingState,
        ranks: &mut dyn Collective,
    ) -> Result<(), LearnerError> {
        if context.settings().replay.is_none() {
            return Ok(());
        }
        // The ranks that begin an epoch read all that storage has, which includes the shards of an earlier one.
        let is_undivided = |storage: &StorageThread| storage.division().is_none();
        replay.take_if(|it| it.epoch != state.tracker.fencing_epoch || it.storage.as_ref().is_some_and(is_undivided));
        let own_division = replay.as_ref().and_then(|replay| replay.storage.as_ref()?.division());
        let division = ranks.all_gather(own_division.unwrap_or(0))?.into_iter().max().filter(|&id| id > 0);
        if replay.is_none() {
            *replay = Self::new(context, state, division)?;
        }
        let Some(replay) = replay else { return Ok(()) };
        // One failure is often followed by another, so a job that has healed saves at once.
        replay.next_save_at = Instant::now();
        // A job that heals trains on at once, while the new ranks read their shards.
        replay.is_uneven = state.is_from_live_rank && (division.is_some() || replay.storage.is_none());
        if replay.is_uneven { Ok(()) } else { replay.await_all_shards(context, state, ranks) }
    }

    /// Returns `None` for an on-policy agent. Fails if the capacity cannot fit in memory.
    fn new(
        context: &RankContext,
        state: &TrainingState,
        division: Option<DivisionId>,
    ) -> Result<Option<Self>, LearnerError> {
        let (settings, TrainingState { agent, tracker, spaces, .. }) = (context.settings(), state);
        let (Some(replay), Some(kind), Some(counters)) = (settings.replay, agent.replay_items(), tracker.replay) else {
            return Ok(None);
        };
        let bytes_per_step = memory::check(context, &spaces.observation, agent.schema(), None)?;
        if context.status.limits().env_steps.is_some_and(|limit| limit <= replay.min_size) {
            context
                .status
                .warn("replay.minSize", "it is not below stop.envSteps, so the job may stop before it trains");
        }
        let (rank, ranks) = (context.plan.rank, context.learner.plan.world_size);
        let layout = ReplayLayout::new(settings, spaces, agent.schema(), kind);
        // The name of the stored column describes the extras and the state of an agent in Python.
        let stored = stored_column(agent.schema()).map_or("", |column| &column.name);
        let first_rank_of = |learner: u32| learner * context.learner.plan.ranks.len() as u32;
        let owner = ShardOwner {
            rank: first_rank_of(context.learner.index()) + context.local_rank as u32,
            ranks: context
                .view()
                .members()
                .flat_map(|learner| first_rank_of(learner)..first_rank_of(learner + 1))
                .collect(),
            division,
            epoch: tracker.fencing_epoch,
            attempt: context.learner.attempt,
            first_epoch: counters.first_epoch,
            identity: settings.replay_identity() + stored,
        };
        let (storage, loading) = StorageThread::start(context, owner, layout.clone())?.unzip();
        let capacity = ((replay.capacity + u64::from(rank)) / u64::from(ranks)).min(memory::max_steps(
            context,
            replay.capacity,
            0,
            bytes_per_step,
        ));
        Ok(Some(Self {
            settings: replay,
            shard: ReplayShard::new(layout, capacity, replay.priority_exponent),
            epoch: tracker.fencing_epoch,
            bytes_per_step,
            is_uneven: false,
            unchecked_space: Some(spaces.observation.clone()),
            storage,
            loading,
            is_changed: false,
            save_interval: Duration::from_secs_f64(settings.storage.checkpoint_seconds),
            next_save_at: Instant::now(),
        }))
    }

    /// Waits until all ranks have read their shards, and has the limiter wait for any steps that they lack.
    fn await_all_shards(
        &mut self,
        context: &RankContext,
        state: &mut TrainingState,
        ranks: &mut dyn Collective,
    ) -> Result<(), LearnerError> {
        let start = Instant::now();
        while !all_ready(context, ranks, self.loading.is_none())? {
            let deadline = Instant::now() + SYNC_INTERVAL;
            while self.loading.is_some() && Instant::now() < deadline {
                self.load_next(deadline)?;
            }
            if start.elapsed() > SYNC_INTERVAL {
                context.status.set_waiting_for_storage("replay to be read");
            }
        }
        let size: u64 = ranks.all_gather(self.shard.summary().steps)?.iter().sum();
        let tracker = &mut state.tracker;
        tracker
            .replay
            .iter_mut()
            .for_each(|replay| replay.limiter.wait_for(self.settings.min_size.saturating_sub(size)));
        // Without an update there is no second checkpoint, so replay can be ahead of the counters.
        tracker.raise_env_steps(size);
        if size > 0 {
            tracing::info!(steps = size, "resuming with replay");
        } else if tracker.counters().env_steps > 0 {
            let message = "none was saved for this environment and training.unrollLength, so it is filled again";
            context.status.warn("replay", message);
        }
        self.next_save_at = Instant::now() + self.save_interval;
        Ok(())
    }

    /// Stores the next segments from storage, if they arrive by `deadline`.
    fn load_next(&mut self, deadline: Instant) -> Result<(), LearnerError> {
        match self.loading.as_ref().map(|loading| loading.recv_deadline(deadline)) {
            Some(Ok(segments)) => {
                segments?.into_iter().for_each(|(segment, priorities)| self.shard.restore(segment, &priorities));
                self.is_changed = true;
            }
            Some(Err(RecvTimeoutError::Disconnected)) => self.loading = None,
            Some(Err(RecvTimeoutError::Timeout)) | None => {}
        }
        Ok(())
    }

    /// Does what is due before a `sync_step`, and returns the summary for it. The shard must not change between that and
    /// a [`draw`](Self::draw).
    pub fn prepare_step(&mut self) -> Result<ShardSummary, LearnerError> {
        let now = Instant::now();
        self.load_next(now)?;
        if now >= self.next_save_at && self.try_save() {
            self.next_save_at = now + self.save_interval;
        }
        Ok(self.shard.summary())
    }

    pub fn storage_faults(&self) -> StorageFaults {
        self.storage.as_ref().map(StorageThread::faults).unwrap_or_default()
    }

    /// Queues a save of any changes, unless the storage thread is busy. Returns whether nothing is left to queue.
    pub fn try_save(&mut self) -> bool {
        let Some(storage) = self.storage.as_ref().filter(|_| self.is_changed) else { return true };
        if self.loading.is_none() && storage.is_idle() {
            storage.save(self.shard.saved_segments());
            self.is_changed = false;
        }
        !self.is_changed
    }

    /// Works towards having the whole shard in storage. Returns true once it is there, or the storage has failed for good.
    pub fn poll_save(&mut self) -> Result<bool, LearnerError> {
        self.load_next(Instant::now())?;
        Ok(self.try_save() && self.storage.as_ref().is_none_or(StorageThread::is_idle))
    }

    /// Saves the shard, and waits for that until `deadline`.
    pub fn save_before_exit(&mut self, deadline: Instant) {
        while matches!(self.poll_save(), Ok(false)) && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(5));
        }
    }

    /// `errors` has the agent's estimates of the steps' TD errors, and `shards` the summaries of all ranks.
    pub fn insert(
        &mut self,
        context: &RankContext,
        unrolls: &Unrolls,
        errors: &[f32],
        shards: &[ShardSummary],
    ) -> Result<(), LearnerError> {
        if let Some(space) = self.unchecked_space.take_if(|_| unrolls.count() > 0) {
            self.bytes_per_step = memory::check(context, &space, &unrolls.schema, Some(unrolls))?;
        }
        self.shard.insert(unrolls, errors, shards.iter().map(|shard| shard.max_priority).fold(0., f64::max));
        self.is_changed = true;
        Ok(())
    }

    /// Returns this rank's part of the batch that follows `updates` updates, and the index of its first item in that
    /// batch. All ranks must call it together.
    pub fn draw(
        &self,
        context: &RankContext,
        shards: &[ShardSummary],
        updates: u64,
        ranks: &mut dyn Collective,
    ) -> Result<(Draw, usize), LearnerError> {
        let settings = context.settings();
        let key = Key::new(settings.training.seed, Purpose::Replay).child(updates);
        let allocation = Allocation::new(shards, ranks.rank(), settings.batch_items(), key);
        let mut draw = self.shard.draw(&allocation.positions);
        if self.settings.priority_exponent > 0. {
            let lowest = draw.priorities.iter().copied().fold(f64::INFINITY, f64::min);
            let lowest = ranks.all_gather(lowest.to_bits())?.into_iter().map(f64::from_bits).fold(lowest, f64::min);
            let weights: Vec<_> =
                importance_weights(&draw.priorities, lowest, self.settings.importance_exponent).collect();
            draw.set_weights(weights);
        }
        Ok((draw, allocation.first_item))
    }

    /// The batch of a skipped update is not drawn again, since one of its items may be the cause.
    pub fn update_priorities(&mut self, draw: &Draw, update: &Update) {
        if update.skipped.is_some() {
            self.shard.suppress(draw);
            self.is_changed = true;
        } else if self.settings.priority_exponent > 0. {
            self.shard.update_priorities(draw, &update.errors);
            self.is_changed = true;
        }
    }
}
