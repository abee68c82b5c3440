//! How long a worker waits after failing, and when its failures are forgotten.

use std::time::Duration;

use rljob_crds::pods::Role;

/// The wait doubles with each failure in a row, from `first` up to `longest`.
pub fn wait(failures: u32, first: Duration, longest: Duration) -> Duration {
    longest.min(first * (1 << failures.saturating_sub(1).min(20)))
}

/// The job must have got further than it had at any of the failures, since a worker that fails at the same point again
/// and again may run for long each time. Others may have got it there, so an actor must also have lasted.
pub fn is_forgiven(role: Role, got_further: bool, has_lasted: impl FnOnce() -> bool) -> bool {
    got_further && (role == Role::Learner || has_lasted())
}
