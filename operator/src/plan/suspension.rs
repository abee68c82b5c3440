//! Suspends a job by letting its learners write a checkpoint and then freeing its pods, and resumes it later.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use rljob_config::{outcome::Outcome, wait::Stage};
use rljob_crds::status::{Phase, SUSPENDED};
use rljob_membership::View;

use super::{
    conditions,
    context::{Context, after},
    membership,
};
use crate::{
    cause::Cause,
    observe::{State, Worker},
    render::PodBuilder,
};

/// How long learners have to stop after a suspension, unless they report that they are waiting for storage. After that
/// they get SIGTERM, on which they also write a checkpoint.
const STOP_TIMEOUT_SECONDS: i64 = 60;

/// Suspends or resumes the job. Returns whether the job is suspended or being suspended.
pub fn sync(context: &mut Context, builder: &PodBuilder) -> bool {
    if builder.spec.suspend != Some(true) {
        resume(context);
        return false;
    }
    if has_pods(context) {
        free_pods(
            context,
            builder,
            SUSPENDED,
            &Cause::new("Suspending", "waiting for a checkpoint, and for the pods to go"),
        );
        return true;
    }
    record_stop(context);
    let status = &context.decision.status;
    let lost = status.storage.as_ref().and_then(|storage| storage.lost.as_ref());
    let latest = status.checkpoint.as_ref().and_then(|checkpoint| checkpoint.latest.as_ref());
    let message = match latest.filter(|_| latest != lost) {
        Some(latest) => format!("it will resume from {latest}"),
        None if builder.spec.has_own_trainer() => "its pods will start again".into(),
        None if status.progress.is_some() => "it has no checkpoint, so it will start again from nothing".into(),
        None => "it has not trained yet".into(),
    };
    conditions::suspend(context, Cause::new("Suspended", message));
    true
}

/// Returns whether any worker's pod may still hold resources. A pod on a dead node never finishes terminating, so it
/// counts only until its grace period ends.
pub fn has_pods(context: &mut Context) -> bool {
    context.observed.workers.iter().any(|worker| is_present(context, worker))
}

pub fn is_present(context: &mut Context, worker: &Worker) -> bool {
    worker.deletion_deadline.is_none_or(|time| context.requeue_if_before(time))
}

/// Deletes the workers' pods once the learners have written a checkpoint. The condition `kind` is `Unknown` meanwhile.
/// Returns whether its reason is new.
pub fn free_pods(context: &mut Context, builder: &PodBuilder, kind: &str, cause: &Cause) -> bool {
    let is_new = conditions::set(context, kind, None, cause);
    if builder.spec.has_own_trainer() || !(builder.has_storage() && is_saving(context, kind)) {
        let live = context.observed.workers.iter().filter(|worker| !worker.deleting);
        context.decision.delete.extend(live.map(|worker| worker.as_ref().into()));
    }
    is_new
}

/// Records that all pods have been freed, so that the learners' next starts do not count as restarts.
pub fn record_stop(context: &mut Context) {
    context.decision.status.view.iter_mut().for_each(View::clear);
}

fn is_saving(context: &mut Context, kind: &str) -> bool {
    let learners: Vec<_> = membership::members(context).into_iter().filter(|learner| !learner.deleting).collect();
    let running = learners.iter().filter(|learner| matches!(learner.state, State::Running { .. })).count();
    let done = learners
        .iter()
        .filter_map(|learner| learner.exit())
        .filter(|exit| exit.outcome.reason == Outcome::SUSPENDED)
        .count();
    let status = &context.decision.status;
    let can_save =
        status.phase == Phase::Running && running > 0 && running + done == membership::size(context) as usize;
    let since = conditions::find(context, kind).map_or(context.now, |condition| condition.last_transition_time.0);
    let wait_reason = context.observed.poll_result.as_ref().and_then(|poll_result| poll_result.wait_reason.as_ref());
    can_save
        && (context.requeue_if_before(after(since, STOP_TIMEOUT_SECONDS))
            || wait_reason.is_some_and(|wait_reason| wait_reason.stage == Stage::Storage))
}

fn resume(context: &mut Context) {
    if conditions::find(context, SUSPENDED).is_none_or(|condition| condition.status == "False") {
        return;
    }
    let cause = Cause::new("Resumed", "suspend is no longer set");
    let status = &mut context.decision.status;
    status.start_time = Some(Time(context.now));
    status.quiet_since = Some(Time(context.now));
    if status.phase == Phase::Suspended {
        status.phase = Phase::Pending;
    }
    conditions::set(context, SUSPENDED, Some(false), &cause);
    context.inform(cause);
}

#[cfg(test)]
mod tests {
    use rljob_config::{outcome::CheckpointStatus, wait::WaitReason};
    use serde_json::json;

    use super::*;
    use crate::{
        observe::Volume,
        testing::{Fixture, config, exited},
    };

    const PODS: [&str; 4] = ["learner-0-0", "learner-1-0", "actor-0-0", "actor-1-0"];

    fn suspending(storage: serde_json::Value) -> Fixture {
        let mut fixture = Fixture::new(json!({"storage": storage, "activeDeadlineSeconds": 1000}));
        fixture.observed.volume = Some(Volume::Shared);
        let mut fixture = fixture.trained();
        fixture.edit(|spec| spec.suspend = Some(true));
        fixture
    }

    #[test]
    fn pods_go_after_the_checkpoint_and_come_back_with_no_failure_counted() {
        let mut fixture = suspending(json!({"claimName": "runs"}));
        let decision = fixture.plan();
        assert!(decision.delete.is_empty() && decision.poll.unwrap().limits.suspend);
        let checkpoint =
            Some(CheckpointStatus { latest: Some("/x/7".into()), updates: Some(7), ..CheckpointStatus::default() });
        fixture.set("learner-1-0", exited(&Outcome::failure(Outcome::SUSPENDED, "", true)));
        assert!(fixture.plan().is_idle());
        fixture.set("learner-0-0", exited(&Outcome { checkpoint, ..Outcome::failure(Outcome::SUSPENDED, "", true) }));
        assert_eq!(fixture.plan().deleted(), PODS);

        fixture.observed.workers.clear();
        fixture.observed.poll_result = None;
        fixture.wait(5000);
        let decision = fixture.plan();
        assert_eq!(
            (decision.status.phase, decision.message("Suspended")),
            (Phase::Suspended, "it will resume from /x/7")
        );
        assert!(fixture.plan().is_idle());
        fixture.edit(|spec| spec.suspend = None);
        let decision = fixture.plan();
        assert_eq!(decision.created(), PODS.map(|pod| format!("{}1", &pod[..pod.len() - 1])));
        assert_eq!((decision.condition("Suspended").0, decision.status.learners.failures), ("False", 0));
        let rljob_config::worker::Role::Learner(plan) = config(&decision.create[0].manifest).role else { panic!() };
        assert_eq!((plan.view.attempts, plan.view.restarts), (vec![1, 1], 0));
    }

    #[test]
    fn learners_are_waited_for_beyond_a_minute_only_while_their_storage_fails() {
        let mut fixture = suspending(json!({"claimName": "runs"}));
        fixture.poll_result().wait_reason =
            Some(WaitReason { stage: Stage::Storage, what: "it".into(), learners: vec![], actors: vec![] });
        fixture.now = fixture.plan().requeue_at.unwrap();
        assert!(fixture.plan().delete.is_empty());
        fixture.poll_result().wait_reason = None;
        assert_eq!(fixture.plan().deleted(), PODS);
    }

    #[test]
    fn a_job_with_no_storage_is_told_that_it_will_start_again() {
        let mut fixture = suspending(json!({"ephemeral": true}));
        assert_eq!(fixture.plan().deleted(), PODS);
        fixture.observed.workers.clear();
        assert!(fixture.plan().message("Suspended").ends_with("start again from nothing"));
    }

    #[test]
    fn a_job_that_is_created_suspended_gets_no_pods() {
        let decision = Fixture::new(json!({"suspend": true})).plan();
        assert!(decision.create.is_empty() && decision.status.phase == Phase::Suspended);
    }
}
