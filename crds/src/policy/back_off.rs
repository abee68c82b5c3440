//! How long a worker waits after failing.

use std::time::Duration;

/// The wait doubles with each failure in a row, from `first` up to `longest`.
pub fn wait(failures: u32, first: Duration, longest: Duration) -> Duration {
    longest.min(first * (1 << failures.saturating_sub(1).min(20)))
}
