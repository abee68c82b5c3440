//! Decides what a job needs next. It is a pure function of the job, what was observed, and the time.

mod autoscaling;
mod cleanup;
mod completion;
mod conditions;
mod decision;
mod failure;
mod lifetime;
mod own_trainer;
mod pin;
mod progress;
mod retries;
mod stall;
mod starts;
mod storage;
mod storage_pod;
mod suspension;
mod workers;

use std::net::SocketAddr;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use rljob_crds::status::{Phase, WorkersStatus};
use rljob_supervision::poller::{Poll, Target};

use self::failure::Failure;
pub use self::{
    decision::{Decision, Event, NewPod, PodRef},
    progress::ENVIRONMENT_RESTARTED,
};
use crate::{
    cause::Cause,
    job::Job,
    names::{self, LEARNER_PORT, Role, WorkerId},
    observe::{Observed, State, Worker},
    render::Blueprint,
};

pub fn plan(job: &Job, observed: &Observed, now: Timestamp) -> Decision {
    let decision = Decision { status: job.status.clone(), ..Decision::default() };
    if job.deleting {
        return decision;
    }
    // Kubernetes stores whole seconds, and a status must equal itself when it is read back.
    let now = Timestamp::from_second(now.as_second()).unwrap_or(now);
    let mut pass = Pass { job, observed, now, decision };
    pass.decision.status.observed_generation = Some(job.generation);
    for role in [Role::Learner, Role::Actor] {
        pass.pool_mut(role).selector = names::selector(&job.name, role);
    }
    if !job.status.phase.is_finished()
        && let Err(failure) = pass.advance()
    {
        failure::fail(&mut pass, failure);
    }
    if pass.decision.status.phase.is_finished() {
        cleanup::release(&mut pass);
        storage_pod::rest(&mut pass);
        lifetime::expire(&mut pass);
    }
    pass.decision
}

/// The inputs of one call of `plan`, and the decision so far. Each policy adds to the decision.
struct Pass<'a> {
    job: &'a Job,
    observed: &'a Observed,
    now: Timestamp,
    decision: Decision,
}

impl<'a> Pass<'a> {
    /// Applies each policy to a job that has not finished.
    fn advance(&mut self) -> Result<(), Failure> {
        let Some(mut blueprint) = pin::blueprint(self)? else { return Ok(()) };
        let actors = autoscaling::target(self, &blueprint);
        self.count_workers(blueprint.learners(), actors);
        let is_over = if blueprint.spec.has_own_trainer() {
            own_trainer::complete(self, &blueprint)
        } else {
            progress::record(self);
            storage_pod::count(self);
            storage::record(self, &blueprint);
            self.decision.poll = self.poll(&blueprint);
            completion::check(self, &blueprint)
        };
        if is_over || failure::check(self)? {
            conditions::describe_ending(self);
            return Ok(());
        }
        if suspension::hold(self, &blueprint) {
            if self.has_live_learner() {
                storage_pod::tend(self, &blueprint)?;
            }
            storage_pod::rest(self);
            return Ok(());
        }
        lifetime::check_deadline(self, blueprint.spec)?;
        if !blueprint.spec.has_own_trainer() {
            stall::check(self, blueprint.spec)?;
        }
        if storage_pod::decide(self, &mut blueprint) {
            storage_pod::tend(self, &blueprint)?;
            self.start_workers(&blueprint)?;
        }
        conditions::describe(self, blueprint.spec);
        Ok(())
    }

    fn pool(&self, role: Role) -> &WorkersStatus {
        if role == Role::Learner { &self.decision.status.learners } else { &self.decision.status.actors }
    }

    fn pool_mut(&mut self, role: Role) -> &mut WorkersStatus {
        if role == Role::Learner { &mut self.decision.status.learners } else { &mut self.decision.status.actors }
    }

    /// Returns whether `worker` is the latest attempt of a worker that the job should have.
    fn is_current(&self, worker: &Worker) -> bool {
        let (WorkerId { index, attempt, .. }, pool) = (worker.id, self.pool(worker.id.role));
        index < pool.desired && attempt.saturating_add(1) == started(&pool.starts, index)
    }

    /// Returns the workers of `role` for which [`Self::is_current`] holds.
    fn current(&self, role: Role) -> impl Iterator<Item = &'a Worker> + use<'a> {
        self.observed.of(role).filter(|worker| self.is_current(worker)).collect::<Vec<_>>().into_iter()
    }

    /// Returns the learners to poll, if any is serving.
    fn poll(&self, blueprint: &Blueprint) -> Option<Poll> {
        let serving = self.current(Role::Learner).filter_map(|learner| {
            let (WorkerId { index, attempt, .. }, State::Running { serving_at, .. }) = (learner.id, &learner.state)
            else {
                return None;
            };
            Some(Target { index, attempt, address: SocketAddr::new((*serving_at)?, LEARNER_PORT), has_served: true })
        });
        Some(Poll { learners: serving.collect(), limits: blueprint.limits() }).filter(|poll| !poll.learners.is_empty())
    }

    /// Returns whether any learner may still write a checkpoint.
    fn has_live_learner(&mut self) -> bool {
        self.observed.of(Role::Learner).any(|learner| workers::is_saving(self, learner))
    }

    fn has_own_trainer(&self) -> bool {
        self.job.spec.as_ref().is_ok_and(|spec| spec.has_own_trainer())
    }

    fn finish(&mut self, phase: Phase, cause: Cause) {
        self.decision.status.phase = phase;
        self.decision.status.completion_time = Some(Time(self.now));
        conditions::conclude(self, cause);
    }

    fn inform(&mut self, cause: Cause) {
        self.decision.events.push(Event { warning: false, cause });
    }

    fn warn(&mut self, cause: Cause) {
        self.decision.events.push(Event { warning: true, cause });
    }

    /// Returns whether `time` is in the future. If it is, a reconcile is scheduled for that time.
    fn awaits(&mut self, time: Timestamp) -> bool {
        if self.now < time {
            self.decision.revisit = Some(self.decision.revisit.map_or(time, |other| other.min(time)));
        }
        self.now < time
    }
}

/// Returns how many pods the worker at `index` has had.
fn started(starts: &[u32], index: u32) -> u32 {
    starts.get(index as usize).copied().unwrap_or_default()
}

fn after(time: Timestamp, seconds: i64) -> Timestamp {
    Timestamp::from_second(time.as_second() + seconds).unwrap_or(Timestamp::MAX)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::testing::{Scene, running};

    #[test]
    fn a_new_job_gets_its_service_then_learners_then_actors() {
        let mut scene = Scene::new(json!({}));
        let decision = scene.plan();
        let service = &decision.service.as_ref().unwrap()["spec"];
        assert_eq!((&service["clusterIP"], &service["publishNotReadyAddresses"]), (&json!("None"), &json!(true)));
        assert_eq!(decision.created(), ["learner-0-0", "learner-1-0", "actor-0-0", "actor-1-0"]);
    }

    #[test]
    fn a_stale_cache_asks_for_the_same_names_again() {
        let mut scene = Scene::new(json!({}));
        scene.plan();
        scene.set("learner-1-0", running());
        scene.set("actor-0-0", json!({}));
        assert_eq!(scene.plan().created(), ["learner-0-0", "actor-1-0"]);
    }

    #[test]
    fn a_settled_job_needs_nothing() {
        let mut scene = Scene::training();
        let before = scene.job.status.clone();
        scene.wait(599);
        let decision = scene.plan();
        assert_eq!(decision.status, before);
        assert!(decision.is_idle(), "{decision:?}");
    }

    #[test]
    fn a_job_that_is_being_deleted_gets_no_new_pods() {
        let mut scene = Scene::training();
        scene.job.deleting = true;
        scene.observed.workers.clear();
        let before = scene.job.status.clone();
        let decision = scene.plan();
        assert!(decision.is_idle() && decision.status == before, "{decision:?}");
    }

    #[test]
    fn edited_limits_are_addressed_to_every_learner() {
        let mut scene = Scene::training();
        scene.edit(|spec| spec.stop.env_steps = Some(7));
        let poll = scene.plan().poll.unwrap();
        assert_eq!((poll.limits.revision, poll.limits.env_steps, poll.learners.len()), (2, Some(7), 2));
    }

    #[test]
    fn a_large_job_starts_in_bounded_passes() {
        let decision = Scene::new(json!({"actors": {"replicas": 10_000}})).plan();
        assert_eq!(decision.create.len(), super::starts::MAX_NEW_PODS);
    }
}
