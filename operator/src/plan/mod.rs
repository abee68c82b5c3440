//! Decides what a job needs next. It is a pure function of the job, what was observed, and the time.

mod autoscaling;
mod cleanup;
mod completion;
mod conditions;
mod context;
mod decision;
mod eviction;
mod failure;
mod gang;
mod kueue;
mod lifetime;
mod membership;
mod own_trainer;
mod pin;
mod progress;
mod queued;
mod retries;
mod stall;
mod starts;
mod storage;
mod storage_pod;
mod suspension;
mod workers;

use std::net::SocketAddr;

use jiff::Timestamp;
use rljob_supervision::poller::{Poll, Target};

use self::{context::Context, failure::Failure};
pub use self::{
    decision::{Decision, Event, NewPod, PodRef},
    progress::ENVIRONMENT_RESTARTED,
    starts::MAX_NEW_PODS,
};
use crate::{
    job::Job,
    names::{self, LEARNER_PORT, Role, WorkerId},
    observe::{Observed, State},
    render::PodBuilder,
};

pub fn plan(job: &Job, observed: &Observed, now: Timestamp) -> Decision {
    let decision = Decision { status: job.status.clone(), ..Decision::default() };
    if job.deleting {
        return decision;
    }
    // Kubernetes stores whole seconds, and a status must equal itself when it is read back.
    let now = Timestamp::from_second(now.as_second()).unwrap_or(now);
    let job = &job.with_defaults(observed.defaults.as_ref());
    let mut context = Context { job, observed, now, decision };
    context.decision.status.observed_generation = Some(job.generation);
    for role in [Role::Learner, Role::Actor] {
        context.workers_status_mut(role).selector = names::selector(&job.name, role);
    }
    if !job.status.phase.is_finished()
        && let Err(failure) = advance(&mut context)
    {
        failure::fail(&mut context, failure);
    }
    if context.decision.status.phase.is_finished() {
        cleanup::release(&mut context);
        storage_pod::release(&mut context);
        lifetime::expire(&mut context);
    }
    gang::release(&mut context);
    kueue::release(&mut context);
    context.decision
}

/// Applies each policy to a job that has not finished.
fn advance(context: &mut Context) -> Result<(), Failure> {
    let Some(mut builder) = pin::pod_builder(context)? else { return Ok(()) };
    let actors = autoscaling::target(context, &builder);
    let learners = membership::desired_learners(context, &builder);
    starts::count_workers(context, learners, actors);
    let is_over = if builder.spec.has_own_trainer() {
        own_trainer::complete(context, &builder)
    } else {
        progress::record(context);
        storage_pod::count(context);
        storage::record(context, &builder);
        context.decision.poll = poll(context, &builder);
        completion::check(context, &builder)
    };
    if is_over || failure::check(context)? {
        conditions::describe_ending(context);
        return Ok(());
    }
    if suspension::sync(context, &builder) || kueue::sync(context, &builder)? {
        if workers::has_live_learner(context) {
            storage_pod::sync(context, &builder)?;
        }
        storage_pod::release(context);
        return Ok(());
    }
    eviction::raise_memory_requests(context, &mut builder);
    membership::sync(context, &mut builder);
    if !gang::sync(context) {
        lifetime::check_deadline(context, builder.spec)?;
        if !builder.spec.has_own_trainer() {
            stall::check(context, builder.spec)?;
        }
    }
    if storage_pod::decide(context, &mut builder) {
        storage_pod::sync(context, &builder)?;
        starts::start_workers(context, &builder)?;
    }
    conditions::describe(context, builder.spec);
    Ok(())
}

/// Returns the learners to poll, if any is serving.
fn poll(context: &Context, builder: &PodBuilder) -> Option<Poll> {
    let serving = membership::newest_learners(context).into_iter().filter_map(|learner| {
        let (WorkerId { index, attempt, .. }, State::Running { serving_at, .. }) = (learner.id, &learner.state) else {
            return None;
        };
        Some(Target { index, attempt, address: SocketAddr::new((*serving_at)?, LEARNER_PORT), has_served: true })
    });
    let mut limits = builder.limits();
    if kueue::eviction(context).is_some() {
        // Learners accept only limits of a later revision than theirs.
        (limits.suspend, limits.revision) = (true, limits.revision + 1);
    }
    let view = context.decision.status.view.clone();
    Some(Poll { learners: serving.collect(), limits, view }).filter(|poll| !poll.learners.is_empty())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::testing::{Fixture, running};

    #[test]
    fn a_new_job_gets_its_service_then_learners_then_actors() {
        let mut fixture = Fixture::new(json!({}));
        let decision = fixture.plan();
        let service = &decision.service.as_ref().unwrap()["spec"];
        assert_eq!((&service["clusterIP"], &service["publishNotReadyAddresses"]), (&json!("None"), &json!(true)));
        assert_eq!(decision.created(), ["learner-0-0", "learner-1-0", "actor-0-0", "actor-1-0"]);
    }

    #[test]
    fn a_stale_cache_asks_for_the_same_names_again() {
        let mut fixture = Fixture::new(json!({}));
        fixture.plan();
        fixture.set("learner-1-0", running());
        fixture.set("actor-0-0", json!({}));
        assert_eq!(fixture.plan().created(), ["learner-0-0", "actor-1-0"]);
    }

    #[test]
    fn a_settled_job_needs_nothing() {
        let mut fixture = Fixture::training();
        let before = fixture.job.status.clone();
        fixture.wait(599);
        let decision = fixture.plan();
        assert_eq!(decision.status, before);
        assert!(decision.is_idle(), "{decision:?}");
    }

    #[test]
    fn a_job_that_is_being_deleted_gets_no_new_pods() {
        let mut fixture = Fixture::training();
        fixture.job.deleting = true;
        fixture.observed.workers.clear();
        let before = fixture.job.status.clone();
        let decision = fixture.plan();
        assert!(decision.is_idle() && decision.status == before, "{decision:?}");
    }

    #[test]
    fn edited_limits_are_addressed_to_every_learner() {
        let mut fixture = Fixture::training();
        fixture.edit(|spec| spec.stop.env_steps = Some(7));
        let poll = fixture.plan().poll.unwrap();
        assert_eq!((poll.limits.revision, poll.limits.env_steps, poll.learners.len()), (2, Some(7), 2));
    }

    #[test]
    fn a_large_job_starts_in_bounded_passes() {
        let decision = Fixture::new(json!({"actors": {"replicas": 10_000}})).plan();
        assert_eq!(decision.create.len(), super::MAX_NEW_PODS);
    }
}
