//! Manages the learners of a user-supplied trainer. They start, fail and finish as one group, and their exit codes
//! decide the job's outcome.

use rljob_config::outcome::Outcome;
use rljob_crds::{RLJobSpec, status::Phase};

use super::{
    conditions,
    context::{Context, after, started},
    failure::Failure,
    retries, workers,
};
use crate::{
    cause::Cause,
    names::{Role, WorkerId},
    observe::Worker,
    render::PodBuilder,
};

/// The count of failures is reset once a group has run for this long.
const STABLE_SECONDS: i64 = 600;

/// Returns how many groups the job has had, and the pods of the latest group.
fn group<'a>(context: &Context<'a>) -> (u32, Vec<&'a Worker>) {
    let groups = context.decision.status.learners.starts.iter().copied().max().unwrap_or(0);
    (groups, context.current(Role::Learner).filter(|learner| learner.id.attempt + 1 == groups).collect())
}

/// Completes the job if all learners have succeeded or `stop.seconds` has passed. Returns whether it completed the job.
pub fn complete(context: &mut Context, builder: &PodBuilder) -> bool {
    // Disrupted learners are ignored, since a learner that is told to stop may exit with code 0.
    let members: Vec<_> = group(context).1.into_iter().filter(|learner| learner.disruption.is_none()).collect();
    let all_present = members.len() == builder.learners() as usize;
    let since = |learner: &&Worker| learner.running_since();
    let all_began = all_present && members.iter().all(|learner| since(learner).is_some() || learner.succeeded());
    if all_began && context.decision.status.phase == Phase::Pending {
        context.decision.status.phase = Phase::Running;
    }
    let limit = builder.spec.stop.seconds.zip(members.iter().filter_map(since).max()).filter(|_| all_began);
    let cause = match limit {
        _ if all_present && members.iter().all(|learner| learner.succeeded()) => {
            Cause::new(Outcome::LEARNERS_SUCCEEDED, "every learner exited with code 0")
        }
        Some((seconds, since)) if !context.requeue_if_before(after(since, seconds.ceil() as i64)) => {
            Cause::new(Outcome::SECONDS_REACHED, format!("the learners ran for the {seconds} s of stop.seconds"))
        }
        _ => return false,
    };
    conditions::finish(context, Phase::Complete, cause);
    true
}

/// Restarts the whole group if a learner has failed or is gone. Returns the learners to start.
pub fn sync(context: &mut Context, spec: &RLJobSpec) -> Result<Vec<WorkerId>, Failure> {
    let (groups, members) = group(context);
    let learners = &context.decision.status.learners;
    let desired = learners.desired;
    let not_started: Vec<_> = (0..desired).filter(|&index| started(&learners.starts, index) < groups.max(1)).collect();
    let id = |index, attempt| WorkerId { role: Role::Learner, index, attempt };
    // When one learner is disrupted the others fail too, and those failures are not counted.
    let is_disrupted = members.len() + not_started.len() < desired as usize
        || members.iter().any(|learner| learner.disruption.is_some());
    let failures =
        members.iter().filter_map(|learner| Some((learner, learner.exit().filter(|exit| !exit.outcome.success)?)));
    let first_failure = failures.min_by_key(|(_, exit)| exit.at);
    let needs_restart = is_disrupted || first_failure.is_some();
    if let Some((learner, exit)) = first_failure.filter(|_| !is_disrupted) {
        retries::count_against(context, id(0, learner.id.attempt), learner, &exit.cause(), spec.backoff_limit())?;
    }
    let is_stable = |context: &mut Context, learner: &Worker| {
        learner.running_since().is_some_and(|since| !context.requeue_if_before(after(since, STABLE_SECONDS)))
    };
    if !needs_restart
        && retries::find(context, id(0, 0)).is_some()
        && members.iter().any(|learner| is_stable(context, learner))
    {
        context.decision.status.learners.retries.clear();
    }
    workers::publish_events(context, Role::Learner);

    let mut is_terminating = false;
    for learner in
        context.observed.with_role(Role::Learner).filter(|learner| needs_restart || learner.id.attempt + 1 != groups)
    {
        workers::delete_pod(context, learner);
        is_terminating |= workers::is_saving(context, learner);
    }
    let is_backing_off = retries::is_backing_off(context, id(0, 0));
    Ok(match needs_restart {
        false => not_started.into_iter().map(|index| id(index, groups.saturating_sub(1))).collect(),
        true if is_terminating || is_backing_off => Vec::new(),
        true => (0..desired).map(|index| id(index, groups)).collect(),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::{Fixture, preempted, running, terminated};

    fn fixture(mut sections: Value) -> Fixture {
        let template = json!({"spec": {"containers": [{"name": "trainer", "image": "mine"}]}});
        sections["environment"] = Value::Null;
        sections["learners"] = json!({"replicas": 2, "template": template});
        sections["stop"] = sections.get("stop").cloned().unwrap_or(json!({}));
        let mut fixture = Fixture::new(sections);
        assert_eq!(fixture.plan().created(), ["learner-0-0", "learner-1-0"]);
        ["learner-0-0", "learner-1-0"].into_iter().for_each(|pod| fixture.set(pod, running()));
        assert_eq!(fixture.plan().condition("Running"), ("True", "Training"));
        fixture
    }

    #[test]
    fn the_job_completes_only_when_every_learner_has_exited_0() {
        let mut fixture = fixture(json!({}));
        fixture.set("learner-0-0", terminated(0, "Completed", ""));
        fixture.wait(9999);
        assert!(fixture.plan().condition("Running") == ("True", "Training") && fixture.plan().create.is_empty());
        fixture.set("learner-1-0", terminated(0, "Completed", ""));
        assert_eq!(fixture.plan().condition("Complete"), ("True", "LearnersSucceeded"));
    }

    #[test]
    fn one_failure_restarts_them_all_once_none_runs_and_counts_once_whoever_it_was() {
        let mut fixture = fixture(json!({"backoffLimit": 1}));
        fixture.set("learner-1-0", terminated(137, "OOMKilled", ""));
        let decision = fixture.plan();
        assert!(decision.delete.iter().all(|pod| pod.grace_seconds.is_none()));
        assert!(decision.deleted() == ["learner-0-0", "learner-1-0"] && decision.create.is_empty());
        fixture.terminate("learner-0-0", 60, terminated(1, "Error", "a peer is gone"));
        assert_eq!(
            (fixture.plan().created(), fixture.job.status.learners.failures),
            (vec!["learner-0-1", "learner-1-1"], 1)
        );
        fixture.observed.workers.clear();
        fixture.set("learner-1-1", running());
        assert_eq!(fixture.plan().created(), ["learner-0-1"]);
        fixture.set("learner-0-1", terminated(3, "Error", "boom"));
        assert_eq!(fixture.plan().condition("Failed"), ("True", "BackoffLimitExceeded"));
    }

    #[test]
    fn a_disruption_restarts_them_all_and_is_not_counted() {
        let mut fixture = fixture(json!({"backoffLimit": 0}));
        fixture.set("learner-0-0", preempted());
        fixture.set("learner-1-0", terminated(1, "Error", "a peer is gone"));
        assert_eq!(fixture.plan().created(), ["learner-0-1", "learner-1-1"]);
    }

    #[test]
    fn stop_seconds_completes_the_job_and_stops_its_learners() {
        let mut fixture = fixture(json!({"stop": {"seconds": 90}}));
        fixture.now = fixture.plan().requeue_at.unwrap();
        let decision = fixture.plan();
        assert_eq!((decision.status.phase, decision.stopped().len()), (Phase::Complete, 2));
    }
}
