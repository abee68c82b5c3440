//! Reports what a stalled job is waiting for, and restarts the workers that are to blame.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use rljob_crds::{RLJobSpec, status::Phase};
use rljob_supervision::{poll_result::PollResult, stall};

use super::{
    conditions,
    context::{Context, after},
    failure::Failure,
    membership, retries,
};
use crate::{cause::Cause, names::Role, observe::Worker};

pub fn check(context: &mut Context, spec: &RLJobSpec) -> Result<(), Failure> {
    let running_since = |worker: &Worker| worker.running_since().filter(|_| !worker.deleting);
    let starts: Vec<_> = membership::members(context).into_iter().filter_map(running_since).collect();
    let status = &context.decision.status;
    let all_run = starts.len() == membership::size(context) as usize;
    // Until all learners run, the job may be waiting in a scheduler's queue for a long time.
    if status.phase == Phase::Pending && !all_run {
        return Ok(());
    }
    let Some(since) = starts.into_iter().chain(status.quiet_since.as_ref().map(|time| time.0)).max() else {
        return Ok(());
    };
    let deadline = i64::from(spec.progress_deadline_seconds());
    let is_due = !context.requeue_if_before(after(since, deadline));
    let since_update = context.now.duration_since(since).as_secs_f64();

    let poll_result = context.observed.poll_result.as_ref();
    if let Some(poll_result) = poll_result {
        replace_idle_actors(context, spec, poll_result, since_update)?;
        for learner in context.current(Role::Learner).filter(|learner| !learner.deleting) {
            if let Some(message) =
                stall::detect_learner(poll_result, (learner.id.index, learner.id.attempt), deadline as f64)
            {
                retries::count(context, learner, &Cause::new("Stalled", message), spec.backoff_limit())?;
            }
        }
    }
    let Some(stall) = poll_result.and_then(|poll_result| stall::detect(poll_result, since_update, deadline as f64))
    else {
        if is_due && !all_run {
            let message = format!("no update for {deadline} s (progressDeadlineSeconds): waiting for a learner's pod");
            conditions::set_stalled(context, Some(Cause::new("Starting", message)));
        }
        return Ok(());
    };
    let cause = Cause::new(&stall.reason, &stall.message);
    conditions::set_stalled(context, Some(cause.clone()));
    for worker in context.current(Role::Learner).chain(context.current(Role::Actor)) {
        let is_stuck = running_since(worker).is_some_and(|since| match worker.id.role {
            Role::Learner => stall.learners.contains(&worker.id.index),
            Role::Actor => stall.blames_actor(worker.id.index) && !context.requeue_if_before(after(since, deadline)),
        });
        if is_stuck {
            retries::count(context, worker, &cause, spec.backoff_limit())?;
            context.decision.status.quiet_since = Some(Time(context.now));
        }
    }
    Ok(())
}

fn replace_idle_actors(
    context: &mut Context,
    spec: &RLJobSpec,
    poll_result: &PollResult,
    since_update: f64,
) -> Result<(), Failure> {
    let (deadline, start_timeout) = (spec.progress_deadline_seconds().into(), spec.start_timeout_seconds());
    for actor in context.current(Role::Actor).filter(|actor| !actor.deleting) {
        let running = actor.running_since().map_or(0., |since| context.now.duration_since(since).as_secs_f64());
        if let Some(message) =
            stall::detect_actor(poll_result, actor.id.index, running, since_update, deadline, start_timeout)
        {
            retries::count(context, actor, &Cause::new("Stalled", message), spec.backoff_limit())?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use rljob_config::wait::{Stage, WaitReason};
    use rljob_supervision::poll_result::ActorHealth;
    use serde_json::json;

    use crate::testing::{Fixture, filling, progress, running, waiting};

    fn waiting_for(stage: Stage, learners: &[u32], actors: &[u32]) -> Fixture {
        let mut fixture = Fixture::training();
        let what = "rank 1".into();
        fixture.poll_result().wait_reason =
            Some(WaitReason { stage, what, learners: learners.into(), actors: actors.into() });
        fixture.now = fixture.plan().requeue_at.unwrap();
        fixture
    }

    #[test]
    fn the_learner_that_is_waited_for_is_named_and_restarted_until_updates_resume() {
        let mut fixture = waiting_for(Stage::Training, &[1], &[]);
        let decision = fixture.plan();
        assert_eq!((decision.condition("Stalled"), decision.deleted()), (("True", "Training"), vec!["learner-1-0"]));
        assert!(decision.message("Stalled").ends_with("600 s (progressDeadlineSeconds): waiting for rank 1"));
        // The deletion is repeated, since the first request may have been lost.
        let again = fixture.plan();
        assert_eq!((again.deleted(), again.status.learners.failures), (vec!["learner-1-0"], 1));
        fixture.remove("learner-1-0");
        assert_eq!(fixture.plan().created(), ["learner-1-1"]);
        fixture.set("learner-1-1", running());
        fixture.poll_result().progress = Some(progress(11));
        assert_eq!(fixture.plan().condition("Stalled").0, "False");
    }

    #[test]
    fn only_an_actor_that_has_had_its_time_is_restarted() {
        let mut fixture = waiting_for(Stage::Actors, &[], &[]);
        fixture.set("actor-1-0", running());
        assert_eq!(fixture.plan().deleted(), ["actor-0-0"]);
    }

    #[test]
    fn an_actor_that_has_dropped_out_is_named_and_replaced_while_updates_go_on() {
        let mut fixture = waiting_for(Stage::AllReduce, &[], &[]);
        fixture.poll_result().progress = Some(progress(11));
        let health = ActorHealth { connected: [0].into(), disconnected: [(1, 61.)].into(), ..ActorHealth::default() };
        fixture.poll_result().actor_health = Some(health);
        let decision = fixture.plan();
        assert_eq!((decision.deleted(), decision.warnings()), (vec!["actor-1-0"], vec!["ActorFailed"]));
        assert_eq!(
            decision.status.actors.last_failure.unwrap(),
            "job-actor-1-0: actor 1 has been disconnected for 60 s"
        );
    }

    #[test]
    fn a_wait_for_storage_restarts_nothing_and_is_reported_once() {
        let mut fixture = waiting_for(Stage::Storage, &[], &[]);
        let decision = fixture.plan();
        assert!(decision.condition("Stalled") == ("True", "Storage") && decision.delete.is_empty());
        fixture.wait(6000);
        let later = fixture.plan();
        assert!(later.is_idle() && later.status == decision.status, "{later:?}");
    }

    #[test]
    fn a_pod_that_cannot_start_stalls_a_job_only_once_it_has_trained() {
        let (mut queued, mut trained) = (Fixture::new(json!({})), Fixture::training());
        for fixture in [&mut queued, &mut trained] {
            fixture.set("learner-1-0", waiting("ErrImagePull", "not found"));
            fixture.plan();
            fixture.wait(600);
        }
        assert!(queued.plan().status.conditions.iter().all(|condition| condition.type_ != "Stalled"));
        assert_eq!(trained.plan().condition("Stalled"), ("True", "Starting"));
    }

    #[test]
    fn a_job_that_only_fills_replay_stalls_only_once_its_steps_stop_rising() {
        let mut fixture = Fixture::filling();
        fixture.poll_result().wait_reason =
            Some(WaitReason { stage: Stage::Actors, what: "a batch".into(), learners: vec![], actors: vec![1] });
        for steps in [200, 300, 400] {
            fixture.wait(600);
            fixture.poll_result().progress = Some(filling(steps));
            let decision = fixture.plan();
            let is_stalled = decision.status.conditions.iter().any(|it| it.type_ == "Stalled" && it.status == "True");
            assert!(!is_stalled && decision.delete.is_empty(), "{decision:?}");
            assert_eq!(decision.status.progress, Some(filling(steps)));
        }
        fixture.wait(600);
        assert_eq!(fixture.plan().condition("Stalled"), ("True", "Actors"));
    }
}
