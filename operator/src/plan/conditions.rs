//! Reports in conditions and Events what a job is doing or waiting for.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use rljob_crds::{
    RLJobSpec,
    status::{Phase, QUEUED, STALLED, SUSPENDED, WORKERS_READY},
};
use rljob_supervision::poll_result::Unresponsive;

use super::{
    context::{Context, after},
    failure, kueue, membership,
};
use crate::{
    cause::Cause,
    job::Job,
    names::Role,
    observe::{State, Worker},
};

pub const RUNNING: &str = "Running";
/// How long a pod may take to start before its Events are read.
const SLOW_START_SECONDS: i64 = 15;

/// Sets the conditions of an unfinished job that is only waiting for its learners to exit.
pub fn describe_ending(context: &mut Context) {
    let phase = context.decision.status.phase;
    if !phase.is_finished() {
        set_running(
            context,
            Some(phase == Phase::Running),
            Cause::new("Finishing", "waiting for the learners to exit"),
        );
    }
}

/// Sets the conditions of a job that should be training.
pub fn describe(context: &mut Context, spec: &RLJobSpec) {
    let training = context.decision.status.phase == Phase::Running;
    let (learners, actors) = (&context.decision.status.learners, &context.decision.status.actors);
    let all_ready = learners.ready >= learners.desired && actors.ready >= actors.desired;
    let counts = format!(
        "{} of {} learners and {} of {} actors are ready",
        learners.ready, learners.desired, actors.ready, actors.desired
    );

    let done = context.current(Role::Learner).filter(|learner| learner.succeeded()).count() as u32;
    let (members, desired) = (membership::size(context), learners.desired);
    let is_degraded = members < desired;
    let lacks_a_learner = !is_degraded && learners.ready + done < desired;

    let pending_cause = pending_cause(context);
    let workers = match (&pending_cause, backoff_cause(context).or_else(|| kueue::workers_wait_cause(context))) {
        (Some(cause), _) => cause.clone(),
        _ if all_ready => Cause::new("AllReady", &counts),
        (_, Some(cause)) => cause,
        _ => Cause::new("Starting", &counts),
    };
    if set(context, WORKERS_READY, Some(all_ready && pending_cause.is_none()), &workers) && pending_cause.is_some() {
        context.warn(workers.clone());
    }

    let poll_result = context.observed.poll_result.as_ref();
    if training && lacks_a_learner {
        return set_running(
            context,
            Some(false),
            Cause::new("Recovering", format!("a learner is missing: {}", workers.message)),
        );
    }
    if context.observed.lacks_token {
        let Job { namespace, name, .. } = context.job;
        let message = format!(
            "release 0.1 started this job, and the operator cannot read its Secret {name}-token. The job trains on, but \
             shows no progress and ignores edits of stop; add {namespace}/{name} to the chart's firstReleaseJobs"
        );
        return set_running(context, None, Cause::new("TokenUnreadable", message));
    }
    let silent = poll_result.and_then(|poll_result| poll_result.silent.iter().find(|learner| learner.is_member));
    if let Some(Unresponsive { message, .. }) = silent {
        let message = format!(
            "{message}. Progress, edits of stop and training on without a learner need the operator to reach the \
             learners; check any NetworkPolicy, and that the operator's key is the one that the job started under"
        );
        return set_running(context, None, Cause::new("Unreachable", message));
    }
    let waiting =
        poll_result.and_then(|poll_result| poll_result.waiting.as_ref()).map(|what| Cause::new("Waiting", what));
    if !training {
        set_running(context, Some(false), pending_cause.or(waiting).unwrap_or_else(|| Cause::new("Starting", counts)));
    } else if is_degraded && waiting.is_none() {
        let cause = if all_ready { "another is joining or does not answer" } else { &workers.message };
        set_running(
            context,
            Some(true),
            Cause::new("Degraded", format!("training with {members} of {desired} learners: {cause}")),
        );
    } else if poll_result.is_some() || spec.has_own_trainer() {
        // Without a poll result the operator has just restarted, so the existing condition is kept.
        set_running(
            context,
            Some(true),
            waiting.unwrap_or_else(|| Cause::new("Training", "the learners are training")),
        );
    }
}

/// Ends the job permanently as `Complete` or `Failed`, and sets its final conditions.
pub fn finish(context: &mut Context, phase: Phase, cause: Cause) {
    context.decision.status.phase = phase;
    context.decision.status.completion_time = Some(Time(context.now));
    set_not_running(context, &cause);
    context.decision.status.conditions.retain(|condition| ![QUEUED, SUSPENDED].contains(&condition.type_.as_str()));
    context.decision.status.conditions.iter_mut().for_each(|condition| condition.observed_generation = None);
    if context.decision.status.phase == Phase::Complete {
        set(context, "Complete", Some(true), &cause);
        context.inform(cause);
    } else {
        set(context, "Failed", Some(true), &cause);
        context.warn(cause);
    }
}

/// Sets the phase and conditions of a suspended job whose pods have been freed.
pub fn suspend(context: &mut Context, cause: Cause) {
    context.decision.status.phase = Phase::Suspended;
    context.decision.status.conditions.retain(|condition| condition.type_ != QUEUED);
    set_not_running(context, &cause);
    if set(context, SUSPENDED, Some(true), &cause) {
        context.inform(cause);
    }
}

pub fn set_not_running(context: &mut Context, cause: &Cause) {
    context
        .decision
        .status
        .conditions
        .retain(|condition| ![WORKERS_READY, STALLED].contains(&condition.type_.as_str()));
    set(context, RUNNING, Some(false), cause);
}

/// Sets the `Stalled` condition. Without a cause, the job is making progress.
pub fn set_stalled(context: &mut Context, cause: Option<Cause>) {
    match cause {
        Some(cause) if set(context, STALLED, Some(true), &cause) => context.warn(cause),
        Some(_) => {}
        None => _ = set(context, STALLED, Some(false), &Cause::new("Progressing", "the learners are making updates")),
    }
}

pub fn find<'a>(context: &'a Context, kind: &str) -> Option<&'a Condition> {
    context.decision.status.conditions.iter().find(|condition| condition.type_ == kind)
}

/// Sets the `Running` condition. A `value` of `None` means that the operator cannot tell, which also raises a warning.
pub fn set_running(context: &mut Context, value: Option<bool>, cause: Cause) {
    if set(context, RUNNING, value, &cause) && value.is_none() {
        context.warn(cause);
    }
}

/// Returns the cluster's explanation of why a pod cannot be created or started. Learners take precedence over actors.
fn pending_cause(context: &mut Context) -> Option<Cause> {
    let mut workers = context.observed.workers.iter().filter(|worker| !worker.deleting);
    let is_unexplained =
        |worker: &&Arc<Worker>| worker.is_scheduled && worker.state == State::Starting { pending_cause: None };
    let slow = workers
        .clone()
        .find(is_unexplained)
        .and_then(|worker| Some(start_warning(context, &worker.uid, worker.created)?.with_subject(&worker.name)));
    let stuck = workers.find_map(|worker| match &worker.state {
        State::Starting { pending_cause } => Some(pending_cause.as_ref()?.with_subject(&worker.name)),
        _ => None,
    });
    context.observed.create_error.as_ref().map(|error| failure::with_advice(context, &error.cause)).or(stuck).or(slow)
}

/// Returns what a starting pod's Events warn of. They are read once the pod has been slow to start.
pub fn start_warning(context: &mut Context, uid: &str, created: Timestamp) -> Option<Cause> {
    if !context.requeue_if_before(after(created, SLOW_START_SECONDS)) {
        context.decision.slow_pods.push(uid.into());
    }
    context.observed.start_warnings.get(uid).cloned()
}

fn backoff_cause(context: &Context) -> Option<Cause> {
    [Role::Learner, Role::Actor].into_iter().find_map(|role| {
        let retry = context.workers_status(role).retries.iter().find(|retry| retry.not_before.0 > context.now)?;
        let (index, time) = (retry.index, retry.not_before.0);
        let last = context.workers_status(role).last_failure.as_ref()?;
        Some(Cause::new("BackOff", format!("{role} {index} starts again at {time}. The latest failure is {last}")))
    })
}

/// Sets a condition, and returns whether its reason is new. The transition time changes only when the value does.
pub fn set(context: &mut Context, kind: &str, value: Option<bool>, cause: &Cause) -> bool {
    let mut new = Condition {
        type_: kind.into(),
        status: value.map_or("Unknown", |value| if value { "True" } else { "False" }).into(),
        reason: cause.reason.clone(),
        message: cause.message.clone(),
        last_transition_time: Time(context.now),
        // A final condition has no generation, since `kubectl wait` would ignore it after a later edit of the spec.
        observed_generation: Some(context.job.generation).filter(|_| !context.decision.status.phase.is_finished()),
    };
    let conditions = &mut context.decision.status.conditions;
    let Some(old) = conditions.iter_mut().find(|condition| condition.type_ == kind) else {
        conditions.push(new);
        return true;
    };
    if old.status == new.status {
        new.last_transition_time = old.last_transition_time.clone();
    }
    std::mem::replace(old, new).reason != cause.reason
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::testing::{Fixture, running, waiting};

    #[test]
    fn a_scheduling_error_reaches_the_conditions_and_one_event() {
        let mut fixture = Fixture::new(json!({}));
        let condition =
            json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "no GPU is free"});
        fixture.set("learner-1-0", json!({"conditions": [condition]}));
        let decision = fixture.plan();
        assert_eq!(decision.condition("Running"), ("False", "Unschedulable"));
        assert_eq!(decision.message("WorkersReady"), "job-learner-1-0: no GPU is free");
        assert_eq!(decision.warnings(), ["Unschedulable"]);
        assert_eq!(fixture.plan().events, []);
    }

    #[test]
    fn an_actor_that_cannot_start_is_reported_while_training_goes_on() {
        let mut fixture = Fixture::training();
        fixture.set("actor-1-0", waiting("ErrImagePull", "not found"));
        let decision = fixture.plan();
        assert_eq!(decision.condition("Running"), ("True", "Training"));
        assert_eq!(decision.condition("WorkersReady"), ("False", "ErrImagePull"));
        fixture.set("actor-1-0", waiting("ImagePullBackOff", "backing off"));
        assert_eq!(fixture.plan().events, []);
        fixture.set("actor-1-0", waiting("ContainerCreating", ""));
        assert_eq!(fixture.plan().condition("WorkersReady"), ("False", "Starting"));
        fixture.set("actor-1-0", running());
        assert_eq!(fixture.plan().condition("WorkersReady"), ("True", "AllReady"));
    }

    #[test]
    fn the_transition_time_follows_the_value_and_not_the_reason() {
        let mut fixture = Fixture::training();
        let began = fixture.now;
        fixture.wait(60);
        fixture.poll_result().waiting = Some("waiting for actors".into());
        let decision = fixture.plan();
        assert_eq!(decision.message("Running"), "waiting for actors");
        assert_eq!(decision.find("Running").last_transition_time.0, began);

        let message = "learner 1 at 10.0.0.1:7350: refused".into();
        fixture.poll_result().silent = vec![super::Unresponsive {
            learner: 1,
            attempt: 0,
            message,
            frozen_seconds: None,
            has_served: true,
            is_member: true,
        }];
        let decision = fixture.plan();
        assert_eq!(decision.condition("Running"), ("Unknown", "Unreachable"));
        assert_eq!(decision.find("Running").last_transition_time.0, fixture.now);
    }

    #[test]
    fn restarting_the_operator_changes_no_status() {
        let mut fixture = Fixture::training();
        let before = fixture.job.status.clone();
        fixture.observed.poll_result = None;
        assert_eq!(fixture.plan().status, before);
    }
}
