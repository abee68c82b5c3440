//! Decides how many actors a job should have. The autoscaler's target is kept in the status, so the operator never
//! edits the spec.

use rljob_crds::status::Phase;
use rljob_supervision::autoscale::{self, ScalingLimit};

use super::context::Context;
use crate::{cause::Cause, names::Role, render::PodBuilder};

pub fn target(context: &mut Context, builder: &PodBuilder) -> u32 {
    let (spec, before) = (&builder.spec.actors, &context.job.status);
    let given = before.pinned.as_ref().map(|_| before.actors.desired);
    let Some(mut autoscaler) = autoscale::sync_with_spec(context.decision.status.autoscaling.take(), spec, given)
    else {
        return if builder.has_actors() { spec.replicas } else { 0 };
    };
    let learners = context.current(Role::Learner).filter(|learner| learner.is_ready()).count() as u32;
    let is_steady =
        before.phase == Phase::Running && learners == builder.learners() && builder.spec.suspend != Some(true);
    let rates = context
        .observed
        .poll_result
        .as_ref()
        .and_then(|poll_result| poll_result.measure.as_ref())
        .filter(|_| is_steady);
    if let Some(decision) =
        rates.and_then(|rates| autoscale::decide(&mut autoscaler, spec, ScalingLimit::of(builder.settings()), rates))
    {
        context.inform(Cause::new(decision.reason, decision.message));
    }
    context.decision.status.autoscaling.insert(autoscaler).target
}

#[cfg(test)]
mod tests {
    use rljob_supervision::rates::Rates;
    use serde_json::json;

    use crate::testing::Fixture;

    fn starved() -> Fixture {
        let mut fixture = Fixture::new(json!({"actors": {"replicas": 2, "autoscaling": {"maxReplicas": 9}}})).trained();
        let rates = Rates {
            actors: 2,
            seconds: 20.,
            updates: 20,
            steps_per_second: 512.,
            starved: 0.4,
            busy: 1.,
            ..Rates::default()
        };
        fixture.poll_result().measure = Some(rates);
        fixture
    }

    #[test]
    fn a_decision_is_one_event_with_its_numbers_and_is_not_repeated_while_its_pods_start() {
        let mut fixture = starved();
        let decision = fixture.plan();
        assert_eq!(decision.created(), ["actor-2-0", "actor-3-0"]);
        let [event] = &decision.events[..] else { panic!("{decision:?}") };
        assert!(event.cause.reason == "ScaledUp" && event.cause.message.contains("learners wait for 40%"), "{event:?}");
        assert!(fixture.plan().events.is_empty() && fixture.job.status.actors.desired == 4);
        fixture.edit(|spec| spec.actors.autoscaling = None);
        assert!(fixture.plan().status.autoscaling.is_none() && fixture.job.status.actors.desired == 2);
    }

    #[test]
    fn it_holds_still_while_a_learner_is_replaced() {
        let mut fixture = starved();
        fixture.remove("learner-1-0");
        assert_eq!(fixture.plan().created(), ["learner-1-1"]);
    }
}
