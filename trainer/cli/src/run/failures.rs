//! Counts a worker's consecutive failures, and computes the back-off after each.

use std::time::Duration;

use rljob_crds::pods::Role;
use rljob_supervision::retry;
use tokio::time::Instant;

pub const FIRST_DELAY: Duration = Duration::from_millis(50);
const MAX_DELAY: Duration = Duration::from_secs(30);
/// A worker's count of failures resets when the job makes progress. An actor must also have run for this long.
const MIN_HEALTHY_UPTIME: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct FailureHistory {
    pub last_start: Option<Instant>,
    /// Whether the latest attempt of a learner has had the training state.
    pub has_joined: bool,
    pub failures_in_a_row: u32,
    /// The highest number of updates that the job had made at any of this worker's failures.
    max_updates: u64,
}

impl FailureHistory {
    /// Records a failure, and returns the delay before the next attempt.
    pub fn fail(&mut self, role: Role, now: Instant, updates: u64) -> Duration {
        let ran_long_enough = || self.last_start.is_some_and(|start| now - start >= MIN_HEALTHY_UPTIME);
        let resets = retry::should_reset(role, updates > self.max_updates, self.has_joined, ran_long_enough);
        self.failures_in_a_row = if resets { 1 } else { self.failures_in_a_row + 1 };
        self.max_updates = self.max_updates.max(updates);
        retry::delay(self.failures_in_a_row, FIRST_DELAY, MAX_DELAY)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn back_off_doubles_until_the_job_gets_further_and_an_actor_lasts() {
        let now = Instant::now();
        let delays = |role, attempts: [(Duration, u64); 4]| {
            let mut history = FailureHistory { last_start: Some(now), has_joined: true, ..FailureHistory::default() };
            attempts.map(|(lifetime, updates)| history.fail(role, now + lifetime, updates).as_millis())
        };
        let attempts = [(Duration::ZERO, 9), (MIN_HEALTHY_UPTIME, 5), (Duration::ZERO, 9), (Duration::ZERO, 10)];
        assert_eq!(delays(Role::Actor, attempts), [50, 100, 200, 400]);
        assert_eq!(delays(Role::Actor, [1, 2, 2, 3].map(|updates| (MIN_HEALTHY_UPTIME, updates))), [50, 50, 100, 50]);
        assert_eq!(delays(Role::Learner, attempts), [50, 100, 200, 50]);
    }
}
