//! Frees the resources of a finished job. Its learner pods, and any pod that failed the job, are kept for their logs.

use std::mem;

use super::{context::Context, decision::Decision};
use crate::{names::Role, observe::State};

pub fn release(context: &mut Context) {
    let Decision { mut status, events, .. } = mem::take(&mut context.decision);
    status.learners.ready = 0;
    status.learners.retries.clear();
    status.actors.ready = 0;
    status.actors.desired = 0;
    status.actors.retries.clear();
    let mut decision = Decision { status, events, ..Decision::default() };
    for worker in context.observed.workers.iter().map(AsRef::as_ref).filter(|worker| !worker.deleting) {
        let wanted = worker.id.role == Role::Learner || decision.status.failed_pod.as_ref() == Some(&worker.name);
        if !wanted || matches!(worker.state, State::Starting { .. }) {
            decision.delete.push(worker.into());
        } else if worker.needs_stopping {
            decision.stop.push(worker.into());
        }
    }
    context.decision = decision;
}

#[cfg(test)]
mod tests {
    use rljob_crds::status::Phase;
    use serde_json::json;

    use crate::testing::{Fixture, running, solved, terminated};

    fn completed() -> Fixture {
        let mut fixture = Fixture::training();
        fixture.set("learner-0-0", solved(&["a"]));
        fixture.set("learner-1-0", solved(&["a"]));
        fixture
    }

    #[test]
    fn completion_removes_actors_and_keeps_learners() {
        let decision = completed().plan();
        assert_eq!(decision.deleted(), ["actor-0-0", "actor-1-0"]);
        assert!(decision.stop.is_empty() && decision.poll.is_none());
    }

    #[test]
    fn a_sidecar_neither_delays_completion_nor_outlives_it() {
        let mut fixture = completed();
        let (mut status, mut sidecar) = (solved(&["a"]), running()["containerStatuses"][0].take());
        sidecar["name"] = json!("proxy");
        status["containerStatuses"].as_array_mut().unwrap().insert(0, sidecar);
        fixture.set("learner-1-0", status);
        let decision = fixture.plan();
        assert_eq!((decision.status.phase, decision.stopped()), (Phase::Complete, vec!["learner-1-0"]));
    }

    #[test]
    fn failure_stops_running_learners_and_deletes_those_that_never_ran() {
        let mut fixture = Fixture::new(json!({"learners": {"replicas": 3}, "backoffLimit": 0}));
        fixture.set("learner-0-0", terminated(1, "Error", ""));
        fixture.set("learner-1-0", running());
        fixture.set("learner-2-0", json!({}));
        let decision = fixture.plan();
        assert_eq!((decision.stopped(), decision.deleted()), (vec!["learner-1-0"], vec!["learner-2-0"]));
    }

    #[test]
    fn a_finished_job_stays_finished_and_removes_latecomers() {
        let mut fixture = completed();
        let finished = fixture.plan().status;
        fixture.observed.workers.clear();
        fixture.observed.has_service = false;
        fixture.set("actor-5-0", running());
        fixture.edit(|spec| spec.actors.replicas = 9);
        fixture.wait(60);
        let decision = fixture.plan();
        assert!(decision.create.is_empty() && decision.service.is_none() && decision.deleted() == ["actor-5-0"]);
        assert_eq!(decision.status.conditions, finished.conditions);
    }
}
