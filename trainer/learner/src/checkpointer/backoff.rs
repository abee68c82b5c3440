//! The delays between retries of a storage operation.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

pub const MAX_RETRY_DELAY: Duration = Duration::from_secs(10);

/// Returns an endless sequence of delays, which double from 250 ms up to [`MAX_RETRY_DELAY`].
pub fn retry_delays() -> ExponentialBackoff {
    ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(250))
        .with_max_delay(MAX_RETRY_DELAY)
        .without_max_times()
        .build()
}
