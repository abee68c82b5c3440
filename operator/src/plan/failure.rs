//! When a job fails, and which of several causes it is given. This is checked in every phase.

use rljob_crds::{outcome::Outcome, status::Phase};

use super::{Pass, after, started};
use crate::{
    cause::Cause,
    names::{Role, WorkerId},
    observe::{Exit, Worker},
};

/// How long a learner that only lost a peer waits for that peer's pod to say why.
const PEER_GRACE_SECONDS: i64 = 20;
/// How long an actor's fatal error waits in case it only echoes a learner's.
const ACTOR_GRACE_SECONDS: i64 = 5;

pub struct Failure {
    cause: Cause,
    pod: Option<String>,
}

impl Failure {
    pub fn of(pod: &str, cause: &Cause) -> Self {
        Self { cause: cause.of(pod), pod: Some(pod.into()) }
    }
}

impl From<Cause> for Failure {
    fn from(cause: Cause) -> Self {
        Self { cause, pod: None }
    }
}

pub fn fail(pass: &mut Pass, failure: Failure) {
    pass.decision.status.failed_pod = failure.pod;
    pass.finish(Phase::Failed, failure.cause);
}

/// Gives whether the job is about to fail, and only waits for a better cause than the one it has.
pub fn check(pass: &mut Pass) -> Result<bool, Failure> {
    let observed = pass.observed;
    if let Some(refusal) = observed.refusal.as_ref().filter(|refusal| refusal.permanent) {
        return Err(refusal.cause.clone().into());
    }
    let learners = observed.of(Role::Learner);
    let is_own_fault = |exit: &Exit| exit.outcome.reason != Outcome::PEER_LOST;
    if let Some((learner, exit)) = earliest_failure(learners.clone(), is_own_fault) {
        return Err(Failure::of(&learner.name, &exit.cause()));
    }
    check_for_lost_learners(pass)?;

    let desired = pass.decision.status.actors.desired;
    let training_is_over = learners.clone().any(Worker::succeeded);
    let actors = observed.of(Role::Actor).filter(|actor| actor.id.index < desired && !training_is_over);
    let fatal = earliest_failure(actors, |exit| !exit.outcome.retryable && is_own_fault(exit));
    let bereaved = earliest_failure(learners.clone(), |_| true);
    let Some((worker, exit)) = fatal.or(bereaved) else { return Ok(false) };

    let grace = if fatal.is_some() { ACTOR_GRACE_SECONDS } else { PEER_GRACE_SECONDS };
    let more_to_hear = learners.clone().any(|learner| learner.exit().is_none());
    if more_to_hear && pass.awaits(after(exit.at, grace)) {
        return Ok(true);
    }
    Err(Failure::of(&worker.name, &exit.cause()))
}

/// Among workers that were not disrupted.
fn earliest_failure<'a>(
    workers: impl Iterator<Item = &'a Worker>,
    counts: impl Fn(&Exit) -> bool,
) -> Option<(&'a Worker, &'a Exit)> {
    (workers.filter(|worker| worker.disruption.is_none()).filter_map(|worker| Some((worker, worker.exit()?))))
        .filter(|(_, exit)| !exit.outcome.success && counts(exit))
        .min_by_key(|(_, exit)| exit.at)
}

/// A learner cannot be replaced, so losing one ends the job. A pod on a dead node never finishes terminating, so
/// being marked for deletion is enough.
fn check_for_lost_learners(pass: &Pass) -> Result<(), Failure> {
    let lost = |pod: &str, how: &str| Err(Failure::of(pod, &Cause::new("LearnerLost", how)));
    let status = &pass.decision.status.learners;
    let mut present = vec![false; status.desired as usize];
    for learner in pass.observed.of(Role::Learner) {
        if let Some(disruption) = learner.disruption.as_ref().filter(|_| !learner.succeeded()) {
            return lost(&learner.name, &disruption.message);
        }
        if let Some(present) = present.get_mut(learner.id.index as usize) {
            *present = true;
        }
    }
    for (index, _) in (0..).zip(present).filter(|(_, present)| !present) {
        if let Some(attempt) = started(&status.starts, index).checked_sub(1) {
            return lost(&WorkerId { role: Role::Learner, index, attempt }.pod_name(&pass.job.name), "the pod is gone");
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        observe::Refusal,
        testing::{Scene, exited, preempted},
    };

    fn peer_lost() -> serde_json::Value {
        exited(&Outcome::failure(Outcome::PEER_LOST, "learner 1 went away", true))
    }

    #[test]
    fn a_learner_that_fails_before_it_is_ready_fails_the_job_in_its_own_words() {
        let mut scene = Scene::new(json!({}));
        scene.set("learner-1-0", exited(&Outcome::failure("NoGpu", "found no GPU", false)));
        let decision = scene.plan();
        assert_eq!(decision.condition("Failed"), ("True", "NoGpu"));
        assert_eq!(decision.message("Failed"), "job-learner-1-0: found no GPU");
        assert!(decision.create.is_empty() && decision.events.last().unwrap().warning);
    }

    #[test]
    fn a_lost_peer_waits_for_the_real_cause() {
        let mut scene = Scene::training();
        scene.set("learner-0-0", peer_lost());
        assert_eq!(scene.plan().status.phase, Phase::Running);
        scene.set("learner-1-0", exited(&Outcome::failure("Diverged", "checksums differ", false)));
        assert_eq!(scene.plan().condition("Failed"), ("True", "Diverged"));
    }

    #[test]
    fn a_lost_peer_does_not_wait_for_ever() {
        let mut scene = Scene::training();
        scene.set("learner-0-0", peer_lost());
        scene.now = scene.plan().revisit.unwrap();
        assert_eq!(scene.plan().condition("Failed"), ("True", Outcome::PEER_LOST));
    }

    #[test]
    fn a_learner_that_is_taken_away_fails_the_job_and_is_not_started_again() {
        type Loss = fn(&mut Scene);
        let losses: [(Loss, &str); 3] = [
            (|scene| scene.remove("learner-1-0"), "the pod is gone"),
            (|scene| scene.mark_deleted("learner-1-0"), "the pod was deleted"),
            (|scene| scene.set("learner-1-0", preempted()), "made room for another pod"),
        ];
        for (lose, how) in losses {
            let mut scene = Scene::training();
            scene.set("learner-0-0", peer_lost());
            lose(&mut scene);
            let decision = scene.plan();
            assert_eq!(decision.condition("Failed"), ("True", "LearnerLost"));
            assert_eq!(decision.message("Failed"), format!("job-learner-1-0: {how}"));
            assert!(decision.create.is_empty());
        }
    }

    #[test]
    fn an_actor_error_that_no_retry_can_fix_fails_the_job_and_keeps_that_pod() {
        let mut scene = Scene::training();
        scene.set("actor-1-0", exited(&Outcome::failure("BadEnvironment", "no such game", false)));
        let waiting = scene.plan();
        assert!(waiting.create.is_empty() && waiting.delete.is_empty());
        scene.now = waiting.revisit.unwrap();
        let decision = scene.plan();
        assert_eq!(decision.message("Failed"), "job-actor-1-0: no such game");
        assert_eq!(decision.deleted(), ["actor-0-0"]);
    }

    #[test]
    fn only_a_permanent_refusal_fails_the_job() {
        for (permanent, phase) in [(false, Phase::Pending), (true, Phase::Failed)] {
            let mut scene = Scene::new(json!({}));
            scene.observed.refusal = Some(Refusal { cause: Cause::new("Refused", "no"), permanent });
            let decision = scene.plan();
            assert_eq!((decision.status.phase, decision.message("Running")), (phase, "no"));
        }
    }
}
