//! The failure policy: when a job fails, and which of several causes is reported. It is checked in every phase.

use rljob_crds::status::{Phase, SUSPENDED};

use super::{
    conditions,
    context::{Context, after},
};
use crate::{
    cause::Cause,
    names::Role,
    observe::{Exit, OOM_KILLED, Worker},
    render::INVALID_TEMPLATE,
};

/// How long an actor's fatal error is held back, in case it is only the consequence of a learner's error.
const ACTOR_GRACE_SECONDS: i64 = 5;

pub struct Failure {
    cause: Cause,
    pod: Option<String>,
}

impl Failure {
    pub fn from_pod(pod: &str, cause: &Cause) -> Self {
        Self { cause: cause.with_subject(pod), pod: Some(pod.into()) }
    }
}

impl From<Cause> for Failure {
    fn from(cause: Cause) -> Self {
        Self { cause, pod: None }
    }
}

pub fn fail(context: &mut Context, failure: Failure) {
    let cause = with_advice(context, &failure.cause);
    if is_correctable(context, &cause) {
        if conditions::set(context, conditions::RUNNING, Some(false), &cause) {
            context.warn(cause);
        }
        return;
    }
    context.decision.status.failed_pod = failure.pod;
    conditions::finish(context, Phase::Failed, cause);
}

/// Returns whether `cause` is a template that may have been edited during a suspension. Failing the job for it would
/// lose the job's work, since a failed job cannot go on.
fn is_correctable(context: &Context, cause: &Cause) -> bool {
    cause.reason == INVALID_TEMPLATE && conditions::find(context, SUSPENDED).is_some()
}

/// Adds to the cause of an invalid template how to correct it.
pub fn with_advice(context: &Context, cause: &Cause) -> Cause {
    let advice = match cause.reason.as_str() {
        _ if is_correctable(context, cause) => "Suspend the job, correct it, and resume",
        INVALID_TEMPLATE => "Correct it, and create the job again",
        _ => return cause.clone(),
    };
    Cause::new(&cause.reason, format!("{}. {advice}", cause.message))
}

/// Returns an error if the job has failed. Returns true if the job is about to fail and is only waiting for a better
/// cause.
pub fn check(context: &mut Context) -> Result<bool, Failure> {
    let observed = context.observed;
    if let Some(create_error) = observed.create_error.as_ref().filter(|create_error| create_error.permanent)
        && !is_correctable(context, &create_error.cause)
    {
        return Err(create_error.cause.clone().into());
    }
    if let Some((learner, exit)) = earliest_fatal(context, Role::Learner) {
        return Err(Failure::from_pod(&learner.name, &exit.cause()));
    }
    let Some((actor, exit)) = earliest_fatal(context, Role::Actor) else { return Ok(false) };
    if context.requeue_if_before(after(exit.at, ACTOR_GRACE_SECONDS)) {
        return Ok(true);
    }
    Err(Failure::from_pod(&actor.name, &exit.cause()))
}

/// Returns the first fatal exit among the workers that were not disrupted. Running out of memory before the first
/// update is fatal, since a restart would have the same memory limit.
fn earliest_fatal<'a>(context: &Context<'a>, role: Role) -> Option<(&'a Worker, &'a Exit)> {
    // A user-supplied trainer reports no progress, and may have run for days.
    let has_trained = context.has_own_trainer()
        || context.decision.status.progress.as_ref().is_some_and(|progress| progress.updates > 0);
    let is_fatal = |exit: &Exit| !exit.outcome.retryable || (exit.outcome.reason == OOM_KILLED && !has_trained);
    let undisrupted = context.current(role).filter(|worker| worker.disruption.is_none());
    let exits = undisrupted.filter_map(|worker| Some((worker, worker.exit()?)));
    exits.filter(|(_, exit)| !exit.outcome.success && is_fatal(exit)).min_by_key(|(_, exit)| exit.at)
}

#[cfg(test)]
mod tests {
    use rljob_config::outcome::Outcome;
    use serde_json::json;

    use super::*;
    use crate::{
        observe::CreateError,
        testing::{Fixture, exited, running, terminated},
    };

    #[test]
    fn a_learner_that_fails_before_it_is_ready_fails_the_job_with_its_reason() {
        let mut fixture = Fixture::new(json!({}));
        fixture.set("learner-1-0", exited(&Outcome::failure("NoGpu", "found no GPU", false)));
        let decision = fixture.plan();
        assert_eq!(decision.condition("Failed"), ("True", "NoGpu"));
        assert_eq!(decision.message("Failed"), "job-learner-1-0: found no GPU");
        assert!(decision.create.is_empty() && decision.events.last().unwrap().warning);
    }

    #[test]
    fn running_out_of_memory_is_fatal_only_before_the_job_has_trained() {
        for (mut fixture, phase) in [(Fixture::new(json!({})), Phase::Failed), (Fixture::training(), Phase::Running)] {
            fixture.set("learner-1-0", terminated(137, "OOMKilled", ""));
            let decision = fixture.plan();
            assert_eq!(decision.status.phase, phase);
            assert!(decision.events.last().unwrap().cause.message.ends_with("limits.memory in spec.learners.template"));
        }
    }

    #[test]
    fn the_outcome_of_a_replaced_attempt_fails_nothing() {
        let mut fixture = Fixture::training();
        fixture.set("learner-1-1", running());
        fixture.set("learner-1-0", exited(&Outcome::failure("Superseded", "replaced", false)));
        let decision = fixture.plan();
        assert_eq!((decision.status.phase, decision.deleted()), (Phase::Running, vec!["learner-1-0"]));
    }

    #[test]
    fn an_actor_error_that_no_retry_can_fix_fails_the_job_and_keeps_that_pod() {
        let mut fixture = Fixture::training();
        fixture.set("actor-1-0", exited(&Outcome::failure("BadEnvironment", "no such game", false)));
        let waiting = fixture.plan();
        assert!(waiting.create.is_empty() && waiting.delete.is_empty());
        fixture.now = waiting.requeue_at.unwrap();
        let decision = fixture.plan();
        assert_eq!(decision.message("Failed"), "job-actor-1-0: no such game");
        assert_eq!(decision.deleted(), ["actor-0-0"]);
    }

    #[test]
    fn a_template_that_is_spoiled_during_a_suspension_can_be_corrected() {
        let mut fixture = Fixture::training();
        fixture.observed.workers.clear();
        fixture.observed.poll_result = None;
        let mut resume_with = |containers: serde_json::Value| {
            fixture.edit(|spec| spec.suspend = Some(true));
            assert_eq!(fixture.plan().status.phase, Phase::Suspended);
            let template = serde_json::from_value(json!({"spec": {"containers": containers}})).unwrap();
            fixture.edit(|spec| (spec.suspend, spec.learners.template) = (None, template));
            fixture.plan()
        };
        let spoiled = resume_with(json!(1));
        assert_eq!((spoiled.status.phase, spoiled.warnings()), (Phase::Pending, vec![INVALID_TEMPLATE]));
        assert!(spoiled.message("Running").ends_with("Suspend the job, correct it, and resume"));
        let corrected = resume_with(json!([{"name": "trainer", "resources": {"limits": {"memory": "9Gi"}}}]));
        assert_eq!(corrected.create[0].manifest["spec"]["containers"][0]["resources"]["limits"]["memory"], "9Gi");
    }

    #[test]
    fn only_a_permanent_create_error_fails_the_job() {
        for (permanent, phase) in [(false, Phase::Pending), (true, Phase::Failed)] {
            let mut fixture = Fixture::new(json!({}));
            fixture.observed.create_error = Some(CreateError { cause: Cause::new("Refused", "no"), permanent });
            let decision = fixture.plan();
            assert_eq!((decision.status.phase, decision.message("Running")), (phase, "no"));
        }
    }
}
