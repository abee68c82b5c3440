//! One worker's failures, and how long it waits after each.

use std::time::Duration;

use rljob_crds::pods::Role;
use rljob_supervision::retry;
use tokio::time::Instant;

pub const FIRST_DELAY: Duration = Duration::from_millis(50);
const LONGEST_DELAY: Duration = Duration::from_secs(30);
/// An actor must also last this long to be forgiven.
const HEALTHY: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct History {
    pub last_start: Option<Instant>,
    pub failures_in_a_row: u32,
    /// The most updates that the job had made at any of them.
    furthest: u64,
}

impl History {
    /// Gives the wait before the next attempt.
    pub fn fail(&mut self, role: Role, now: Instant, updates: u64) -> Duration {
        let has_lasted = || self.last_start.is_some_and(|start| now - start >= HEALTHY);
        let forgiven = retry::is_forgiven(role, updates > self.furthest, has_lasted);
        self.failures_in_a_row = if forgiven { 1 } else { self.failures_in_a_row + 1 };
        self.furthest = self.furthest.max(updates);
        retry::wait(self.failures_in_a_row, FIRST_DELAY, LONGEST_DELAY)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn back_off_doubles_until_the_job_gets_further_and_an_actor_lasts() {
        let now = Instant::now();
        let delays = |role, attempts: [(Duration, u64); 4]| {
            let mut history = History { last_start: Some(now), ..History::default() };
            attempts.map(|(lifetime, updates)| history.fail(role, now + lifetime, updates).as_millis())
        };
        let attempts = [(Duration::ZERO, 9), (HEALTHY, 5), (Duration::ZERO, 9), (Duration::ZERO, 10)];
        assert_eq!(delays(Role::Actor, attempts), [50, 100, 200, 400]);
        assert_eq!(delays(Role::Actor, [1, 2, 2, 3].map(|updates| (HEALTHY, updates))), [50, 50, 100, 50]);
        assert_eq!(delays(Role::Learner, attempts), [50, 100, 200, 50]);
    }
}
