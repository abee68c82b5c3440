//! Frees the resources of a finished job. Its learner pods, and any pod that failed the job, are kept for their logs.

use std::mem;

use super::{Decision, Pass};
use crate::{names::Role, observe::State};

pub fn release(pass: &mut Pass) {
    let Decision { mut status, events, .. } = mem::take(&mut pass.decision);
    (status.learners.ready, status.actors.ready, status.actors.desired) = (0, 0, 0);
    (status.learners.retries, status.actors.retries) = Default::default();
    let mut decision = Decision { status, events, ..Decision::default() };
    for worker in pass.observed.workers.iter().map(AsRef::as_ref).filter(|worker| !worker.deleting) {
        let wanted = worker.id.role == Role::Learner || decision.status.failed_pod.as_ref() == Some(&worker.name);
        if !wanted || matches!(worker.state, State::Starting { .. }) {
            decision.delete.push(worker.into());
        } else if worker.needs_halting {
            decision.halt.push(worker.into());
        }
    }
    pass.decision = decision;
}

#[cfg(test)]
mod tests {
    use rljob_crds::status::Phase;
    use serde_json::json;

    use crate::testing::{Scene, running, solved, terminated};

    fn completed() -> Scene {
        let mut scene = Scene::training();
        scene.set("learner-0-0", solved(&["a"]));
        scene.set("learner-1-0", solved(&["a"]));
        scene
    }

    #[test]
    fn completion_removes_actors_and_keeps_learners() {
        let decision = completed().plan();
        assert_eq!(decision.deleted(), ["actor-0-0", "actor-1-0"]);
        assert!(decision.halt.is_empty() && decision.poll.is_none());
    }

    #[test]
    fn a_sidecar_neither_delays_completion_nor_outlives_it() {
        let mut scene = completed();
        let (mut status, mut sidecar) = (solved(&["a"]), running()["containerStatuses"][0].take());
        sidecar["name"] = json!("proxy");
        status["containerStatuses"].as_array_mut().unwrap().insert(0, sidecar);
        scene.set("learner-1-0", status);
        let decision = scene.plan();
        assert_eq!((decision.status.phase, decision.halted()), (Phase::Complete, vec!["learner-1-0"]));
    }

    #[test]
    fn failure_stops_running_learners_and_deletes_those_that_never_ran() {
        let mut scene = Scene::new(json!({"learners": {"replicas": 3}, "backoffLimit": 0}));
        scene.set("learner-0-0", terminated(1, "Error", ""));
        scene.set("learner-1-0", running());
        scene.set("learner-2-0", json!({}));
        let decision = scene.plan();
        assert_eq!((decision.halted(), decision.deleted()), (vec!["learner-1-0"], vec!["learner-2-0"]));
    }

    #[test]
    fn a_finished_job_stays_finished_and_removes_latecomers() {
        let mut scene = completed();
        let finished = scene.plan().status;
        scene.observed.workers.clear();
        scene.observed.has_service = false;
        scene.set("actor-5-0", running());
        scene.edit(|spec| spec.actors.replicas = 9);
        scene.wait(60);
        let decision = scene.plan();
        assert!(decision.create.is_empty() && decision.service.is_none() && decision.deleted() == ["actor-5-0"]);
        assert_eq!(decision.status.conditions, finished.conditions);
    }
}
