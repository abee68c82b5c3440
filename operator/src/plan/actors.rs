//! Keeps one live pod for each actor index below the desired count.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use rljob_crds::status::Retry;

use super::{Failure, Pass, after, started};
use crate::{
    cause::Cause,
    names::{Role, WorkerId},
    observe::{Exit, State, Worker},
};

/// The failures in a row of one actor that fail the job. The waits between them double from one second.
const MAX_FAILURES: u32 = 6;
/// An actor that has run for this long starts its count again.
const STABLE_SECONDS: i64 = 600;
/// Actors that are told that the job is over exit a little before the learners do.
const FAREWELL_SECONDS: i64 = 60;

type Retries = BTreeMap<u32, Retry>;

/// Gives the actors to start.
pub fn tend(pass: &mut Pass) -> Result<Vec<WorkerId>, Failure> {
    let (before, desired) = (&pass.job.status, pass.decision.status.actors.desired);
    if before.pinned.is_some() && before.actors.desired != desired {
        pass.inform(Cause::new("Scaled", format!("actors: from {} to {desired}", before.actors.desired)));
    }
    let retries = before.actors.retries.iter().filter(|retry| retry.index < desired);
    let mut retries: Retries = retries.map(|retry| (retry.index, retry.clone())).collect();
    let mut vacant = vec![true; desired as usize];
    for actor in pass.observed.of(Role::Actor) {
        let WorkerId { index, attempt, .. } = actor.id;
        let is_latest = attempt.saturating_add(1) == started(&pass.decision.status.actors.starts, index);
        // A pod that is being deleted may be on a dead node, so its successor does not wait for it.
        if index < desired && is_latest && actor.disruption.is_none() && holds_its_place(pass, actor, &mut retries)? {
            vacant[index as usize] = false;
        } else if !actor.deleting {
            pass.decision.delete.push(actor.into());
        }
    }
    let status = &pass.decision.status.actors;
    if let Some(message) = status.last_failure.as_ref().filter(|_| status.failures > before.actors.failures) {
        pass.warn(Cause::new("ActorFailed", message));
    }

    let mut wanted = Vec::new();
    for (index, _) in (0..).zip(vacant).filter(|(_, vacant)| *vacant) {
        if !retries.get(&index).is_some_and(|retry| pass.awaits(retry.not_before.0)) {
            let attempt = started(&pass.decision.status.actors.starts, index);
            wanted.push(WorkerId { role: Role::Actor, index, attempt });
        }
    }
    pass.decision.status.actors.retries = retries.into_values().collect();
    Ok(wanted)
}

fn holds_its_place(pass: &mut Pass, actor: &Worker, retries: &mut Retries) -> Result<bool, Failure> {
    match &actor.state {
        State::Starting { .. } => {}
        State::Running { since, .. } => {
            if retries.contains_key(&actor.id.index) && !pass.awaits(after(*since, STABLE_SECONDS)) {
                retries.remove(&actor.id.index);
            }
        }
        State::Exited(exit) if exit.outcome.success && pass.awaits(after(exit.at, FAREWELL_SECONDS)) => {}
        State::Exited(exit) => return count_failure(pass, actor, exit, retries).map(|()| false),
    }
    Ok(true)
}

/// The count reaches the status before the pod is deleted, and the attempt beside it keeps it from counting twice.
fn count_failure(pass: &mut Pass, actor: &Worker, exit: &Exit, retries: &mut Retries) -> Result<(), Failure> {
    let WorkerId { index, attempt, .. } = actor.id;
    let failures = match retries.get(&index) {
        Some(retry) if retry.attempt == attempt => return Ok(()),
        earlier => earlier.map_or(0, |retry| retry.failures).saturating_add(1),
    };
    let status = &mut pass.decision.status.actors;
    status.failures = status.failures.saturating_add(1);
    status.last_failure = Some(exit.cause().of(&actor.name).message);
    if failures >= MAX_FAILURES {
        let message = format!("actor {index} failed {failures} times in a row, lastly: {}", exit.cause().message);
        return Err(Failure::of(&actor.name, &Cause::new("BackoffLimitExceeded", message)));
    }
    let not_before = Time(after(pass.now, 1 << (failures - 1)));
    retries.insert(index, Retry { index, attempt, failures, not_before });
    Ok(())
}

#[cfg(test)]
mod tests {
    use rljob_crds::status::Phase;

    use super::*;
    use crate::testing::{Scene, preempted, running, solved, terminated};

    /// Crashes actor 0 and waits until it is replaced. Gives the wait.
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
        assert_eq!((0..5).map(|attempt| crash(&mut scene, attempt)).collect::<Vec<_>>(), [1, 2, 4, 8, 16]);
        scene.set("actor-0-5", terminated(1, "Error", "boom"));
        let decision = scene.plan();
        assert_eq!(decision.condition("Failed"), ("True", "BackoffLimitExceeded"));
        assert!(decision.message("Failed").ends_with("boom") && decision.status.actors.failures == 6);
        assert_eq!(decision.deleted(), ["actor-1-0"]);
    }

    #[test]
    fn a_long_run_clears_the_failures_in_a_row() {
        let mut scene = Scene::training();
        crash(&mut scene, 0);
        scene.set("actor-0-1", running());
        scene.now = scene.plan().revisit.unwrap();
        scene.plan();
        assert_eq!(crash(&mut scene, 1), 1);
    }

    #[test]
    fn disruptions_are_replaced_at_once_and_never_counted() {
        let mut scene = Scene::training();
        for attempt in 0..3 * MAX_FAILURES {
            let pod = format!("actor-0-{attempt}");
            scene.set(&pod, running());
            scene.plan();
            match attempt % 3 {
                0 => scene.set(&pod, preempted()),
                // As on a dead node, these pods stay.
                1 => scene.mark_deleted(&pod),
                _ => scene.remove(&pod),
            }
            assert_eq!(scene.plan().created(), [format!("actor-0-{}", attempt + 1)]);
        }
        assert_eq!((scene.job.status.phase, scene.job.status.actors.failures), (Phase::Running, 0));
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
