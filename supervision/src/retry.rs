//! The retry policy: how long a failed worker waits, and when its count of failures is reset.

use std::time::Duration;

use rljob_crds::pods::Role;

/// Returns the delay before a restart. It starts at `initial` and doubles with each failure in a row, up to `max`.
pub fn delay(failures: u32, initial: Duration, max: Duration) -> Duration {
    max.min(initial * (1 << failures.saturating_sub(1).min(20)))
}

/// Returns whether a worker's count of failures is reset. The job must have made more progress than at any of the
/// failures, since a worker that always fails at the same point may run for a long time in each attempt. Other workers
/// may have caused that progress, so an actor must also have run stably, and a learner must have joined the training.
pub fn should_reset(role: Role, made_progress: bool, has_joined: bool, has_run_stably: impl FnOnce() -> bool) -> bool {
    made_progress && if role == Role::Learner { has_joined } else { has_run_stably() }
}
