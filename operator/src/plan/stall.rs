//! Reports what a stalled job is waiting for, and restarts the workers that are to blame.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use rljob_crds::{RLJobSpec, status::Phase};
use rljob_supervision::{poll_result::PollResult, stall};

use super::{Failure, Pass, after, conditions, retries};
use crate::{cause::Cause, names::Role, observe::Worker};

pub fn check(pass: &mut Pass, spec: &RLJobSpec) -> Result<(), Failure> {
    let running_since = |worker: &Worker| worker.running_since().filter(|_| !worker.deleting);
    let starts: Vec<_> = pass.current(Role::Learner).filter_map(running_since).collect();
    let status = &pass.decision.status;
    let all_run = starts.len() == status.learners.desired as usize;
    // Until all learners run, the job may be waiting in a scheduler's queue for a long time.
    if status.phase == Phase::Pending && !all_run {
        return Ok(());
    }
    let Some(since) = starts.into_iter().chain(status.quiet_since.as_ref().map(|time| time.0)).max() else {
        return Ok(());
    };
    let deadline = i64::from(spec.progress_deadline_seconds());
    let (is_due, quiet) = (!pass.awaits(after(since, deadline)), pass.now.duration_since(since).as_secs_f64());

    let reading = pass.observed.reading.as_ref();
    reading.map_or(Ok(()), |reading| replace_idle_actors(pass, spec, reading, quiet))?;
    let Some(stall) = reading.and_then(|reading| stall::judge(reading, quiet, deadline as f64)) else {
        if is_due && !all_run {
            let message = format!("no update for {deadline} s (progressDeadlineSeconds): waiting for a learner's pod");
            conditions::set_stalled(pass, Some(Cause::new("Starting", message)));
        }
        return Ok(());
    };
    let cause = Cause::new(&stall.reason, &stall.message);
    conditions::set_stalled(pass, Some(cause.clone()));
    for worker in pass.current(Role::Learner).chain(pass.current(Role::Actor)) {
        let is_stuck = running_since(worker).is_some_and(|since| match worker.id.role {
            Role::Learner => stall.learners.contains(&worker.id.index),
            Role::Actor => stall.blames_actor(worker.id.index) && !pass.awaits(after(since, deadline)),
        });
        if is_stuck {
            retries::count(pass, worker, &cause, spec.backoff_limit())?;
            pass.decision.status.quiet_since = Some(Time(pass.now));
        }
    }
    Ok(())
}

fn replace_idle_actors(pass: &mut Pass, spec: &RLJobSpec, reading: &PollResult, quiet: f64) -> Result<(), Failure> {
    let (deadline, start_timeout) = (spec.progress_deadline_seconds().into(), spec.start_timeout_seconds());
    for actor in pass.current(Role::Actor).filter(|actor| !actor.deleting) {
        let running = actor.running_since().map_or(0., |since| pass.now.duration_since(since).as_secs_f64());
        if let Some(message) = stall::judge_actor(reading, actor.id.index, running, quiet, deadline, start_timeout) {
            retries::count(pass, actor, &Cause::new("Stalled", message), spec.backoff_limit())?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use rljob_config::wait::{Stage, WaitReason};
    use rljob_supervision::poll_result::ActorHealth;
    use serde_json::json;

    use crate::testing::{Scene, progress, running, waiting};

    fn held(stage: Stage, learners: &[u32], actors: &[u32]) -> Scene {
        let mut scene = Scene::training();
        let what = "rank 1".into();
        scene.reading().hold = Some(WaitReason { stage, what, learners: learners.into(), actors: actors.into() });
        scene.now = scene.plan().revisit.unwrap();
        scene
    }

    #[test]
    fn the_learner_that_is_waited_for_is_named_and_restarted_until_updates_resume() {
        let mut scene = held(Stage::Training, &[1], &[]);
        let decision = scene.plan();
        assert_eq!((decision.condition("Stalled"), decision.deleted()), (("True", "Training"), vec!["learner-1-0"]));
        assert!(decision.message("Stalled").ends_with("600 s (progressDeadlineSeconds): waiting for rank 1"));
        // The deletion is repeated, since the first request may have been lost.
        let again = scene.plan();
        assert_eq!((again.deleted(), again.status.learners.failures), (vec!["learner-1-0"], 1));
        scene.remove("learner-1-0");
        assert_eq!(scene.plan().created(), ["learner-1-1"]);
        scene.set("learner-1-1", running());
        scene.reading().progress = Some(progress(11));
        assert_eq!(scene.plan().condition("Stalled").0, "False");
    }

    #[test]
    fn only_an_actor_that_has_had_its_time_is_restarted() {
        let mut scene = held(Stage::Actors, &[], &[]);
        scene.set("actor-1-0", running());
        assert_eq!(scene.plan().deleted(), ["actor-0-0"]);
    }

    #[test]
    fn an_actor_that_has_dropped_out_is_named_and_replaced_while_updates_go_on() {
        let mut scene = held(Stage::AllReduce, &[], &[]);
        scene.reading().progress = Some(progress(11));
        let health = ActorHealth { connected: [0].into(), disconnected: [(1, 61.)].into(), ..ActorHealth::default() };
        scene.reading().actor_health = Some(health);
        let decision = scene.plan();
        assert_eq!((decision.deleted(), decision.warnings()), (vec!["actor-1-0"], vec!["ActorFailed"]));
        assert_eq!(
            decision.status.actors.last_failure.unwrap(),
            "job-actor-1-0: actor 1 has been disconnected for 60 s"
        );
    }

    #[test]
    fn a_wait_for_storage_restarts_nothing_and_is_reported_once() {
        let mut scene = held(Stage::Storage, &[], &[]);
        let decision = scene.plan();
        assert!(decision.condition("Stalled") == ("True", "Storage") && decision.delete.is_empty());
        scene.wait(6000);
        let later = scene.plan();
        assert!(later.is_idle() && later.status == decision.status, "{later:?}");
    }

    #[test]
    fn a_pod_that_cannot_start_stalls_a_job_only_once_it_has_trained() {
        let (mut queued, mut trained) = (Scene::new(json!({})), Scene::training());
        for scene in [&mut queued, &mut trained] {
            scene.set("learner-1-0", waiting("ErrImagePull", "not found"));
            scene.plan();
            scene.wait(600);
        }
        assert!(queued.plan().status.conditions.iter().all(|condition| condition.type_ != "Stalled"));
        assert_eq!(trained.plan().condition("Stalled"), ("True", "Starting"));
    }
}
