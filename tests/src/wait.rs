//! Waiting for a condition.

use std::{
    thread,
    time::{Duration, Instant},
};

/// How long a condition may take. It is generous, because it only bounds a test that is failing.
pub const PATIENCE: Duration = Duration::from_secs(180);
/// Only a job that trains on when it should have ended gets this far.
const LONGEST_TRAINING: Duration = Duration::from_secs(900);

/// Polls until `probe` gives a value.
#[track_caller]
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    while_advancing(what, || probe().ok_or(0))
}

/// Polls until `probe` gives a value. Until then it gives how far training is, and each advance renews the patience:
/// how long learning takes depends on the machine and on chance.
#[track_caller]
pub fn while_advancing<T>(what: &str, mut probe: impl FnMut() -> Result<T, u64>) -> T {
    let (started, mut advanced, mut furthest) = (Instant::now(), Instant::now(), 0);
    loop {
        match probe() {
            Ok(value) => return value,
            Err(steps) if steps > furthest => (advanced, furthest) = (Instant::now(), steps),
            Err(_) => {}
        }
        assert!(advanced.elapsed() < PATIENCE && started.elapsed() < LONGEST_TRAINING, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(200));
    }
}
