//! The part of the status that concerns the learner's place in the job: its view, its health and its leaving.

use std::time::{Duration, Instant};

use rljob_membership::{View, fencing::Claim, rendezvous::Participant};
use rljob_proto::v1::Health;
use tokio::sync::watch;

use super::{LearnerStatus, State};
use crate::error::LearnerError;

/// How long a new learner waits for an actor before it counts as ready. The whole group waits for a member without one,
/// and a cluster's DNS may give actors its old address for 30 seconds.
const ACTOR_TIMEOUT: Duration = Duration::from_secs(35);
/// How long the learners of a job that starts wait for those that are missing.
const START_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a learner that is asked to leave may go on handing over its replay. A spot node's notice can be 30 seconds.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(20);
/// How long such a learner waits for a next generation to go on in. Removing a learner begins one.
const REJOIN_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, Default)]
pub struct Shutdown {
    requested_at: Option<Instant>,
    /// Whether the rank has replay to hand over before it leaves.
    is_deferred: bool,
    /// When the rank's last generation ended, unless it is training.
    paused_at: Option<Instant>,
    /// Whether the rank must stop at once, even so.
    is_urgent: bool,
}

impl Shutdown {
    fn is_due(&self) -> bool {
        let is_stuck = || self.paused_at.is_some_and(|time| time.elapsed() > REJOIN_TIMEOUT);
        let is_late = |time: Instant| time.elapsed() > HANDOVER_TIMEOUT;
        self.requested_at.is_some_and(|time| self.is_urgent || !self.is_deferred || is_late(time) || is_stuck())
    }
}

/// Views and generations.
impl LearnerStatus {
    pub(crate) fn participant(&self) -> watch::Ref<'_, Participant> {
        self.participant.borrow()
    }

    pub(crate) fn subscribe(&self) -> watch::Receiver<Participant> {
        self.participant.subscribe()
    }

    pub(crate) fn change_participant(&self, change: impl FnOnce(&mut Participant)) {
        self.participant.send_if_modified(|participant| {
            let before = participant.clone();
            change(participant);
            *participant != before
        });
    }

    /// A learner that has finished keeps its view, so that the leader goes on to write the job's last records.
    pub(crate) fn learn_view(&self, view: &View) {
        if self.lock().finished {
            return;
        }
        self.change_participant(|participant| participant.learn(view));
        if self.participant().is_replaced() {
            self.mark_superseded(format!("attempt {} has been started", view.attempt(self.learner_index)));
        }
    }

    /// Records that the storage has refused this learner, because the job has gone on in `view`.
    pub fn mark_fenced(&self, view: u32) {
        self.change_participant(|participant| participant.hear_of(view));
    }

    /// Records that the rank has adopted a state of the fencing epoch `epoch` in `view`.
    pub(crate) fn mark_adopted(&self, epoch: u32, view: &View) {
        let mut state = self.lock();
        if let Some((old_epoch, old_view)) = state.adopted.replace((epoch, view.number)) {
            if !view.is_current(self.learner_index, old_view) {
                state.progress = None;
                state.actor_stats.forget_evaluation();
            }
            if old_epoch != epoch {
                state.evaluation_weights = None;
            }
        }
        state.enter_epoch(epoch);
        drop(state);
        self.announce_health();
    }

    /// Returns the claim under which this learner may write to storage, once it has a state.
    pub fn claim(&self) -> Option<Claim> {
        self.lock().adopted.map(|(epoch, view)| Claim { epoch, view, uid: self.uid.clone() })
    }

    /// Returns whether this learner is the one that writes the job's metrics.
    pub fn leads(&self) -> bool {
        let state_view = self.lock().state_view();
        let participant = self.participant();
        participant.leads() && participant.view().is_current(self.learner_index, state_view)
    }
}

impl State {
    fn state_view(&self) -> u32 {
        self.adopted.map_or(0, |(_, view)| view)
    }
}

/// Health.
impl LearnerStatus {
    pub(crate) fn health(&self) -> Health {
        let view = self.participant().view().number;
        let (state, age) = (self.lock(), self.started_at.elapsed());
        let has_started = state.started_ranks.len() + 1 >= self.ranks && (state.has_had_actor || age > ACTOR_TIMEOUT);
        let is_leaving = state.shutdown.is_due() || state.superseded.is_some();
        Health {
            view,
            is_ready: (has_started || state.adopted.is_some()) && !is_leaving,
            state_view: state.state_view(),
            // With fewer ranks, sums would round differently.
            has_waited: age > START_TIMEOUT && !self.is_deterministic,
        }
    }

    pub(super) fn announce_health(&self) {
        self.participant.send_modify(|_| {});
    }

    pub(crate) fn mark_rank_started(&self, local_rank: u32) {
        if (1..self.ranks as u32).contains(&local_rank) && self.lock().started_ranks.insert(local_rank) {
            self.announce_health();
        }
    }
}

/// Leaving.
impl LearnerStatus {
    /// Asks the rank to stop in good order, which includes handing over any replay.
    pub(crate) fn request_departure(&self) {
        self.lock().shutdown.requested_at.get_or_insert_with(Instant::now);
        self.announce_health();
    }

    /// Asks the rank to stop as soon as it safely can.
    pub(crate) fn request_shutdown(&self) {
        self.lock().shutdown.is_urgent = true;
        self.request_departure();
    }

    pub(crate) fn is_departing(&self) -> bool {
        self.lock().shutdown.requested_at.is_some()
    }

    /// Sets whether a departure waits for a handover.
    pub(crate) fn defer_departure(&self, is_deferred: bool) {
        let mut state = self.lock();
        (state.shutdown.is_deferred, state.shutdown.paused_at) = (is_deferred, None);
        drop(state);
        self.announce_health();
    }

    /// Records that training has been interrupted, which also sets the reported rate to zero.
    pub(crate) fn mark_paused(&self) {
        let mut state = self.lock();
        state.shutdown.paused_at.get_or_insert_with(Instant::now);
        state.progress.iter_mut().for_each(|progress| progress.steps_per_second = 0.);
    }

    /// Records that a later attempt has replaced this learner, which makes the rank stop.
    pub(crate) fn mark_superseded(&self, cause: String) {
        self.lock().superseded.get_or_insert(cause);
    }

    /// Fails if this learner has been replaced, or is due to stop.
    pub(crate) fn ensure_active(&self) -> Result<(), LearnerError> {
        let state = self.lock();
        match &state.superseded {
            Some(cause) => Err(LearnerError::Superseded(cause.clone())),
            None if state.shutdown.is_due() => Err(LearnerError::Interrupted),
            None => Ok(()),
        }
    }
}
