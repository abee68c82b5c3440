//! The delays between attempts to reach a learner.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

const MAX_DELAY: Duration = Duration::from_secs(1);

/// An endless series of delays, each twice the previous one, up to [`MAX_DELAY`].
pub struct Backoff(ExponentialBackoff);

impl Backoff {
    pub fn new(first_delay: Duration) -> Self {
        let builder = ExponentialBuilder::new().with_min_delay(first_delay).with_max_delay(MAX_DELAY);
        Self(builder.without_max_times().build())
    }

    /// Sleeps for the next delay.
    pub async fn sleep(&mut self) {
        tokio::time::sleep(self.0.next().unwrap_or(MAX_DELAY)).await;
    }
}
