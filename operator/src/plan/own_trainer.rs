//! Manages the learners of a user-supplied trainer. They start, fail and finish as one group, and their exit codes
//! decide the job's outcome.

use rljob_config::outcome::Outcome;
use rljob_crds::{RLJobSpec, status::Phase};

use super::{Failure, Pass, after, retries, started, workers};
use crate::{
    cause::Cause,
    names::{Role, WorkerId},
    observe::Worker,
    render::Blueprint,
};

/// The count of failures is reset once a group has run for this long.
const STABLE_SECONDS: i64 = 600;

/// Returns how many groups the job has had, and the pods of the latest group.
fn group<'a>(pass: &Pass<'a>) -> (u32, Vec<&'a Worker>) {
    let rounds = pass.decision.status.learners.starts.iter().copied().max().unwrap_or(0);
    (rounds, pass.current(Role::Learner).filter(|learner| learner.id.attempt + 1 == rounds).collect())
}

/// Completes the job if all learners have succeeded or `stop.seconds` has passed. Returns whether it completed the job.
pub fn complete(pass: &mut Pass, blueprint: &Blueprint) -> bool {
    // Disrupted learners are ignored, since a learner that is told to stop may exit with code 0.
    let members: Vec<_> = group(pass).1.into_iter().filter(|learner| learner.disruption.is_none()).collect();
    let is_whole = members.len() == blueprint.learners() as usize;
    let since = |learner: &&Worker| learner.running_since();
    let all_began = is_whole && members.iter().all(|learner| since(learner).is_some() || learner.succeeded());
    if all_began && pass.decision.status.phase == Phase::Pending {
        pass.decision.status.phase = Phase::Running;
    }
    let limit = blueprint.spec.stop.seconds.zip(members.iter().filter_map(since).max()).filter(|_| all_began);
    let cause = match limit {
        _ if is_whole && members.iter().all(|learner| learner.succeeded()) => {
            Cause::new(Outcome::LEARNERS_SUCCEEDED, "every learner exited with code 0")
        }
        Some((seconds, since)) if !pass.awaits(after(since, seconds.ceil() as i64)) => {
            Cause::new(Outcome::SECONDS_REACHED, format!("the learners ran for the {seconds} s of stop.seconds"))
        }
        _ => return false,
    };
    pass.finish(Phase::Complete, cause);
    true
}

/// Restarts the whole group if a learner has failed or is gone. Returns the learners to start.
pub fn tend(pass: &mut Pass, spec: &RLJobSpec) -> Result<Vec<WorkerId>, Failure> {
    let ((rounds, members), pool) = (group(pass), &pass.decision.status.learners);
    let (desired, unseen) =
        (pool.desired, (0..pool.desired).filter(|&index| started(&pool.starts, index) < rounds.max(1)));
    let unseen: Vec<_> = unseen.collect();
    let id = |index, attempt| WorkerId { role: Role::Learner, index, attempt };
    // When one learner is disrupted the others fail too, and those failures are not counted.
    let is_disrupted =
        members.len() + unseen.len() < desired as usize || members.iter().any(|it| it.disruption.is_some());
    let failures =
        members.iter().filter_map(|learner| Some((learner, learner.exit().filter(|it| !it.outcome.success)?)));
    let first_failure = failures.min_by_key(|(_, exit)| exit.at);
    let is_broken = is_disrupted || first_failure.is_some();
    if let Some((learner, exit)) = first_failure.filter(|_| !is_disrupted) {
        retries::count_against(pass, id(0, learner.id.attempt), learner, &exit.cause(), spec.backoff_limit())?;
    }
    let is_stable = |pass: &mut Pass, learner: &Worker| {
        learner.running_since().is_some_and(|since| !pass.awaits(after(since, STABLE_SECONDS)))
    };
    if !is_broken && retries::find(pass, id(0, 0)).is_some() && members.iter().any(|learner| is_stable(pass, learner)) {
        pass.decision.status.learners.retries.clear();
    }
    workers::announce(pass, Role::Learner);

    let mut lingers = false;
    for learner in pass.observed.of(Role::Learner).filter(|it| is_broken || it.id.attempt + 1 != rounds) {
        workers::dismiss(pass, learner);
        lingers |= workers::is_saving(pass, learner);
    }
    let rests = retries::is_resting(pass, id(0, 0));
    Ok(match is_broken {
        false => unseen.into_iter().map(|index| id(index, rounds.saturating_sub(1))).collect(),
        true if lingers || rests => Vec::new(),
        true => (0..desired).map(|index| id(index, rounds)).collect(),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::{Scene, preempted, running, terminated};

    fn scene(mut sections: Value) -> Scene {
        let template = json!({"spec": {"containers": [{"name": "trainer", "image": "mine"}]}});
        (sections["environment"], sections["learners"]) = (Value::Null, json!({"replicas": 2, "template": template}));
        sections["stop"] = sections.get("stop").cloned().unwrap_or(json!({}));
        let mut scene = Scene::new(sections);
        assert_eq!(scene.plan().created(), ["learner-0-0", "learner-1-0"]);
        ["learner-0-0", "learner-1-0"].into_iter().for_each(|pod| scene.set(pod, running()));
        assert_eq!(scene.plan().condition("Running"), ("True", "Training"));
        scene
    }

    #[test]
    fn the_job_completes_only_when_every_learner_has_exited_0() {
        let mut scene = scene(json!({}));
        scene.set("learner-0-0", terminated(0, "Completed", ""));
        scene.wait(9999);
        assert!(scene.plan().condition("Running") == ("True", "Training") && scene.plan().create.is_empty());
        scene.set("learner-1-0", terminated(0, "Completed", ""));
        assert_eq!(scene.plan().condition("Complete"), ("True", "LearnersSucceeded"));
    }

    #[test]
    fn one_failure_restarts_them_all_once_none_runs_and_counts_once_whoever_it_was() {
        let mut scene = scene(json!({"backoffLimit": 1}));
        scene.set("learner-1-0", terminated(137, "OOMKilled", ""));
        let decision = scene.plan();
        assert!(decision.delete.iter().all(|pod| pod.grace_seconds.is_none()));
        assert!(decision.deleted() == ["learner-0-0", "learner-1-0"] && decision.create.is_empty());
        scene.terminate("learner-0-0", 60, terminated(1, "Error", "a peer is gone"));
        assert_eq!(
            (scene.plan().created(), scene.job.status.learners.failures),
            (vec!["learner-0-1", "learner-1-1"], 1)
        );
        scene.observed.workers.clear();
        scene.set("learner-1-1", running());
        assert_eq!(scene.plan().created(), ["learner-0-1"]);
        scene.set("learner-0-1", terminated(3, "Error", "boom"));
        assert_eq!(scene.plan().condition("Failed"), ("True", "BackoffLimitExceeded"));
    }

    #[test]
    fn a_disruption_restarts_them_all_and_is_not_counted() {
        let mut scene = scene(json!({"backoffLimit": 0}));
        scene.set("learner-0-0", preempted());
        scene.set("learner-1-0", terminated(1, "Error", "a peer is gone"));
        assert_eq!(scene.plan().created(), ["learner-0-1", "learner-1-1"]);
    }

    #[test]
    fn stop_seconds_completes_the_job_and_stops_its_learners() {
        let mut scene = scene(json!({"stop": {"seconds": 90}}));
        scene.now = scene.plan().revisit.unwrap();
        let decision = scene.plan();
        assert_eq!((decision.status.phase, decision.halted().len()), (Phase::Complete, 2));
    }
}
