//! Runs a job only while Kueue admits it.
//!
//! One Workload requests the learners and the first actors together. When Kueue evicts it, the job stops as it does for
//! a suspension, and only then gives the quota back. Each further worker has a Workload of its own.

mod further;
mod reports;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use rljob_crds::status::{Phase, QUEUED, QueueStatus};

pub use self::further::wait_cause as workers_wait_cause;
use super::{
    conditions,
    context::{Context, after},
    failure, membership, queued, starts, suspension,
};
use crate::{
    cause::Cause,
    names::{self, Role, WorkerId},
    observe::{Assignment, State, Workload},
    render::{self, PodBuilder},
};

/// Returns the names of the job's LocalQueue and Workload.
fn selected(context: &Context) -> Option<(String, String)> {
    let queue = context.decision.status.queue.as_ref()?;
    queue.name.clone().zip(queue.workload.clone())
}

fn find<'a>(context: &Context<'a>, name: &str) -> Option<&'a Arc<Workload>> {
    context.observed.workloads.as_ref()?.get(name)
}

fn admitted<'a>(context: &Context<'a>, name: &str) -> Option<&'a Arc<Workload>> {
    find(context, name).filter(|workload| workload.is_admitted())
}

/// Returns why the job's pods may not run, if Kueue is known not to admit the job.
pub fn eviction(context: &Context) -> Option<Cause> {
    let (_, name) = selected(context)?;
    let lost = || Cause::new("NotAdmitted", format!("Workload {name} was deleted or has lost its admission"));
    match context.observed.workloads.as_ref()?.get(&name) {
        Some(workload) if workload.is_admitted() => None,
        workload => Some(workload.and_then(|workload| workload.eviction()).unwrap_or_else(lost)),
    }
}

/// Returns what a worker's pod has been granted, or `None` if the worker must wait. A job with no queue never waits.
pub fn assignment(context: &Context, WorkerId { role, index, .. }: WorkerId) -> Option<Assignment> {
    let Some((_, name)) = selected(context) else { return Some(Assignment::default()) };
    let granted = |name: &str| admitted(context, name)?.assignments.get(&role);
    let together = granted(&name).filter(|assignment| index < assignment.count);
    together.or_else(|| granted(&names::worker_workload(&name, role, index))).cloned()
}

/// Requests, follows and gives back the job's quota. Returns whether the job may start no pods.
pub fn sync(context: &mut Context, builder: &PodBuilder) -> Result<bool, Cause> {
    let has_pods = suspension::has_pods(context);
    if !has_pods || needs_first_workload(context, builder) {
        select_queue(context, builder);
    }
    let Some((queue, name)) = selected(context) else {
        if builder.spec.scheduling.is_none() {
            queued::leave(context, "the job no longer names a queue".into());
        }
        return Ok(false);
    };
    if let Some(workload) = admitted(context, &name) {
        let actors = workload.granted(Role::Actor);
        context.decision.status.queue.get_or_insert_default().admitted_actors = Some(actors);
        if builder.spec.scheduling.as_ref().and_then(render::pod_group_version).is_none() {
            queued::leave(context, format!("queue {queue} admitted the learners and {actors} actors"));
        }
        let are_ready = context.decision.status.learners.ready >= membership::size(context);
        reports::pods_ready(context, workload, are_ready);
        reports::removed_learners(context, workload);
        [Role::Learner, Role::Actor]
            .into_iter()
            .try_for_each(|role| further::sync(context, builder, &queue, workload, role))?;
        return Ok(false);
    }
    match eviction(context) {
        Some(cause) if has_pods => {
            if suspension::free_pods(context, builder, QUEUED, &cause) {
                context.warn(cause);
            }
        }
        // The operator has just started, or Kueue is gone. The request tells which.
        None if has_pods => {
            request(context, builder, &queue, &name)?;
            conditions::describe(context, builder.spec);
        }
        _ => wait(context, builder, &queue, &name)?,
    }
    Ok(true)
}

/// Returns whether a job that runs without a Workload should stop and be queued as a whole. That is so once it has lost a
/// learner, whose replacement might never be admitted alone, unless stopping would lose its work.
fn needs_first_workload(context: &Context, builder: &PodBuilder) -> bool {
    let live = context.current(Role::Learner).filter(|it| it.disruption.is_none() && it.exit().is_none()).count();
    let names_queue = builder.spec.scheduling.as_ref().is_some_and(|scheduling| scheduling.kueue.is_some());
    let can_stop = builder.has_storage() || builder.spec.has_own_trainer();
    names_queue && can_stop && context.decision.status.queue.is_none() && live < builder.learners() as usize
}

/// Takes the queue and the priority class from the job's spec and labels. A change makes a new Workload.
fn select_queue(context: &mut Context, builder: &PodBuilder) {
    let in_spec = builder.spec.scheduling.as_ref().and_then(|scheduling| scheduling.kueue.as_ref());
    let name = in_spec.map(|kueue| kueue.queue.clone()).or(context.job.queue_label.clone());
    let priority_class = context.job.priority_label.clone();
    // The time tells this Workload from its predecessor, which may still be in the cache.
    let workload = Some(format!("{}-{}", context.job.name, context.now.as_second()));
    match &mut context.decision.status.queue {
        queue if name.is_none() => queue.iter_mut().for_each(|queue| *queue = QueueStatus::default()),
        Some(queue) if queue.name == name && queue.priority_class == priority_class => {}
        queue => *queue = Some(QueueStatus { name, priority_class, workload, admitted_actors: None }),
    }
}

/// Keeps a job that has no pods in the queue.
fn wait(context: &mut Context, builder: &PodBuilder, queue: &str, name: &str) -> Result<(), Cause> {
    suspension::record_stop(context);
    context.decision.status.queue.get_or_insert_default().admitted_actors = None;
    let workload = find(context, name);
    match workload {
        // A Workload's counts cannot be changed, so one that asks for too many actors or for other learners is replaced.
        Some(workload)
            if workload.is_in_queue() && !workload.fits(builder.learners(), context.decision.status.actors.desired) =>
        {
            context.decision.status.queue = None;
            select_queue(context, builder);
        }
        Some(workload) => reports::stopped(context, workload),
        None if starts::awaits_files(context, builder) => {}
        None => request(context, builder, queue, name)?,
    }
    let refusal = context.observed.create_error.as_ref().filter(|_| workload.is_none());
    let cause = (refusal.map(|error| failure::with_advice(context, &error.cause)))
        .or_else(|| workload?.wait_cause())
        .unwrap_or_else(|| Cause::new("Pending", format!("Kueue has not considered Workload {name} yet")));
    conditions::set_not_running(context, &Cause::new(QUEUED, format!("waiting in queue {queue}")));
    queued::enter(context, cause);
    Ok(())
}

fn request(context: &mut Context, builder: &PodBuilder, queue: &str, name: &str) -> Result<(), Cause> {
    let mut pod_sets = vec![builder.pod_set(Role::Learner, 0, builder.learners())?];
    let actors = context.decision.status.actors.desired;
    if actors > 0 {
        let mut pod_set = builder.pod_set(Role::Actor, 0, actors)?;
        if actors > 1 && builder.settings().training.lockstep_actors.is_none() {
            pod_set["minCount"] = 1.into();
        }
        pod_sets.push(pod_set);
    }
    context.decision.workloads.create.push(render::workload(context.job, name, queue, pod_sets));
    // The job runs the files that it was submitted with, however long it waits.
    context.decision.config_maps = builder.config_maps();
    if context.observed.workloads.is_none() {
        context.requeue_if_before(after(context.now, 1));
    }
    Ok(())
}

/// Gives back the quota that the job no longer uses.
pub fn release(context: &mut Context) {
    let phase = context.decision.status.phase;
    if phase == Phase::Suspended {
        // The templates may be edited now, so the job gets a new Workload when it resumes.
        context.decision.status.queue.iter_mut().for_each(|queue| *queue = QueueStatus::default());
    }
    let Some(workloads) = &context.observed.workloads else {
        if context.decision.status.queue.is_some() {
            context.requeue_if_before(after(context.now, 5));
        }
        return;
    };
    let current = selected(context).map(|(_, name)| name).unwrap_or_default();
    let is_over = phase.is_finished()
        && !(context.observed.workers.iter())
            .any(|worker| !matches!(worker.state, State::Exited(_)) && suspension::is_present(context, worker));
    let is_waiting = phase == Phase::Queued && admitted(context, &current).is_none();
    for (name, workload) in workloads {
        let is_of_a_worker =
            [Role::Learner, Role::Actor].into_iter().any(|role| further::index(&current, role, name).is_some());
        if *name == current {
            if is_over {
                reports::finished(context, workload);
            }
        } else if !is_of_a_worker || is_over || is_waiting {
            context.decision.workloads.delete.push(workload.clone());
        }
    }
}
