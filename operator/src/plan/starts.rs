//! Records the attempts of a job's workers, and requests the pods of their next attempts.

use super::{
    context::{Context, after},
    decision::NewPod,
    failure::Failure,
    gang, kueue, own_trainer, workers,
};
use crate::{
    cause::Cause,
    names::{Role, WorkerId},
    render::{self, PodBuilder},
};

/// The most pods that one reconcile creates, so that the status stays fresh and memory use small while a large job
/// starts.
pub const MAX_NEW_PODS: usize = 200;
/// How long a new job waits before its ConfigMap is copied. One `kubectl apply` may create the job first and update the
/// ConfigMap afterwards.
const FILES_DELAY_SECONDS: i64 = 2;

/// Updates the counts of desired, ready and started workers. A start is recorded once its pod has been seen. A pod
/// that the cache does not show yet is therefore requested again under the same name, and a recorded pod that is
/// absent is really gone.
pub fn count_workers(context: &mut Context, desired_learners: u32, desired_actors: u32) {
    let learners = &mut context.decision.status.learners;
    let actors = &mut context.decision.status.actors;
    learners.desired = desired_learners;
    actors.desired = desired_actors;
    let roles = [
        (Role::Learner, learners.desired, &mut learners.ready, &mut learners.starts),
        (Role::Actor, actors.desired, &mut actors.ready, &mut actors.starts),
    ];
    for (role, desired, ready, starts) in roles {
        *ready = context.observed.with_role(role).filter(|worker| worker.is_ready()).count() as u32;
        for WorkerId { index, attempt, .. } in context.observed.with_role(role).map(|worker| worker.id) {
            let index = index as usize;
            if index < desired as usize && index >= starts.len() {
                starts.resize(index + 1, 0);
            }
            if let Some(count) = starts.get_mut(index) {
                *count = attempt.saturating_add(1).max(*count);
            }
        }
    }
}

/// Returns whether it is too early to copy the job's ConfigMap.
pub fn awaits_files(context: &mut Context, builder: &PodBuilder) -> bool {
    let status = &context.decision.status;
    let start =
        status.start_time.as_ref().filter(|_| status.learners.starts.is_empty() && builder.config_maps().is_some());
    start.map(|start| after(start.0, FILES_DELAY_SECONDS)).is_some_and(|time| context.requeue_if_before(time))
}

pub fn start_workers(context: &mut Context, builder: &PodBuilder) -> Result<(), Failure> {
    if awaits_files(context, builder) {
        return Ok(());
    }
    let learners = match builder.spec.has_own_trainer() {
        true => own_trainer::sync(context, builder.spec)?,
        false => workers::sync(context, Role::Learner, builder.spec)?,
    };
    let actors = workers::sync(context, Role::Actor, builder.spec)?;
    // Actors that were placed first could take the resources that their learners wait for.
    let actors = if gang::awaits_learners(context) { Vec::new() } else { actors };
    let admitted = learners.into_iter().chain(actors).filter_map(|id| Some((id, kueue::assignment(context, id)?)));
    let pods = admitted.take(MAX_NEW_PODS).map(|(id, assignment)| {
        let mut manifest = builder.pod(id)?;
        assignment.updates.iter().for_each(|update| render::add_placement(&mut manifest, update));
        Ok(NewPod { id, manifest, flavors: assignment.flavors })
    });
    context.decision.create = pods.collect::<Result<_, Cause>>()?;
    let has_new_learner = context.decision.create.first().is_some_and(|pod| pod.id.role == Role::Learner);
    if let Some(name) = builder.claim().filter(|_| has_new_learner) {
        context.decision.claim = Some((name.into(), builder.learners()));
    }
    context.decision.pod_group = gang::pod_group(context, builder)?;
    // The learners of a user-supplied trainer all restart when one is evicted, so a budget would not help them.
    let learners = &context.decision.status.learners;
    let has_had_several = learners.desired > 1 || learners.starts.len() > 1;
    context.decision.disruption_budget =
        (has_had_several && !builder.spec.has_own_trainer()).then(|| render::budget(context.job, learners.desired));
    context.decision.opens_grpc = render::opens_grpc(context.job, builder.spec);
    context.decision.config_maps = builder.config_maps();
    context.decision.service = (!context.observed.has_service).then(|| render::service(context.job));
    Ok(())
}
