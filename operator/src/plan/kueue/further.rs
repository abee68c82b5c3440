//! Requests quota for the workers that were not admitted with the job, one Workload for each.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use super::{admitted, find, reports, selected};
use crate::{
    cause::Cause,
    names::{self, Role},
    observe::{Worker, Workload},
    plan::{context::Context, suspension, workers},
    render::{self, PodBuilder},
};

/// The most Workloads of one role that wait at a time, so that a large job does not flood a full queue.
const MAX_WAITING: usize = 16;

/// Returns the index of the worker of `role` that the Workload `name` is for.
pub fn index(job_workload: &str, role: Role, name: &str) -> Option<u32> {
    let index = name.rsplit('-').next()?.parse().ok()?;
    (names::worker_workload(job_workload, role, index) == name).then_some(index)
}

/// Returns the indices of the workers that the job's Workload has no quota for.
fn indices(context: &Context, job_workload: &Workload, role: Role) -> Range<u32> {
    job_workload.granted(role)..context.workers_status(role).desired
}

/// Keeps a Workload for each further worker of `role`, and stops those that Kueue evicts.
pub fn sync(
    context: &mut Context,
    builder: &PodBuilder,
    queue: &str,
    job_workload: &Arc<Workload>,
    role: Role,
) -> Result<(), Cause> {
    let further = indices(context, job_workload, role);
    let name_of = |index| names::worker_workload(&job_workload.name, role, index);
    let mut pods = BTreeMap::<u32, &Worker>::new();
    for worker in context.observed.with_role(role).filter(|worker| worker.id.index >= further.start) {
        if suspension::is_present(context, worker) {
            pods.insert(worker.id.index, worker);
        }
        if admitted(context, &name_of(worker.id.index)).is_none() {
            workers::delete_pod(context, worker);
        }
    }
    let mut waiting = 0;
    for (name, workload) in context.observed.workloads.iter().flatten() {
        let Some(index) = index(&job_workload.name, role, name) else { continue };
        waiting += usize::from(!workload.is_admitted());
        match pods.get(&index) {
            None if !further.contains(&index) => context.decision.workloads.delete.push(workload.clone()),
            pod if workload.is_admitted() => {
                reports::pods_ready(context, workload, pod.is_some_and(|it| it.is_ready()))
            }
            None => reports::stopped(context, workload),
            Some(_) => {}
        }
    }
    let missing: Vec<_> = further
        .filter(|&index| find(context, &name_of(index)).is_none())
        .take(MAX_WAITING.saturating_sub(waiting))
        .collect();
    for index in missing {
        let mut workload =
            render::workload(context.job, &name_of(index), queue, vec![builder.pod_set(role, index, 1)?]);
        // Any job with the same priority goes first, and may preempt these workers.
        workload["spec"]["priority"] = (job_workload.priority - 1).max(i32::MIN.into()).into();
        context.decision.workloads.create.push(workload);
    }
    Ok(())
}

/// Returns why the first worker that has no quota waits.
pub fn wait_cause(context: &Context) -> Option<Cause> {
    let (queue, name) = selected(context)?;
    let job_workload = admitted(context, &name)?;
    let workers =
        [Role::Learner, Role::Actor].map(|role| indices(context, job_workload, role).map(move |index| (role, index)));
    let own_name = |(role, index)| names::worker_workload(&name, role, index);
    let (role, index) = workers.into_iter().flatten().find(|&worker| admitted(context, &own_name(worker)).is_none())?;
    let reason = find(context, &own_name((role, index))).and_then(|workload| workload.wait_cause());
    let reason = reason.map(|cause| format!(": {}", cause.message)).unwrap_or_default();
    Some(Cause::new("Queued", format!("{role} {index} waits in queue {queue}{reason}")))
}
