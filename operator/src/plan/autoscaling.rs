//! Decides how many actors a job should have. The autoscaler's target is kept in the status, so the operator never
//! edits the spec.

use rljob_crds::status::Phase;
use rljob_supervision::autoscale;
use rljob_supervision::autoscale::ScalingLimit;

use super::Pass;
use crate::{cause::Cause, names::Role, render::Blueprint};

pub fn target(pass: &mut Pass, blueprint: &Blueprint) -> u32 {
    let (spec, before) = (&blueprint.spec.actors, &pass.job.status);
    let given = before.pinned.as_ref().map(|_| before.actors.desired);
    let Some(mut autoscaler) = autoscale::follow(pass.decision.status.autoscaling.take(), spec, given) else {
        return if blueprint.has_actors() { spec.replicas } else { 0 };
    };
    let learners = pass.current(Role::Learner).filter(|learner| learner.is_ready()).count() as u32;
    let is_steady =
        before.phase == Phase::Running && learners == blueprint.learners() && blueprint.spec.suspend != Some(true);
    let measure = pass.observed.reading.as_ref().and_then(|reading| reading.measure.as_ref()).filter(|_| is_steady);
    if let Some(decision) =
        measure.and_then(|it| autoscale::decide(&mut autoscaler, spec, ScalingLimit::of(blueprint.settings()), it))
    {
        pass.inform(Cause::new(decision.reason, decision.message));
    }
    pass.decision.status.autoscaling.insert(autoscaler).target
}

#[cfg(test)]
mod tests {
    use rljob_supervision::rates::Rates;
    use serde_json::json;

    use crate::testing::Scene;

    fn starved() -> Scene {
        let mut scene = Scene::new(json!({"actors": {"replicas": 2, "autoscaling": {"maxReplicas": 9}}})).trained();
        let measure = Rates {
            actors: 2,
            seconds: 20.,
            updates: 20,
            steps_per_second: 512.,
            starved: 0.4,
            busy: 1.,
            ..Rates::default()
        };
        scene.reading().measure = Some(measure);
        scene
    }

    #[test]
    fn a_decision_is_one_event_with_its_numbers_and_is_not_repeated_while_its_pods_start() {
        let mut scene = starved();
        let decision = scene.plan();
        assert_eq!(decision.created(), ["actor-2-0", "actor-3-0"]);
        let [event] = &decision.events[..] else { panic!("{decision:?}") };
        assert!(event.cause.reason == "ScaledUp" && event.cause.message.contains("learners wait for 40%"), "{event:?}");
        assert!(scene.plan().events.is_empty() && scene.job.status.actors.desired == 4);
        scene.edit(|spec| spec.actors.autoscaling = None);
        assert!(scene.plan().status.autoscaling.is_none() && scene.job.status.actors.desired == 2);
    }

    #[test]
    fn it_holds_still_while_a_learner_is_replaced() {
        let mut scene = starved();
        scene.remove("learner-1-0");
        assert_eq!(scene.plan().created(), ["learner-1-1"]);
    }
}
