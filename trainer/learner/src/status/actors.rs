//! The part of the status that concerns actors and inference.

use std::{
    sync::atomic::Ordering,
    time::{Duration, Instant},
};

use rljob_checkpoint::SavedCounters;
use rljob_proto::v1::{ActorHealth, ActorReport};

use super::{LearnerStatus, State};

impl LearnerStatus {
    pub(crate) fn connected_actors(&self) -> usize {
        self.lock().connected_actors
    }

    pub(crate) fn set_connected_actors(&self, count: usize, has_evaluator: bool) {
        let mut state = self.lock();
        state.connected_actors = count;
        state.has_evaluator = has_evaluator;
        if count > 0 && !std::mem::replace(&mut state.has_had_actor, true) {
            drop(state);
            self.announce_health();
        }
    }

    /// Records what the serving thread found in its periodic check of actors and inference.
    pub(crate) fn set_serving_health(
        &self,
        pending_actors: Vec<u32>,
        actor_health: Option<ActorHealth>,
        inference_is_responsive: bool,
    ) {
        let mut state = self.lock();
        state.pending_actors = pending_actors;
        state.actor_health = actor_health;
        if inference_is_responsive {
            state.inference_responded_at = Some(Instant::now());
        }
    }

    pub(crate) fn agent_names(&self) -> Vec<String> {
        self.lock().actor_stats.agent_names.clone()
    }

    pub(crate) fn set_agent_names(&self, names: Vec<String>) {
        self.lock().actor_stats.agent_names = names;
    }

    pub(crate) fn set_frames_per_step(&self, frames: u32) {
        self.lock().actor_stats.frames_per_step = frames;
    }

    pub(crate) fn record_actor_report(&self, report: ActorReport) {
        self.lock().actor_stats.record(report, Instant::now());
    }

    /// Waits until every connected actor has sent the report that follows the end of training.
    pub(crate) async fn await_final_actor_reports(&self) {
        let is_pending = |state: &State| state.actor_stats.finished_actors.len() < state.connected_actors;
        self.poll_while(Duration::from_millis(2), is_pending).await;
    }

    /// Restores the actors' statistics that were saved in `counters`.
    pub(crate) fn restore_actor_stats(&self, counters: &SavedCounters) {
        self.lock().actor_stats.restore(counters);
    }

    /// Returns `counters` with the actors' statistics that a checkpoint saves.
    pub(crate) fn add_actor_stats(&self, counters: SavedCounters) -> SavedCounters {
        self.lock().actor_stats.add_to_counters(counters)
    }

    pub(crate) fn max_inference_rows(&self) -> Option<usize> {
        self.lock().max_inference_rows
    }

    pub(crate) fn set_max_inference_rows(&self, rows: usize) {
        self.lock().max_inference_rows = Some(rows);
    }

    pub(crate) fn add_inference_time(&self, time: Duration) {
        self.inference_nanos.fetch_add(time.as_nanos() as u64, Ordering::Relaxed);
    }

    /// Returns the time spent on inference since the last call.
    pub(crate) fn take_inference_time(&self) -> Duration {
        Duration::from_nanos(self.inference_nanos.swap(0, Ordering::Relaxed))
    }
}
