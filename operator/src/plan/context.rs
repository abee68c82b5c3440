//! The state that the policies share while one job is planned.

use jiff::Timestamp;
use rljob_crds::status::WorkersStatus;

use super::decision::{Decision, Event};
use crate::{
    cause::Cause,
    job::Job,
    names::{Role, WorkerId},
    observe::{Observed, Worker},
};

/// The inputs of one call of `plan`, and the decision so far. Each policy adds to the decision.
pub struct Context<'a> {
    pub job: &'a Job,
    pub observed: &'a Observed,
    pub now: Timestamp,
    pub decision: Decision,
}

impl<'a> Context<'a> {
    pub fn workers_status(&self, role: Role) -> &WorkersStatus {
        if role == Role::Learner { &self.decision.status.learners } else { &self.decision.status.actors }
    }

    pub fn workers_status_mut(&mut self, role: Role) -> &mut WorkersStatus {
        if role == Role::Learner { &mut self.decision.status.learners } else { &mut self.decision.status.actors }
    }

    /// Returns whether `worker` is the latest attempt of a worker that the job should have.
    pub fn is_current(&self, worker: &Worker) -> bool {
        let WorkerId { role, index, attempt } = worker.id;
        let status = self.workers_status(role);
        index < status.desired && attempt.saturating_add(1) == started(&status.starts, index)
    }

    /// Returns the workers of `role` for which [`Self::is_current`] holds.
    pub fn current(&self, role: Role) -> impl Iterator<Item = &'a Worker> + use<'a> {
        self.observed.with_role(role).filter(|worker| self.is_current(worker)).collect::<Vec<_>>().into_iter()
    }

    pub fn has_own_trainer(&self) -> bool {
        self.job.spec.as_ref().is_ok_and(|spec| spec.has_own_trainer())
    }

    /// Adds an Event of type `Normal`.
    pub fn inform(&mut self, cause: Cause) {
        self.decision.events.push(Event { warning: false, cause });
    }

    /// Adds an Event of type `Warning`.
    pub fn warn(&mut self, cause: Cause) {
        self.decision.events.push(Event { warning: true, cause });
    }

    /// Returns whether `time` is in the future. If it is, a reconcile is scheduled for that time.
    pub fn requeue_if_before(&mut self, time: Timestamp) -> bool {
        if self.now < time {
            self.decision.requeue_at = Some(self.decision.requeue_at.map_or(time, |other| other.min(time)));
        }
        self.now < time
    }
}

/// Returns how many pods the worker at `index` has had.
pub fn started(starts: &[u32], index: u32) -> u32 {
    starts.get(index as usize).copied().unwrap_or_default()
}

pub fn after(time: Timestamp, seconds: i64) -> Timestamp {
    Timestamp::from_second(time.as_second() + seconds).unwrap_or(Timestamp::MAX)
}
