//! Waiting for a condition.

use std::{
    thread,
    time::{Duration, Instant},
};

/// How long a wait may take without progress. It is generous, because only a failing test reaches it.
pub const WAIT_TIMEOUT: Duration = Duration::from_secs(180);
/// How long a wait may take in total. Only a job that keeps training when it should have stopped reaches this.
const TOTAL_TIMEOUT: Duration = Duration::from_secs(900);

/// Polls until `probe` returns a value.
#[track_caller]
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    while_advancing(what, || probe().ok_or(0))
}

/// Polls until `probe` returns `Ok`. An `Err` carries the number of steps trained, and each increase resets the
/// timeout, because the time that learning takes depends on the machine and on chance.
#[track_caller]
pub fn while_advancing<T>(what: &str, mut probe: impl FnMut() -> Result<T, u64>) -> T {
    let started = Instant::now();
    let mut last_advance = started;
    let mut max_steps = 0;
    loop {
        match probe() {
            Ok(value) => return value,
            Err(steps) if steps > max_steps => {
                last_advance = Instant::now();
                max_steps = steps;
            }
            Err(_) => {}
        }
        assert!(
            last_advance.elapsed() < WAIT_TIMEOUT && started.elapsed() < TOTAL_TIMEOUT,
            "gave up waiting for {what}"
        );
        thread::sleep(Duration::from_millis(200));
    }
}
