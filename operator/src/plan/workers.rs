//! Keeps one live pod for each worker index below the desired count.

use rljob_config::outcome::Outcome;
use rljob_crds::{RLJobSpec, RLJobStatus};

use super::{
    context::{Context, after, started},
    decision::PodRef,
    failure::Failure,
    membership, retries, storage_pod,
};
use crate::{
    cause::Cause,
    names::{Role, WorkerId},
    observe::{State, Worker},
};

/// How long a worker that succeeded is left in place. Actors that are told that the job is over exit shortly before the
/// learners do.
const SUCCESS_GRACE_SECONDS: i64 = 60;
/// The grace period of a stalled worker, which may not react to SIGTERM at all.
const STALLED_GRACE_SECONDS: u32 = 10;

/// Deletes the failed, disrupted and surplus workers of `role`. Returns the workers to start.
pub fn sync(context: &mut Context, role: Role, spec: &RLJobSpec) -> Result<Vec<WorkerId>, Failure> {
    let desired = context.workers_status(role).desired;
    context.workers_status_mut(role).retries.retain(|retry| retry.index < desired);
    let mut vacant = vec![true; desired as usize];
    for worker in context.observed.with_role(role) {
        let stays = context.is_current(worker) && worker.disruption.is_none() && should_keep(context, worker, spec)?;
        if !stays {
            delete_pod(context, worker);
        }
        if (stays || is_saving(context, worker)) && worker.id.index < desired {
            vacant[worker.id.index as usize] = false;
        }
    }
    publish_events(context, role);

    let mut wanted = Vec::new();
    for (index, _) in (0..).zip(vacant).filter(|(_, vacant)| *vacant) {
        let id = WorkerId { role, index, attempt: started(&context.workers_status(role).starts, index) };
        if !retries::is_backing_off(context, id) {
            wanted.push(id);
        }
    }
    Ok(wanted)
}

/// Deletes a worker's pod and removes it from the Service.
pub fn delete_pod(context: &mut Context, worker: &Worker) {
    if !worker.deleting {
        // With a user-supplied trainer, every failure is counted against learner 0, which may be healthy and writing a
        // checkpoint.
        let has_stalled = retries::is_counted(context, worker) && !context.has_own_trainer();
        let grace_seconds = has_stalled.then_some(STALLED_GRACE_SECONDS);
        context.decision.delete.push(PodRef { grace_seconds, ..worker.into() });
    }
    if worker.in_service {
        context.decision.unpublish.push(worker.into());
    }
}

/// Returns whether a current worker's pod is kept, and counts its failure if it has failed.
fn should_keep(context: &mut Context, worker: &Worker, spec: &RLJobSpec) -> Result<bool, Failure> {
    retries::reset_if_stable(context, worker);
    let State::Exited(exit) = &worker.state else {
        let must_release_claim =
            storage_pod::is_blocked_by(context, worker) && membership::is_replaceable(context, worker);
        let is_lost = membership::is_lost_and_replaceable(context, worker);
        return Ok(!retries::is_counted(context, worker) && !is_lost && !must_release_claim);
    };
    match exit.outcome.reason.as_str() {
        _ if exit.outcome.success && spec.has_own_trainer() => Ok(true),
        _ if exit.outcome.success && context.requeue_if_before(after(exit.at, SUCCESS_GRACE_SECONDS)) => Ok(true),
        // These exits are not failures. They occur when a node shuts down, or when learners are lost after their
        // success and must find it in their checkpoint.
        Outcome::INTERRUPTED | Outcome::SUSPENDED | Outcome::JOB_FINISHED => Ok(false),
        _ => retries::count(context, worker, &exit.cause(), spec.backoff_limit()).map(|()| false),
    }
}

/// Returns whether a learner may still write a checkpoint, which its replacement may need. A pod on a dead node never
/// finishes terminating, so it is not waited for.
pub fn is_saving(context: &mut Context, worker: &Worker) -> bool {
    let State::Running { ready, .. } = worker.state else { return false };
    let is_unreachable =
        !ready && worker.disruption.as_ref().is_some_and(|cause| cause.reason == "DeletionByTaintManager");
    worker.id.role == Role::Learner
        && !is_unreachable
        && !(worker.deleting && membership::is_lost_and_replaceable(context, worker))
        && worker.deletion_deadline.is_none_or(|time| context.requeue_if_before(time))
}

/// Returns whether any learner may still write a checkpoint.
pub fn has_live_learner(context: &mut Context) -> bool {
    context.observed.with_role(Role::Learner).any(|learner| is_saving(context, learner))
}

/// Publishes Events for scaling, for failures and for replaced learners.
pub fn publish_events(context: &mut Context, role: Role) {
    let (status, now) = (&context.job.status, context.workers_status(role).clone());
    let before = if role == Role::Learner { &status.learners } else { &status.actors };
    let decision =
        |status: &RLJobStatus| status.autoscaling.as_ref().and_then(|autoscaler| autoscaler.last_decision.clone());
    let is_explained =
        role == Role::Actor && decision(&context.decision.status).is_some_and(|new| Some(new) != decision(status));
    if status.pinned.is_some() && before.desired != now.desired && !is_explained {
        context.inform(Cause::new("Scaled", format!("{role}s: from {} to {}", before.desired, now.desired)));
    }
    if let Some(message) = now.last_failure.filter(|_| now.failures > before.failures) {
        context.warn(Cause::new(if role == Role::Learner { "LearnerFailed" } else { "ActorFailed" }, message));
    }
    for (index, &starts) in (0..).zip(&now.starts).filter(|_| role == Role::Learner) {
        if starts > started(&before.starts, index).max(1) {
            let pod = WorkerId { role, index, attempt: starts - 1 }.pod_name(&context.job.name);
            context.inform(Cause::new("LearnerReplaced", format!("learner {index} is now {pod}")));
        }
    }
}

#[cfg(test)]
mod tests {
    use rljob_crds::status::Phase;

    use super::*;
    use crate::testing::{Fixture, exited, preempted, progress, running, solved, terminated};

    /// Crashes actor 0 and waits until it is replaced. Returns the delay in seconds.
    fn crash(fixture: &mut Fixture, attempt: u32) -> i64 {
        let pod = format!("actor-0-{attempt}");
        fixture.set(&pod, terminated(1, "Error", "boom"));
        let decision = fixture.plan();
        assert!(decision.deleted() == [pod.as_str()] && decision.create.is_empty(), "{decision:?}");
        fixture.remove(&pod);
        let wait = decision.requeue_at.unwrap().as_second() - fixture.now.as_second();
        fixture.wait(wait);
        assert_eq!(fixture.plan().created(), [format!("actor-0-{}", attempt + 1)]);
        wait
    }

    #[test]
    fn scaling_touches_only_the_highest_actors_and_reuses_no_name() {
        let mut fixture = Fixture::training();
        fixture.edit(|spec| spec.actors.replicas = 1);
        let down = fixture.plan();
        assert!(down.deleted() == ["actor-1-0"] && down.create.is_empty());
        assert_eq!(down.events[0].cause, Cause::new("Scaled", "actors: from 2 to 1"));
        fixture.remove("actor-1-0");
        fixture.edit(|spec| spec.actors.replicas = 3);
        let up = fixture.plan();
        assert!(up.created() == ["actor-1-1", "actor-2-0"] && up.delete.is_empty());
        assert_eq!(up.status.actors.failures, 0);
    }

    #[test]
    fn a_failure_is_counted_once_however_long_its_pod_lingers() {
        let mut fixture = Fixture::training();
        fixture.set("actor-0-0", terminated(1, "Error", "boom"));
        assert!(fixture.plan().events.iter().any(|event| event.cause.reason == "ActorFailed"));
        let again = fixture.plan();
        assert_eq!((again.status.actors.failures, again.events.len()), (1, 0));
        assert_eq!(again.condition("WorkersReady"), ("False", "BackOff"));
    }

    #[test]
    fn retries_back_off_and_then_fail_the_job() {
        let mut fixture = Fixture::training();
        assert_eq!((0..6).map(|attempt| crash(&mut fixture, attempt)).collect::<Vec<_>>(), [1, 2, 4, 8, 16, 32]);
        fixture.set("actor-0-6", terminated(1, "Error", "boom"));
        let decision = fixture.plan();
        assert_eq!(decision.condition("Failed"), ("True", "BackoffLimitExceeded"));
        assert!(decision.message("Failed").ends_with("boom") && decision.status.actors.failures == 7);
        assert_eq!(decision.deleted(), ["actor-1-0"]);
    }

    #[test]
    fn a_long_run_clears_the_failures_in_a_row_if_the_job_gets_further() {
        for (updates, wait) in [(11, 1), (10, 2)] {
            let mut fixture = Fixture::training();
            crash(&mut fixture, 0);
            fixture.set("actor-0-1", running());
            fixture.poll_result().progress = Some(progress(updates));
            fixture.wait(60);
            fixture.plan();
            assert_eq!(crash(&mut fixture, 1), wait);
        }
    }

    #[test]
    fn disruptions_are_replaced_at_once_and_never_counted() {
        let mut fixture = Fixture::training();
        for attempt in 0..21 {
            let pod = format!("actor-0-{attempt}");
            fixture.set(&pod, running());
            fixture.plan();
            match attempt % 3 {
                0 => fixture.set(&pod, preempted()),
                // These pods stay in the cache, as on a dead node.
                1 => fixture.mark_deleted(&pod),
                _ => fixture.remove(&pod),
            }
            assert_eq!(fixture.plan().created(), [format!("actor-0-{}", attempt + 1)]);
        }
        assert_eq!((fixture.job.status.phase, fixture.job.status.actors.failures), (Phase::Running, 0));
    }

    #[test]
    fn a_learner_that_is_taken_away_is_replaced_and_not_counted() {
        type Loss = fn(&mut Fixture);
        let losses: [Loss; 3] = [
            |fixture| fixture.remove("learner-1-0"),
            |fixture| fixture.set("learner-1-0", preempted()),
            |fixture| fixture.set("learner-1-0", exited(&Outcome::failure(Outcome::INTERRUPTED, "a signal", true))),
        ];
        for lose in losses {
            let mut fixture = Fixture::training();
            lose(&mut fixture);
            let decision = fixture.plan();
            assert_eq!((decision.created(), decision.status.learners.failures), (vec!["learner-1-1"], 0));
        }
    }

    #[test]
    fn a_deleted_learner_has_its_grace_to_save_unless_its_node_is_cut_off() {
        let mut fixture = Fixture::training();
        fixture.terminate("learner-1-0", 60, running());
        let decision = fixture.plan();
        assert!(decision.create.is_empty() && decision.unpublish[0].name == "job-learner-1-0", "{decision:?}");
        fixture.now = decision.requeue_at.unwrap();
        assert_eq!(fixture.plan().created(), ["learner-1-1"]);

        let mut cut_off = running();
        cut_off["conditions"] =
            serde_json::json!([{"type": "DisruptionTarget", "status": "True", "reason": "DeletionByTaintManager"}]);
        fixture.terminate("learner-0-0", 60, cut_off);
        assert_eq!(fixture.plan().created(), ["learner-0-1", "learner-1-1"]);
    }

    #[test]
    fn a_learners_failures_are_forgiven_only_when_the_job_gets_further_than_before() {
        let mut fixture = Fixture::training();
        fixture.edit(|spec| spec.backoff_limit = Some(1));
        for (attempt, updates, phase) in [(0, 11, Phase::Running), (1, 11, Phase::Running), (2, 11, Phase::Failed)] {
            fixture.set(&format!("learner-0-{attempt}"), terminated(1, "Error", "boom"));
            assert_eq!(fixture.plan().status.phase, phase);
            fixture.remove(&format!("learner-0-{attempt}"));
            fixture.set(&format!("learner-0-{}", attempt + 1), running());
            fixture.set_ready(0, attempt + 1, true);
            fixture.poll_result().progress = Some(progress(updates));
            fixture.plan();
        }
    }

    #[test]
    fn an_actor_that_succeeded_is_replaced_only_if_the_learners_keep_running() {
        let mut fixture = Fixture::training();
        fixture.set("actor-0-0", solved(&[]));
        let waiting = fixture.plan();
        assert!(waiting.is_idle(), "{waiting:?}");
        fixture.now = waiting.requeue_at.unwrap();
        fixture.now = fixture.plan().requeue_at.unwrap();
        assert_eq!(fixture.plan().created(), ["actor-0-1"]);
    }
}
