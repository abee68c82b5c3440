//! Suspends a job by letting its learners write a checkpoint and then freeing its pods, and resumes it later.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use rljob_config::{outcome::Outcome, wait::Stage};
use rljob_crds::status::{Phase, SUSPENDED};

use super::{Pass, after, conditions};
use crate::{
    cause::Cause,
    names::Role,
    observe::{State, Worker},
    render::Blueprint,
};

/// How long learners have to stop after a suspension, unless they report that they are waiting for storage. After that
/// they get SIGTERM, on which they also write a checkpoint.
const PATIENCE_SECONDS: i64 = 60;

/// Suspends or resumes the job. Returns whether the job is suspended or being suspended.
pub fn hold(pass: &mut Pass, blueprint: &Blueprint) -> bool {
    if blueprint.spec.suspend != Some(true) {
        resume(pass);
        return false;
    }
    let mut workers = pass.observed.workers.iter().map(AsRef::as_ref);
    if !workers.any(|worker: &Worker| worker.gone_by.is_none_or(|time| pass.awaits(time))) {
        let status = &mut pass.decision.status;
        let starts: u64 = status.learners.starts.iter().map(|&count| u64::from(count)).sum();
        let restarts = status.progress.as_ref().map_or(0, |progress| progress.learner_restarts);
        status.learners.resumed_starts = Some(starts.saturating_sub(restarts)).filter(|&count| count > 0);
        let lost = status.storage.as_ref().and_then(|storage| storage.lost.as_ref());
        let latest = status.checkpoint.as_ref().and_then(|saving| saving.latest.as_ref());
        let message = match latest.filter(|_| latest != lost) {
            Some(latest) => format!("it will resume from {latest}"),
            None if blueprint.spec.has_own_trainer() => "its pods will start again".into(),
            None if status.progress.is_some() => "it has no checkpoint, so it will start again from nothing".into(),
            None => "it has not trained yet".into(),
        };
        conditions::suspend(pass, Cause::new("Suspended", message));
        return true;
    }

    let cause = Cause::new("Suspending", "waiting for a checkpoint, and for the pods to go");
    conditions::set(pass, SUSPENDED, None, &cause);
    if blueprint.spec.has_own_trainer() || !(blueprint.has_storage() && is_saving(pass)) {
        let live = pass.observed.workers.iter().filter(|worker| !worker.deleting);
        pass.decision.delete.extend(live.map(|worker| worker.as_ref().into()));
    }
    true
}

fn is_saving(pass: &mut Pass) -> bool {
    let learners: Vec<_> = pass.current(Role::Learner).filter(|learner| !learner.deleting).collect();
    let running = learners.iter().filter(|learner| matches!(learner.state, State::Running { .. })).count();
    let done = learners.iter().filter_map(|it| it.exit()).filter(|it| it.outcome.reason == Outcome::SUSPENDED).count();
    let status = &pass.decision.status;
    let can_save = status.phase == Phase::Running && running > 0 && running + done == status.learners.desired as usize;
    let since = conditions::find(pass, SUSPENDED).map_or(pass.now, |condition| condition.last_transition_time.0);
    let hold = pass.observed.reading.as_ref().and_then(|reading| reading.hold.as_ref());
    can_save && (pass.awaits(after(since, PATIENCE_SECONDS)) || hold.is_some_and(|hold| hold.stage == Stage::Storage))
}

fn resume(pass: &mut Pass) {
    if conditions::find(pass, SUSPENDED).is_none_or(|condition| condition.status == "False") {
        return;
    }
    let (status, cause) = (&mut pass.decision.status, Cause::new("Resumed", "suspend is no longer set"));
    (status.start_time, status.quiet_since) = (Some(Time(pass.now)), Some(Time(pass.now)));
    if status.phase == Phase::Suspended {
        status.phase = Phase::Pending;
    }
    conditions::set(pass, SUSPENDED, Some(false), &cause);
    pass.inform(cause);
}

#[cfg(test)]
mod tests {
    use rljob_config::{outcome::CheckpointStatus, wait::WaitReason};
    use serde_json::json;

    use super::*;
    use crate::{
        observe::Volume,
        testing::{Scene, config, exited},
    };

    const PODS: [&str; 4] = ["learner-0-0", "learner-1-0", "actor-0-0", "actor-1-0"];

    fn suspending(storage: serde_json::Value) -> Scene {
        let mut scene = Scene::new(json!({"storage": storage, "activeDeadlineSeconds": 1000}));
        scene.observed.volume = Some(Volume::Shared);
        let mut scene = scene.trained();
        scene.edit(|spec| spec.suspend = Some(true));
        scene
    }

    #[test]
    fn pods_go_after_the_checkpoint_and_come_back_with_no_failure_counted() {
        let mut scene = suspending(json!({"claimName": "runs"}));
        let decision = scene.plan();
        assert!(decision.delete.is_empty() && decision.poll.unwrap().limits.suspend);
        let saving =
            Some(CheckpointStatus { latest: Some("/x/7".into()), updates: Some(7), ..CheckpointStatus::default() });
        scene.set("learner-1-0", exited(&Outcome::failure(Outcome::SUSPENDED, "", true)));
        assert!(scene.plan().is_idle());
        scene.set("learner-0-0", exited(&Outcome { saving, ..Outcome::failure(Outcome::SUSPENDED, "", true) }));
        assert_eq!(scene.plan().deleted(), PODS);

        scene.observed.workers.clear();
        scene.observed.reading = None;
        scene.wait(5000);
        let decision = scene.plan();
        assert_eq!(
            (decision.status.phase, decision.message("Suspended")),
            (Phase::Suspended, "it will resume from /x/7")
        );
        assert!(scene.plan().is_idle());
        scene.edit(|spec| spec.suspend = None);
        let decision = scene.plan();
        assert_eq!(decision.created(), PODS.map(|pod| format!("{}1", &pod[..pod.len() - 1])));
        assert_eq!((decision.condition("Suspended").0, decision.status.learners.failures), ("False", 0));
        let rljob_config::worker::Role::Learner(plan) = config(&decision.create[0].manifest).role else { panic!() };
        assert_eq!(plan.resumed_starts, 2);
    }

    #[test]
    fn learners_are_waited_for_beyond_a_minute_only_while_their_storage_fails() {
        let mut scene = suspending(json!({"claimName": "runs"}));
        scene.reading().hold =
            Some(WaitReason { stage: Stage::Storage, what: "it".into(), learners: vec![], actors: vec![] });
        scene.now = scene.plan().revisit.unwrap();
        assert!(scene.plan().delete.is_empty());
        scene.reading().hold = None;
        assert_eq!(scene.plan().deleted(), PODS);
    }

    #[test]
    fn a_job_with_no_storage_is_told_that_it_will_start_again() {
        let mut scene = suspending(json!({"ephemeral": true}));
        assert_eq!(scene.plan().deleted(), PODS);
        scene.observed.workers.clear();
        assert!(scene.plan().message("Suspended").ends_with("start again from nothing"));
    }

    #[test]
    fn a_job_that_is_created_suspended_gets_no_pods() {
        let decision = Scene::new(json!({"suspend": true})).plan();
        assert!(decision.create.is_empty() && decision.status.phase == Phase::Suspended);
    }
}
