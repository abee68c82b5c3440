//! Counts a worker's failures, and decides when the worker may start again.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use rljob_config::outcome::{self, Outcome};
use rljob_crds::status::Retry;
use rljob_supervision::retry;

use super::{Failure, Pass, after};
use crate::{
    cause::Cause,
    names::{Role, WorkerId},
    observe::Worker,
};

const LONGEST_WAIT: Duration = Duration::from_secs(300);
/// An actor's count of failures is reset once the actor has run for this long and the job has made progress.
const STABLE_SECONDS: i64 = 60;

pub fn find<'a>(pass: &'a Pass, id: WorkerId) -> Option<&'a Retry> {
    pass.pool(id.role).retries.iter().find(|retry| retry.index == id.index)
}

/// Returns whether the worker is still waiting after a failure.
pub fn is_resting(pass: &mut Pass, id: WorkerId) -> bool {
    find(pass, id).map(|retry| retry.not_before.0).is_some_and(|time| pass.awaits(time))
}

/// Returns whether this attempt of the worker has been counted as failed.
pub fn is_counted(pass: &Pass, worker: &Worker) -> bool {
    find(pass, worker.id).is_some_and(|retry| retry.attempt == worker.id.attempt)
}

fn updates(pass: &Pass) -> u64 {
    pass.decision.status.progress.as_ref().map_or(0, |progress| progress.updates)
}

/// Counts a failure. The count reaches the status before the pod is deleted, and the attempt number stored with it
/// prevents counting the failure twice.
pub fn count(pass: &mut Pass, worker: &Worker, cause: &Cause, limit: u32) -> Result<(), Failure> {
    count_against(pass, worker.id, worker, cause, limit)
}

/// Counts the failure of `worker` as a failure of `id`.
pub fn count_against(pass: &mut Pass, id: WorkerId, worker: &Worker, cause: &Cause, limit: u32) -> Result<(), Failure> {
    let WorkerId { role, index, attempt } = id;
    if find(pass, id).is_some_and(|retry| retry.attempt == attempt) {
        return Ok(());
    }
    let (failures, furthest) = find(pass, id).map_or((0, 0), |retry| (retry.failures, retry.updates));
    let (failures, updates) = (failures.saturating_add(1), furthest.max(updates(pass)));
    // A learner restarts at once after its first failure, since the whole job would wait for it.
    let wait = retry::wait(failures, Duration::from_secs(1), LONGEST_WAIT).as_secs() as i64;
    let not_before = Time(after(pass.now, if role == Role::Learner && failures == 1 { 0 } else { wait }));

    let pool = pass.pool_mut(role);
    pool.failures = pool.failures.saturating_add(1);
    pool.last_failure = Some(cause.of(&worker.name).message);
    if failures > limit {
        let message = outcome::beyond_the_limit(failures, &cause.message);
        return Err(Failure::of(&worker.name, &Cause::new(Outcome::BACKOFF_LIMIT_EXCEEDED, message)));
    }
    pool.retries.retain(|retry| retry.index != index);
    let place = pool.retries.partition_point(|retry| retry.index < index);
    pool.retries.insert(place, Retry { index, attempt, failures, updates, not_before });
    Ok(())
}

/// Resets the count of failures of a worker whose new attempt is running successfully.
pub fn forgive(pass: &mut Pass, worker: &Worker) {
    let Some((since, retry)) = worker.running_since().zip(find(pass, worker.id)) else { return };
    let (role, is_new) = (worker.id.role, retry.attempt != worker.id.attempt);
    // A user-supplied trainer reports no updates.
    let got_further = updates(pass) > retry.updates || (role == Role::Actor && pass.has_own_trainer());
    if is_new && retry::is_forgiven(role, got_further, || !pass.awaits(after(since, STABLE_SECONDS))) {
        pass.pool_mut(worker.id.role).retries.retain(|retry| retry.index != worker.id.index);
    }
}
