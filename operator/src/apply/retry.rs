//! The back-off between attempts to create an object.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use tokio::time::Instant;

pub const MAX_DELAY: Duration = Duration::from_secs(30);
const BACKOFF: ExponentialBuilder =
    ExponentialBuilder::new().with_min_delay(Duration::from_secs(1)).with_max_delay(MAX_DELAY).without_max_times();

pub struct Retry {
    backoff: ExponentialBackoff,
    at: Instant,
}

impl Retry {
    /// Schedules the attempt that follows a failure. It waits twice as long as `previous` did.
    pub fn after(previous: Option<Self>) -> Self {
        let mut backoff = previous.map_or_else(|| BACKOFF.build(), |retry| retry.backoff);
        Self { at: Instant::now() + backoff.next().unwrap_or(MAX_DELAY), backoff }
    }

    pub fn remaining(&self) -> Duration {
        self.at.saturating_duration_since(Instant::now())
    }

    pub fn is_due(&self) -> bool {
        self.remaining().is_zero()
    }
}
