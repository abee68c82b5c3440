//! Requests quota for the actors that were not admitted with their learners, one Workload for each.

use std::{collections::BTreeMap, sync::Arc};

use super::{admitted, find, reports, selected};
use crate::{
    cause::Cause,
    names::{self, Role},
    observe::{Worker, Workload},
    plan::{context::Context, suspension, workers},
    render::{self, PodBuilder},
};

/// The most Workloads of one job's actors that wait at a time, so that a large job does not flood a full queue.
const MAX_WAITING: usize = 16;

/// Returns the index of the actor that the Workload `name` is for.
pub fn index(job_workload: &str, name: &str) -> Option<u32> {
    let index = name.rsplit('-').next()?.parse().ok()?;
    (names::actor_workload(job_workload, index) == name).then_some(index)
}

/// Keeps a Workload for each actor from `first` on, and stops the actors that Kueue evicts.
pub fn sync(
    context: &mut Context,
    builder: &PodBuilder,
    queue: &str,
    job_workload: &Arc<Workload>,
    first: u32,
) -> Result<(), Cause> {
    let desired = context.decision.status.actors.desired;
    let mut pods = BTreeMap::<u32, &Worker>::new();
    for actor in context.observed.with_role(Role::Actor).filter(|actor| actor.id.index >= first) {
        if suspension::is_present(context, actor) {
            pods.insert(actor.id.index, actor);
        }
        if admitted(context, &names::actor_workload(&job_workload.name, actor.id.index)).is_none() {
            workers::delete_pod(context, actor);
        }
    }
    let mut waiting = 0;
    for (name, workload) in context.observed.workloads.iter().flatten() {
        let Some(index) = index(&job_workload.name, name) else { continue };
        waiting += usize::from(!workload.is_admitted());
        match pods.get(&index) {
            None if !(first..desired).contains(&index) => context.decision.workloads.delete.push(workload.clone()),
            pod if workload.is_admitted() => {
                reports::pods_ready(context, workload, pod.is_some_and(|it| it.is_ready()))
            }
            None => reports::stopped(context, workload),
            Some(_) => {}
        }
    }
    let named = (first..desired).map(|index| (index, names::actor_workload(&job_workload.name, index)));
    let missing: Vec<_> =
        named.filter(|(_, name)| find(context, name).is_none()).take(MAX_WAITING.saturating_sub(waiting)).collect();
    for (index, name) in missing {
        let mut workload = render::workload(context.job, &name, queue, vec![builder.pod_set(Role::Actor, index, 1)?]);
        // The learners of any job with the same priority go first, and may preempt these actors.
        workload["spec"]["priority"] = (job_workload.priority - 1).max(i32::MIN.into()).into();
        context.decision.workloads.create.push(workload);
    }
    Ok(())
}

/// Returns why the first actor that has no quota waits.
pub fn wait_cause(context: &Context) -> Option<Cause> {
    let (queue, name) = selected(context)?;
    let status = &context.decision.status;
    let mut further = status.queue.as_ref()?.admitted_actors?..status.actors.desired;
    let index = further.find(|&index| admitted(context, &names::actor_workload(&name, index)).is_none())?;
    let reason = find(context, &names::actor_workload(&name, index)).and_then(|workload| workload.wait_cause());
    let reason = reason.map(|cause| format!(": {}", cause.message)).unwrap_or_default();
    Some(Cause::new("Queued", format!("actor {index} waits in queue {queue}{reason}")))
}
