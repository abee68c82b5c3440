//! Decides how many learner pods the job has, and which of them train together.

use rljob_membership::{
    View,
    view_change::{self, Health, Learner, next_view},
};

use super::{
    context::{Context, started},
    workers,
};
use crate::{
    cause::Cause,
    names::{Role, WorkerId},
    observe::{State, Worker},
    render::PodBuilder,
};

/// Returns the pod of each learner's newest attempt. That includes the learners that the job is removing.
pub fn newest_learners<'a>(context: &Context<'a>) -> Vec<&'a Worker> {
    let starts = &context.decision.status.learners.starts;
    let is_newest = |learner: &&Worker| learner.id.attempt.saturating_add(1) == started(starts, learner.id.index);
    context.observed.with_role(Role::Learner).filter(is_newest).collect()
}

/// Describes the first `count` learners, and any others that the job has had.
fn learners(context: &mut Context, count: u32) -> Vec<Learner> {
    let starts = &context.decision.status.learners.starts;
    let absent = |index| Learner { attempt: started(starts, index), health: Health::Absent };
    let known = context.decision.status.view.as_ref().map_or(0, |view| view.attempts.len()).max(starts.len());
    let mut learners: Vec<_> = (0..count.max(known as u32)).map(absent).collect();
    for worker in newest_learners(context) {
        let WorkerId { index, attempt, .. } = worker.id;
        let health = match &worker.state {
            State::Starting { .. } if worker.disruption.is_none() => Health::Absent,
            State::Running { serving_at, .. } if workers::is_saving(context, worker) => {
                let reported = context.observed.healths.get(&(index, attempt)).copied();
                serving_at.map_or(Health::Unavailable, |_| reported.unwrap_or(Health::Unknown))
            }
            _ => continue,
        };
        learners[index as usize] = Learner { attempt, health };
    }
    learners
}

/// Returns the number of learner pods. Those beyond `learners.replicas` stay until one of the others has the job's state.
pub fn desired_learners(context: &mut Context, builder: &PodBuilder) -> u32 {
    let (replicas, before) = (builder.learners(), context.decision.status.learners.desired);
    if before <= replicas {
        return replicas;
    }
    let learners = learners(context, replicas);
    let needed = context.decision.status.view.as_ref().map_or(0, |view| view_change::learners_to_keep(view, &learners));
    needed.clamp(replicas, before)
}

/// Moves on to the next view if the learners have changed. The status holds it before any learner hears of it.
pub fn sync(context: &mut Context, builder: &mut PodBuilder) {
    if !builder.is_elastic() {
        return;
    }
    let (size, count) = (builder.spec.learners.size(), context.decision.status.learners.desired);
    let learners = learners(context, count);
    let before = context.decision.status.view.clone().unwrap_or_default();
    let view = next_view(&before, size, &learners).unwrap_or_else(|| before.clone());
    if before.size() > 0 && view.size() != before.size() {
        let message = format!("training with {} of {} learners", view.size(), size.replicas);
        match view.size() < before.size().min(size.replicas) {
            true => context.warn(Cause::new("LearnersMissing", message)),
            false => context.inform(Cause::new("LearnersChanged", message)),
        }
    }
    context.decision.poll.iter_mut().for_each(|poll| poll.view = Some(view.clone()));
    builder.prepare_learners(count, view.clone());
    context.decision.status.view = Some(view);
}

/// Returns the number of learners that are meant to be training.
pub fn size(context: &Context) -> u32 {
    let status = &context.decision.status;
    status.view.as_ref().map_or(status.learners.desired, View::size)
}

/// Returns the pods of the learners that are meant to be training.
pub fn members<'a>(context: &Context<'a>) -> Vec<&'a Worker> {
    let view = context.decision.status.view.as_ref();
    let is_member = |learner: &&Worker| view.is_none_or(|view| view.includes(learner.id.index, learner.id.attempt));
    newest_learners(context).into_iter().filter(is_member).collect()
}

/// Returns whether a learner is known to have the training state. Without views, any learner has it if the job trains.
pub fn has_joined(context: &Context, WorkerId { index, attempt, .. }: WorkerId) -> bool {
    let health = context.observed.healths.get(&(index, attempt)).copied().unwrap_or(Health::Unknown);
    (context.decision.status.view.as_ref())
        .is_none_or(|view| view_change::has_state(view, index, Learner { attempt, health }))
}

/// Returns whether `worker` is a learner, and another that answers has the job's state.
pub fn is_replaceable(context: &Context, worker: &Worker) -> bool {
    let has_state = |other: &Worker| other.id != worker.id && answers(context, other) && has_joined(context, other.id);
    worker.id.role == Role::Learner
        && context.decision.status.view.is_some()
        && members(context).into_iter().any(has_state)
}

pub fn is_lost_and_replaceable(context: &Context, worker: &Worker) -> bool {
    worker.is_node_lost && !answers(context, worker) && is_replaceable(context, worker)
}

fn answers(context: &Context, Worker { id, .. }: &Worker) -> bool {
    matches!(context.observed.healths.get(&(id.index, id.attempt)), Some(Health::Ready { .. }))
}

#[cfg(test)]
mod tests {
    use rljob_config::worker::Role as WorkerRole;
    use rljob_crds::status::Phase;
    use rljob_supervision::poll_result::Unresponsive;
    use serde_json::json;

    use super::*;
    use crate::testing::{Fixture, config, progress, running, solved, terminated};

    fn training(learners: serde_json::Value) -> Fixture {
        let mut fixture = Fixture::new(json!({"learners": learners})).trained();
        (0..fixture.job.status.learners.desired).for_each(|index| fixture.set_ready(index, 0, true));
        fixture
    }

    fn members(fixture: &Fixture) -> Vec<u32> {
        fixture.job.status.view.as_ref().unwrap().members().collect()
    }

    #[test]
    fn the_job_trains_on_without_learner_0_and_takes_its_replacement_once_that_is_ready() {
        let mut fixture = training(json!({"replicas": 3}));
        fixture.observed.healths.insert((0, 0), Health::Unavailable);
        let decision = fixture.plan();
        assert_eq!((members(&fixture), decision.warnings()), (vec![1, 2], vec!["LearnersMissing"]));
        assert_eq!(decision.condition("Running"), ("True", "Degraded"));
        assert_eq!(decision.poll.unwrap().view, decision.status.view);
        fixture.set("learner-0-0", terminated(137, "Error", ""));
        let decision = fixture.plan();
        let WorkerRole::Learner(plan) = config(&decision.create[0].manifest).role else { panic!() };
        assert_eq!(Some(plan.view), decision.status.view);
        fixture.set("learner-0-1", running());
        fixture.poll_result().progress = Some(progress(11));
        assert_eq!((fixture.plan().status.learners.retries.len(), members(&fixture)), (1, vec![1, 2]));
        fixture.set_ready(0, 1, false);
        assert_eq!((fixture.plan().condition("Running").1, members(&fixture)), ("Training", vec![0, 1, 2]));
        fixture.set_ready(0, 1, true);
        assert!(fixture.plan().status.learners.retries.is_empty());
    }

    #[test]
    fn below_min_replicas_the_job_waits() {
        let mut fixture = training(json!({"replicas": 2, "minReplicas": 2}));
        fixture.remove("learner-1-0");
        assert_eq!((fixture.plan().condition("Running"), members(&fixture)), (("False", "Recovering"), vec![0, 1]));
    }

    #[test]
    fn a_learner_on_a_lost_node_is_replaced_only_while_another_has_the_state() {
        let mut fixture = training(json!({"replicas": 2}));
        let mut lost = running();
        lost["conditions"][0]["status"] = json!("False");
        for index in 0..2 {
            fixture.set(&format!("learner-{index}-0"), lost.clone());
            fixture.observed.healths.insert((index, 0), Health::Unavailable);
        }
        assert!(fixture.plan().delete.is_empty());
        fixture.set("learner-1-0", running());
        fixture.set_ready(1, 0, true);
        assert_eq!(fixture.plan().deleted(), ["learner-0-0"]);
        fixture.terminate("learner-0-0", 60, lost);
        let decision = fixture.plan();
        assert_eq!((decision.created(), decision.status.learners.failures), (vec!["learner-0-1"], 0));
    }

    #[test]
    fn a_new_learner_that_waits_for_a_sidecar_or_a_readiness_gate_is_kept() {
        for (reason, containers) in [("ContainersNotReady", "False"), ("ReadinessGatesNotReady", "True")] {
            let mut fixture = training(json!({"replicas": 2}));
            let mut unready = running();
            unready["conditions"] = json!([
                {"type": "Ready", "status": "False", "reason": reason},
                {"type": "ContainersReady", "status": containers},
            ]);
            fixture.set("learner-0-0", unready);
            fixture.observed.healths.insert((0, 0), Health::Unavailable);
            assert!(fixture.plan().delete.is_empty());
        }
    }

    #[test]
    fn a_restarted_operator_keeps_the_view() {
        let mut fixture = training(json!({"replicas": 3}));
        fixture.remove("learner-1-0");
        let view = fixture.plan().status.view;
        fixture.observed.healths.clear();
        assert_eq!(fixture.plan().status.view, view);
    }

    #[test]
    fn an_edit_adds_learners_and_removes_the_highest() {
        let mut fixture = training(json!({"replicas": 2}));
        fixture.edit(|spec| spec.learners.replicas = Some(3));
        let decision = fixture.plan();
        assert_eq!((decision.created(), members(&fixture)), (vec!["learner-2-0"], vec![0, 1]));
        assert_eq!(decision.disruption_budget.unwrap()["spec"]["minAvailable"], 2);
        fixture.set("learner-2-0", running());
        fixture.edit(|spec| spec.learners.replicas = Some(1));
        let decision = fixture.plan();
        assert_eq!((decision.deleted(), members(&fixture)), (vec!["learner-1-0", "learner-2-0"], vec![0, 1]));
        assert_eq!(decision.disruption_budget.unwrap()["spec"]["minAvailable"], 0);
        fixture.observed.healths.insert((1, 0), Health::Unavailable);
        let status = fixture.plan().status;
        assert_eq!((members(&fixture), status.view.unwrap().restarts, status.learners.failures), (vec![0], 0, 0));
    }

    #[test]
    fn a_learner_that_alone_has_the_state_is_removed_only_once_it_has_passed_that_on() {
        let mut fixture = training(json!({"replicas": 2}));
        fixture.remove("learner-0-0");
        fixture.plan();
        fixture.edit(|spec| spec.learners.replicas = Some(1));
        fixture.set("learner-0-1", running());
        fixture.set_ready(0, 1, false);
        assert!(fixture.plan().delete.is_empty() && members(&fixture) == [0, 1]);
        fixture.set_ready(0, 1, true);
        assert_eq!(fixture.plan().deleted(), ["learner-1-0"]);
    }

    #[test]
    fn a_frozen_learner_that_is_left_out_is_replaced_and_delays_no_completion() {
        let mut fixture = training(json!({"replicas": 2}));
        fixture.observed.healths.insert((0, 0), Health::Unavailable);
        let (message, frozen_seconds) = ("learner 0".into(), Some(60.));
        fixture.poll_result().silent =
            vec![Unresponsive { learner: 0, attempt: 0, message, frozen_seconds, has_served: true, is_member: false }];
        let decision = fixture.plan();
        assert_eq!((decision.deleted(), decision.condition("Stalled").0), (vec!["learner-0-0"], "False"));
        fixture.set("learner-1-0", solved(&["a"]));
        let status = fixture.plan().status;
        assert_eq!((status.phase, status.weight_checksums), (Phase::Complete, vec!["a".to_owned()]));
    }
}
