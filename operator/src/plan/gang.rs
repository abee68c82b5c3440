//! Follows a job whose learners a scheduler places as a PodGroup.

use rljob_crds::status::Phase;
use serde_json::Value;

use super::{context::Context, queued};
use crate::{
    cause::Cause,
    names::{Role, WorkerId},
    observe::State,
    render::{self, PodBuilder},
};

fn pod_group_version(context: &Context) -> Option<&'static str> {
    render::pod_group_version(context.job.spec.as_ref().ok()?.scheduling.as_ref()?)
}

/// Returns whether the job has a PodGroup, and none of its learners has a node.
pub fn awaits_learners(context: &Context) -> bool {
    pod_group_version(context).is_some() && !context.current(Role::Learner).any(|learner| learner.is_scheduled)
}

/// Returns the job's PodGroup. It needs all learners at first. Once they are placed it needs only `minReplicas`, since a
/// scheduler places no further pod of a group that is below its minimum.
pub fn pod_group(context: &Context, builder: &PodBuilder) -> Result<Option<Value>, Cause> {
    let Some(scheduling) = builder.spec.scheduling.as_ref().filter(|_| pod_group_version(context).is_some()) else {
        return Ok(None);
    };
    let (count, may_shrink) = (builder.learners(), builder.is_elastic() && !awaits_learners(context));
    let minimum = if may_shrink { builder.spec.learners.size().min_replicas } else { count };
    let learner = builder.pod(WorkerId { role: Role::Learner, index: 0, attempt: 0 })?;
    Ok(render::pod_group(context.job, scheduling, &learner, count, minimum))
}

/// Shows the job as queued while the scheduler has placed none of its learners. Returns whether it is queued.
pub fn sync(context: &mut Context) -> bool {
    if pod_group_version(context).is_none() {
        return false;
    }
    if !awaits_learners(context) {
        queued::leave(context, "the scheduler has placed the learners".into());
    } else if let Some(State::Starting { pending_cause }) = context.current(Role::Learner).next().map(|it| &it.state) {
        let unanswered = || Cause::new("Pending", "the scheduler has not considered the learners yet");
        queued::enter(context, pending_cause.clone().unwrap_or_else(unanswered));
    }
    context.decision.status.phase == Phase::Queued
}

/// Deletes the PodGroup of a suspended or finished job, which would otherwise keep its place in the queue.
pub fn release(context: &mut Context) {
    let phase = context.decision.status.phase;
    if phase == Phase::Suspended || phase.is_finished() {
        context.decision.obsolete_pod_group = pod_group_version(context);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{Fixture, running};

    #[test]
    fn a_waiting_group_shows_the_schedulers_reason_and_has_neither_actors_nor_a_deadline() {
        let mut fixture = Fixture::new(json!({"scheduling": {"volcano": {}}, "activeDeadlineSeconds": 100}));
        assert_eq!(fixture.plan().created(), ["learner-0-0", "learner-1-0"]);
        fixture.wait(10);
        let full =
            json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "queue full"});
        ["learner-0-0", "learner-1-0"].into_iter().for_each(|pod| fixture.set(pod, json!({"conditions": [full]})));
        fixture.plan();
        fixture.wait(5000);
        let waiting = fixture.plan();
        assert_eq!((waiting.status.phase, waiting.message("Queued")), (Phase::Queued, "queue full"));
        assert!(waiting.create.is_empty());

        fixture.set("learner-0-0", running());
        let placed = fixture.plan();
        assert_eq!((placed.status.phase, placed.created()), (Phase::Pending, vec!["actor-0-0", "actor-1-0"]));
        assert_eq!(fixture.now.duration_until(placed.requeue_at.unwrap()).as_secs(), 90);
    }

    #[test]
    fn a_placed_group_needs_only_min_replicas_and_follows_a_resize() {
        let spec = json!({"scheduling": {"volcano": {}}, "learners": {"replicas": 4, "minReplicas": 2}});
        let sizes = |fixture: &mut Fixture| {
            let spec = fixture.plan().pod_group.unwrap()["spec"].take();
            (json!([spec["minMember"], spec["minTaskMember"]["learner"]]), spec["minResources"].clone())
        };
        let mut fixture = Fixture::new(spec);
        let (minimum, resources) = sizes(&mut fixture);
        assert_eq!(minimum, json!([4, 4]));
        fixture.set("learner-0-0", running());
        fixture.set_ready(0, 0, true);
        assert_eq!(sizes(&mut fixture), (json!([2, 2]), resources.clone()));
        fixture.edit(|spec| spec.learners.replicas = Some(3));
        assert_ne!(sizes(&mut fixture).1, resources);
    }
}
