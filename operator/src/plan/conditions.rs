//! Reports in conditions and Events what a job is doing or waiting for.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use rljob_crds::{
    RLJobSpec,
    status::{Phase, STALLED, SUSPENDED, WORKERS_READY},
};
use rljob_supervision::poll_result::Unresponsive;

use super::Pass;
use crate::{cause::Cause, names::Role, observe::State};

const RUNNING: &str = "Running";

/// Sets the conditions of an unfinished job that is only waiting for its learners to exit.
pub fn describe_ending(pass: &mut Pass) {
    let phase = pass.decision.status.phase;
    if !phase.is_finished() {
        set_running(pass, Some(phase == Phase::Running), Cause::new("Finishing", "waiting for the learners to exit"));
    }
}

/// Sets the conditions of a job that should be training.
pub fn describe(pass: &mut Pass, spec: &RLJobSpec) {
    let training = pass.decision.status.phase == Phase::Running;
    let (learners, actors) = (&pass.decision.status.learners, &pass.decision.status.actors);
    let all_ready = learners.ready >= learners.desired && actors.ready >= actors.desired;
    let counts = format!(
        "{} of {} learners and {} of {} actors are ready",
        learners.ready, learners.desired, actors.ready, actors.desired
    );

    let done = pass.current(Role::Learner).filter(|learner| learner.succeeded()).count() as u32;
    let lacks_a_learner = learners.ready + done < learners.desired;

    let obstacle = obstacle(pass);
    let workers = match (&obstacle, back_off(pass)) {
        (Some(cause), _) => cause.clone(),
        _ if all_ready => Cause::new("AllReady", &counts),
        (_, Some(cause)) => cause,
        _ => Cause::new("Starting", &counts),
    };
    if set(pass, WORKERS_READY, Some(all_ready && obstacle.is_none()), &workers) && obstacle.is_some() {
        pass.warn(workers.clone());
    }

    let reading = pass.observed.reading.as_ref();
    if training && lacks_a_learner {
        return set_running(
            pass,
            Some(false),
            Cause::new("Recovering", format!("a learner is missing: {}", workers.message)),
        );
    }
    if let Some(Unresponsive { message, .. }) = reading.and_then(|reading| reading.silent.first()) {
        let message = format!(
            "{message}. Progress and edits of stop need the operator to reach the learners; check any NetworkPolicy"
        );
        return set_running(pass, None, Cause::new("Unreachable", message));
    }
    let waiting = reading.and_then(|reading| reading.waiting.as_ref()).map(|what| Cause::new("Waiting", what));
    if !training {
        set_running(pass, Some(false), obstacle.or(waiting).unwrap_or_else(|| Cause::new("Starting", counts)));
    } else if reading.is_some() || spec.has_own_trainer() {
        // Without a poll result the operator has just restarted, so the existing condition is kept.
        set_running(pass, Some(true), waiting.unwrap_or_else(|| Cause::new("Training", "the learners are training")));
    }
}

/// Ends the job permanently as `Complete` or `Failed`, and sets its final conditions.
pub fn conclude(pass: &mut Pass, cause: Cause) {
    stand_down(pass, &cause);
    pass.decision.status.conditions.retain(|condition| condition.type_ != SUSPENDED);
    pass.decision.status.conditions.iter_mut().for_each(|condition| condition.observed_generation = None);
    if pass.decision.status.phase == Phase::Complete {
        set(pass, "Complete", Some(true), &cause);
        pass.inform(cause);
    } else {
        set(pass, "Failed", Some(true), &cause);
        pass.warn(cause);
    }
}

/// Sets the phase and conditions of a suspended job whose pods have been freed.
pub fn suspend(pass: &mut Pass, cause: Cause) {
    pass.decision.status.phase = Phase::Suspended;
    stand_down(pass, &cause);
    if set(pass, SUSPENDED, Some(true), &cause) {
        pass.inform(cause);
    }
}

fn stand_down(pass: &mut Pass, cause: &Cause) {
    pass.decision.status.conditions.retain(|condition| ![WORKERS_READY, STALLED].contains(&condition.type_.as_str()));
    set(pass, RUNNING, Some(false), cause);
}

/// Sets the `Stalled` condition. Without a cause, the job is making progress.
pub fn set_stalled(pass: &mut Pass, cause: Option<Cause>) {
    match cause {
        Some(cause) if set(pass, STALLED, Some(true), &cause) => pass.warn(cause),
        Some(_) => {}
        None => _ = set(pass, STALLED, Some(false), &Cause::new("Progressing", "the learners are making updates")),
    }
}

pub fn find<'a>(pass: &'a Pass, kind: &str) -> Option<&'a Condition> {
    pass.decision.status.conditions.iter().find(|condition| condition.type_ == kind)
}

/// Sets the `Running` condition. A `value` of `None` means that the operator cannot tell, which also raises a warning.
pub fn set_running(pass: &mut Pass, value: Option<bool>, cause: Cause) {
    if set(pass, RUNNING, value, &cause) && value.is_none() {
        pass.warn(cause);
    }
}

/// Returns the cluster's explanation of why a pod cannot be created or started. Learners take precedence over actors.
fn obstacle(pass: &Pass) -> Option<Cause> {
    let mut workers = pass.observed.workers.iter().filter(|worker| !worker.deleting);
    let stuck = workers.find_map(|worker| match &worker.state {
        State::Starting { obstacle } => Some(obstacle.as_ref()?.of(&worker.name)),
        _ => None,
    });
    pass.observed.refusal.as_ref().map(|refusal| refusal.cause.clone()).or(stuck)
}

fn back_off(pass: &Pass) -> Option<Cause> {
    [Role::Learner, Role::Actor].into_iter().find_map(|role| {
        let retry = pass.pool(role).retries.iter().find(|retry| retry.not_before.0 > pass.now)?;
        let (index, time, last) = (retry.index, retry.not_before.0, pass.pool(role).last_failure.as_ref()?);
        Some(Cause::new("BackOff", format!("{role} {index} starts again at {time}. The latest failure is {last}")))
    })
}

/// Sets a condition, and returns whether its reason is new. The transition time changes only when the value does.
pub fn set(pass: &mut Pass, kind: &str, value: Option<bool>, cause: &Cause) -> bool {
    let mut new = Condition {
        type_: kind.into(),
        status: value.map_or("Unknown", |value| if value { "True" } else { "False" }).into(),
        reason: cause.reason.clone(),
        message: cause.message.clone(),
        last_transition_time: Time(pass.now),
        // A final condition has no generation, since `kubectl wait` would ignore it after a later edit of the spec.
        observed_generation: Some(pass.job.generation).filter(|_| !pass.decision.status.phase.is_finished()),
    };
    let conditions = &mut pass.decision.status.conditions;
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

    use crate::testing::{Scene, running, waiting};

    #[test]
    fn a_scheduling_error_reaches_the_conditions_and_one_event() {
        let mut scene = Scene::new(json!({}));
        let condition =
            json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "no GPU is free"});
        scene.set("learner-1-0", json!({"conditions": [condition]}));
        let decision = scene.plan();
        assert_eq!(decision.condition("Running"), ("False", "Unschedulable"));
        assert_eq!(decision.message("WorkersReady"), "job-learner-1-0: no GPU is free");
        assert_eq!(decision.warnings(), ["Unschedulable"]);
        assert_eq!(scene.plan().events, []);
    }

    #[test]
    fn an_actor_that_cannot_start_is_reported_while_training_goes_on() {
        let mut scene = Scene::training();
        scene.set("actor-1-0", waiting("ErrImagePull", "not found"));
        let decision = scene.plan();
        assert_eq!(decision.condition("Running"), ("True", "Training"));
        assert_eq!(decision.condition("WorkersReady"), ("False", "ErrImagePull"));
        scene.set("actor-1-0", waiting("ImagePullBackOff", "backing off"));
        assert_eq!(scene.plan().events, []);
        scene.set("actor-1-0", waiting("ContainerCreating", ""));
        assert_eq!(scene.plan().condition("WorkersReady"), ("False", "Starting"));
        scene.set("actor-1-0", running());
        assert_eq!(scene.plan().condition("WorkersReady"), ("True", "AllReady"));
    }

    #[test]
    fn the_transition_time_follows_the_value_and_not_the_reason() {
        let mut scene = Scene::training();
        let began = scene.now;
        scene.wait(60);
        scene.reading().waiting = Some("waiting for actors".into());
        let decision = scene.plan();
        assert_eq!(decision.message("Running"), "waiting for actors");
        assert_eq!(decision.find("Running").last_transition_time.0, began);

        let message = "learner 1 at 10.0.0.1:7350: refused".into();
        scene.reading().silent =
            vec![super::Unresponsive { learner: 1, message, frozen_seconds: None, has_served: true }];
        let decision = scene.plan();
        assert_eq!(decision.condition("Running"), ("Unknown", "Unreachable"));
        assert_eq!(decision.find("Running").last_transition_time.0, scene.now);
    }

    #[test]
    fn restarting_the_operator_changes_no_status() {
        let mut scene = Scene::training();
        let before = scene.job.status.clone();
        scene.observed.reading = None;
        assert_eq!(scene.plan().status, before);
    }
}
