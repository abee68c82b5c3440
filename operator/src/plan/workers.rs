//! Keeps one live pod for each worker index below the desired count.

use rljob_config::outcome::Outcome;
use rljob_crds::{RLJobSpec, RLJobStatus};

use super::{Failure, Pass, PodRef, after, retries, started};
use crate::{
    cause::Cause,
    names::{Role, WorkerId},
    observe::{State, Worker},
};

/// How long a worker that succeeded is left in place. Actors that are told that the job is over exit shortly before the
/// learners do.
const FAREWELL_SECONDS: i64 = 60;
/// The grace period of a stalled worker, which may not react to SIGTERM at all.
const STALLED_GRACE_SECONDS: u32 = 10;

/// Deletes the failed, disrupted and surplus workers of `role`. Returns the workers to start.
pub fn tend(pass: &mut Pass, role: Role, spec: &RLJobSpec) -> Result<Vec<WorkerId>, Failure> {
    let desired = pass.pool(role).desired;
    pass.pool_mut(role).retries.retain(|retry| retry.index < desired);
    let mut vacant = vec![true; desired as usize];
    for worker in pass.observed.of(role) {
        let stays = pass.is_current(worker) && worker.disruption.is_none() && holds_its_place(pass, worker, spec)?;
        if !stays {
            dismiss(pass, worker);
        }
        if (stays || is_saving(pass, worker)) && worker.id.index < desired {
            vacant[worker.id.index as usize] = false;
        }
    }
    announce(pass, role);

    let mut wanted = Vec::new();
    for (index, _) in (0..).zip(vacant).filter(|(_, vacant)| *vacant) {
        let id = WorkerId { role, index, attempt: started(&pass.pool(role).starts, index) };
        if !retries::is_resting(pass, id) {
            wanted.push(id);
        }
    }
    Ok(wanted)
}

/// Deletes a worker's pod and removes it from the Service.
pub fn dismiss(pass: &mut Pass, worker: &Worker) {
    if !worker.deleting {
        // With a user-supplied trainer, every failure is counted against learner 0, which may be healthy and writing a
        // checkpoint.
        let has_stalled = retries::is_counted(pass, worker) && !pass.has_own_trainer();
        let grace_seconds = has_stalled.then_some(STALLED_GRACE_SECONDS);
        pass.decision.delete.push(PodRef { grace_seconds, ..worker.into() });
    }
    if worker.in_service {
        pass.decision.withdraw.push(worker.into());
    }
}

/// Returns whether a current worker's pod is kept, and counts its failure if it has failed.
fn holds_its_place(pass: &mut Pass, worker: &Worker, spec: &RLJobSpec) -> Result<bool, Failure> {
    retries::forgive(pass, worker);
    let State::Exited(exit) = &worker.state else { return Ok(!retries::is_counted(pass, worker)) };
    match exit.outcome.reason.as_str() {
        _ if exit.outcome.success && spec.has_own_trainer() => Ok(true),
        _ if exit.outcome.success && pass.awaits(after(exit.at, FAREWELL_SECONDS)) => Ok(true),
        // These exits are not failures. They occur when a node shuts down, or when learners are lost after their
        // success and must find it in their checkpoint.
        Outcome::INTERRUPTED | Outcome::SUSPENDED | Outcome::JOB_FINISHED => Ok(false),
        _ => retries::count(pass, worker, &exit.cause(), spec.backoff_limit()).map(|()| false),
    }
}

/// Returns whether a learner may still write a checkpoint, which its replacement may need. A pod on a dead node never
/// finishes terminating, so it is not waited for.
pub fn is_saving(pass: &mut Pass, worker: &Worker) -> bool {
    let State::Running { ready, .. } = worker.state else { return false };
    let is_cut_off = !ready && worker.disruption.as_ref().is_some_and(|it| it.reason == "DeletionByTaintManager");
    worker.id.role == Role::Learner && !is_cut_off && worker.gone_by.is_none_or(|time| pass.awaits(time))
}

/// Publishes Events for scaling, for failures and for replaced learners.
pub fn announce(pass: &mut Pass, role: Role) {
    let (status, now) = (&pass.job.status, pass.pool(role).clone());
    let before = if role == Role::Learner { &status.learners } else { &status.actors };
    let decision = |status: &RLJobStatus| status.autoscaling.as_ref().and_then(|it| it.last_decision.clone());
    let is_explained = decision(&pass.decision.status).is_some_and(|new| Some(new) != decision(status));
    if status.pinned.is_some() && before.desired != now.desired && !is_explained {
        pass.inform(Cause::new("Scaled", format!("actors: from {} to {}", before.desired, now.desired)));
    }
    if let Some(message) = now.last_failure.filter(|_| now.failures > before.failures) {
        pass.warn(Cause::new(if role == Role::Learner { "LearnerFailed" } else { "ActorFailed" }, message));
    }
    for (index, &starts) in (0..).zip(&now.starts).filter(|_| role == Role::Learner) {
        if starts > started(&before.starts, index).max(1) {
            let pod = WorkerId { role, index, attempt: starts - 1 }.pod_name(&pass.job.name);
            pass.inform(Cause::new("LearnerReplaced", format!("learner {index} is now {pod}")));
        }
    }
}

#[cfg(test)]
mod tests {
    use rljob_crds::status::Phase;

    use super::*;
    use crate::testing::{Scene, exited, preempted, progress, running, solved, terminated};
    use crate::{names::KUEUE_GROUP_LABEL, plan::NewPod};

    /// Crashes actor 0 and waits until it is replaced. Returns the delay in seconds.
    fn crash(scene: &mut Scene, attempt: u32) -> i64 {
        let pod = format!("actor-0-{attempt}");
        scene.set(&pod, terminated(1, "Error", "boom"));
        let decision = scene.plan();
        assert!(decision.deleted() == [pod.as_str()] && decision.create.is_empty(), "{decision:?}");
        scene.remove(&pod);
        let wait = decision.revisit.unwrap().as_second() - scene.now.as_second();
        scene.wait(wait);
        assert_eq!(scene.plan().created(), [format!("actor-0-{}", attempt + 1)]);
        wait
    }

    #[test]
    fn scaling_touches_only_the_highest_actors_and_reuses_no_name() {
        let mut scene = Scene::training();
        scene.edit(|spec| spec.actors.replicas = 1);
        let down = scene.plan();
        assert!(down.deleted() == ["actor-1-0"] && down.create.is_empty());
        assert_eq!(down.events[0].cause, Cause::new("Scaled", "actors: from 2 to 1"));
        scene.remove("actor-1-0");
        scene.edit(|spec| spec.actors.replicas = 3);
        let up = scene.plan();
        assert!(up.created() == ["actor-1-1", "actor-2-0"] && up.delete.is_empty());
        assert_eq!(up.status.actors.failures, 0);
    }

    #[test]
    fn a_failure_is_counted_once_however_long_its_pod_lingers() {
        let mut scene = Scene::training();
        scene.set("actor-0-0", terminated(1, "Error", "boom"));
        assert!(scene.plan().events.iter().any(|event| event.cause.reason == "ActorFailed"));
        let again = scene.plan();
        assert_eq!((again.status.actors.failures, again.events.len()), (1, 0));
        assert_eq!(again.condition("WorkersReady"), ("False", "BackOff"));
    }

    #[test]
    fn retries_back_off_and_then_fail_the_job() {
        let mut scene = Scene::training();
        assert_eq!((0..6).map(|attempt| crash(&mut scene, attempt)).collect::<Vec<_>>(), [1, 2, 4, 8, 16, 32]);
        scene.set("actor-0-6", terminated(1, "Error", "boom"));
        let decision = scene.plan();
        assert_eq!(decision.condition("Failed"), ("True", "BackoffLimitExceeded"));
        assert!(decision.message("Failed").ends_with("boom") && decision.status.actors.failures == 7);
        assert_eq!(decision.deleted(), ["actor-1-0"]);
    }

    #[test]
    fn a_long_run_clears_the_failures_in_a_row_if_the_job_gets_further() {
        for (updates, wait) in [(11, 1), (10, 2)] {
            let mut scene = Scene::training();
            crash(&mut scene, 0);
            scene.set("actor-0-1", running());
            scene.reading().progress = Some(progress(updates));
            scene.wait(60);
            scene.plan();
            assert_eq!(crash(&mut scene, 1), wait);
        }
    }

    #[test]
    fn disruptions_are_replaced_at_once_and_never_counted() {
        let mut scene = Scene::training();
        for attempt in 0..21 {
            let pod = format!("actor-0-{attempt}");
            scene.set(&pod, running());
            scene.plan();
            match attempt % 3 {
                0 => scene.set(&pod, preempted()),
                // These pods stay in the cache, as on a dead node.
                1 => scene.mark_deleted(&pod),
                _ => scene.remove(&pod),
            }
            assert_eq!(scene.plan().created(), [format!("actor-0-{}", attempt + 1)]);
        }
        assert_eq!((scene.job.status.phase, scene.job.status.actors.failures), (Phase::Running, 0));
    }

    #[test]
    fn a_learner_that_is_taken_away_is_replaced_and_not_counted() {
        type Loss = fn(&mut Scene);
        let losses: [Loss; 3] = [
            |scene| scene.remove("learner-1-0"),
            |scene| scene.set("learner-1-0", preempted()),
            |scene| scene.set("learner-1-0", exited(&Outcome::failure(Outcome::INTERRUPTED, "a signal", true))),
        ];
        for lose in losses {
            let mut scene = Scene::training();
            lose(&mut scene);
            let decision = scene.plan();
            assert_eq!((decision.created(), decision.status.learners.failures), (vec!["learner-1-1"], 0));
        }
    }

    #[test]
    fn under_kueue_a_replacement_joins_its_peers_group_or_starts_a_new_one() {
        let sections = serde_json::json!({"learners": {"replicas": 2}, "scheduling": {"kueue": {"queue": "q"}}});
        let mut scene = Scene::new(sections);
        let rounds = |scene: &mut Scene| -> Vec<String> {
            let name = |pod: &NewPod| pod.manifest["metadata"]["labels"][KUEUE_GROUP_LABEL].as_str().map(String::from);
            scene.plan().create.iter().filter_map(name).map(|name| name.rsplit('-').next().unwrap().into()).collect()
        };
        assert_eq!(rounds(&mut scene), ["0", "0"]);
        scene.set("learner-0-0", running());
        std::sync::Arc::make_mut(&mut scene.observed.workers[0]).round = Some(0);
        scene.set("learner-1-0", preempted());
        assert_eq!(rounds(&mut scene), ["0"]);
        scene.set("learner-0-0", preempted());
        assert_eq!(rounds(&mut scene), ["2", "2"]);
    }

    #[test]
    fn a_deleted_learner_has_its_grace_to_save_unless_its_node_is_cut_off() {
        let mut scene = Scene::training();
        scene.terminate("learner-1-0", 60, running());
        let decision = scene.plan();
        assert!(decision.create.is_empty() && decision.withdraw[0].name == "job-learner-1-0", "{decision:?}");
        scene.now = decision.revisit.unwrap();
        assert_eq!(scene.plan().created(), ["learner-1-1"]);

        let mut cut_off = running();
        cut_off["conditions"] =
            serde_json::json!([{"type": "DisruptionTarget", "status": "True", "reason": "DeletionByTaintManager"}]);
        scene.terminate("learner-0-0", 60, cut_off);
        assert_eq!(scene.plan().created(), ["learner-0-1", "learner-1-1"]);
    }

    #[test]
    fn a_learners_failures_are_forgiven_only_when_the_job_gets_further_than_before() {
        let mut scene = Scene::training();
        scene.edit(|spec| spec.backoff_limit = Some(1));
        for (attempt, updates, phase) in [(0, 11, Phase::Running), (1, 11, Phase::Running), (2, 11, Phase::Failed)] {
            scene.set(&format!("learner-0-{attempt}"), terminated(1, "Error", "boom"));
            assert_eq!(scene.plan().status.phase, phase);
            scene.remove(&format!("learner-0-{attempt}"));
            scene.set(&format!("learner-0-{}", attempt + 1), running());
            scene.reading().progress = Some(progress(updates));
            scene.plan();
        }
    }

    #[test]
    fn an_actor_that_was_sent_home_is_replaced_only_if_the_learners_stay() {
        let mut scene = Scene::training();
        scene.set("actor-0-0", solved(&[]));
        let waiting = scene.plan();
        assert!(waiting.is_idle(), "{waiting:?}");
        scene.now = waiting.revisit.unwrap();
        scene.now = scene.plan().revisit.unwrap();
        assert_eq!(scene.plan().created(), ["actor-0-1"]);
    }
}
