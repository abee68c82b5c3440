//! Counts a worker's failures, and decides when the worker may start again.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use rljob_config::outcome::{self, Outcome};
use rljob_crds::status::Retry;
use rljob_supervision::retry;

use super::{
    context::{Context, after},
    failure::Failure,
    membership,
    progress::clamp_to_i64,
};
use crate::{
    cause::Cause,
    names::{Role, WorkerId},
    observe::Worker,
};

const MAX_DELAY: Duration = Duration::from_secs(300);
/// An actor's count of failures is reset once the actor has run for this long and the job has made progress.
const STABLE_SECONDS: i64 = 60;

pub fn find<'a>(context: &'a Context, id: WorkerId) -> Option<&'a Retry> {
    context.workers_status(id.role).retries.iter().find(|retry| retry.index == id.index)
}

/// Returns whether the worker is still waiting after a failure.
pub fn is_backing_off(context: &mut Context, id: WorkerId) -> bool {
    find(context, id).map(|retry| retry.not_before.0).is_some_and(|time| context.requeue_if_before(time))
}

/// Returns whether this attempt of the worker has been counted as failed.
pub fn is_counted(context: &Context, worker: &Worker) -> bool {
    find(context, worker.id).is_some_and(|retry| retry.attempt == worker.id.attempt)
}

/// Returns the job's updates. With replay, each collected step counts too, since filling replay is progress.
fn work_done(context: &Context) -> u64 {
    context.decision.status.progress.as_ref().map_or(0, |progress| clamp_to_i64(progress.work_done()))
}

/// Counts a failure. The count reaches the status before the pod is deleted, and the attempt number stored with it
/// prevents counting the failure twice.
pub fn count(context: &mut Context, worker: &Worker, cause: &Cause, limit: u32) -> Result<(), Failure> {
    count_against(context, worker.id, worker, cause, limit)
}

/// Counts the failure of `worker` as a failure of `id`.
pub fn count_against(
    context: &mut Context,
    id: WorkerId,
    worker: &Worker,
    cause: &Cause,
    limit: u32,
) -> Result<(), Failure> {
    let WorkerId { role, index, attempt } = id;
    if find(context, id).is_some_and(|retry| retry.attempt == attempt) {
        return Ok(());
    }
    let (failures, max_updates) = find(context, id).map_or((0, 0), |retry| (retry.failures, retry.updates));
    let failures = failures.saturating_add(1);
    let updates = max_updates.max(work_done(context));
    // A learner restarts at once after its first failure, since the whole job would wait for it.
    let wait = retry::delay(failures, Duration::from_secs(1), MAX_DELAY).as_secs() as i64;
    let not_before = Time(after(context.now, if role == Role::Learner && failures == 1 { 0 } else { wait }));

    let workers_status = context.workers_status_mut(role);
    workers_status.failures = workers_status.failures.saturating_add(1);
    workers_status.last_failure = Some(cause.with_subject(&worker.name).message);
    if failures > limit {
        let message = outcome::backoff_limit_message(failures, &cause.message);
        return Err(Failure::from_pod(&worker.name, &Cause::new(Outcome::BACKOFF_LIMIT_EXCEEDED, message)));
    }
    workers_status.retries.retain(|retry| retry.index != index);
    let position = workers_status.retries.partition_point(|retry| retry.index < index);
    workers_status.retries.insert(position, Retry { index, attempt, failures, updates, not_before });
    Ok(())
}

/// Resets the count of failures of a worker whose new attempt is running successfully.
pub fn reset_if_stable(context: &mut Context, worker: &Worker) {
    let Some((since, retry)) = worker.running_since().zip(find(context, worker.id)) else { return };
    let role = worker.id.role;
    let is_new = retry.attempt != worker.id.attempt;
    // A user-supplied trainer reports no updates.
    let made_progress = work_done(context) > retry.updates || (role == Role::Actor && context.has_own_trainer());
    let has_joined = membership::has_joined(context, worker.id);
    if is_new
        && retry::should_reset(role, made_progress, has_joined, || {
            !context.requeue_if_before(after(since, STABLE_SECONDS))
        })
    {
        context.workers_status_mut(worker.id.role).retries.retain(|retry| retry.index != worker.id.index);
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::{Fixture, filling, running, terminated};

    #[test]
    fn a_learners_failures_are_forgotten_once_replay_fills_further() {
        let mut fixture = Fixture::filling();
        fixture.set("learner-1-0", terminated(1, "Error", ""));
        fixture.plan();
        fixture.remove("learner-1-0");
        fixture.set("learner-1-1", running());
        assert_eq!(fixture.plan().status.learners.retries.len(), 1);
        fixture.set_ready(1, 1, true);
        fixture.poll_result().progress = Some(filling(200));
        assert_eq!(fixture.plan().status.learners.retries, []);
    }
}
