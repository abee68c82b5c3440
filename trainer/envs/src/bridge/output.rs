//! Forwards what environments print to the actor's standard error, at a rate that cannot fill a disk.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

const BYTES_PER_PERIOD: usize = 256 << 10;
const PERIOD: Duration = Duration::from_secs(60);
const MAX_LINE_BYTES: u64 = 8 << 10;

/// Forwards `output` on a new thread. The returned channel disconnects once all output has been forwarded.
pub fn forward(output: impl Read + Send + 'static, name: String) -> io::Result<mpsc::Receiver<()>> {
    let (running, finished) = mpsc::channel();
    thread::Builder::new().name("env-output".into()).spawn(move || {
        copy_rate_limited(output, io::stderr(), &name, Instant::now);
        drop(running);
    })?;
    Ok(finished)
}

/// Copies lines up to the rate limit. It keeps reading when `to` fails, so that no environment blocks on a full pipe.
fn copy_rate_limited(from: impl Read, mut to: impl Write, name: &str, mut now: impl FnMut() -> Instant) {
    let (mut from, mut line) = (BufReader::new(from), Vec::new());
    let (mut period_start, mut written) = (now(), 0);
    while from.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line).is_ok_and(|bytes| bytes > 0) {
        let time = now();
        if time - period_start >= PERIOD {
            (period_start, written) = (time, 0);
        }
        if written < BYTES_PER_PERIOD {
            written += line.len();
            if !line.ends_with(b"\n") {
                line.push(b'\n');
            }
            if written >= BYTES_PER_PERIOD {
                line.extend(format!("{name} prints too much; its output is dropped for up to a minute\n").bytes());
            }
            to.write_all(&line).ok();
        }
        line.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_cut_off_until_the_next_period() {
        let line = "x".repeat(1023) + "\n";
        let (start, mut calls, mut log) = (Instant::now(), 0, Vec::new());
        let clock = || {
            calls += 1;
            if calls > 1001 { start + PERIOD } else { start }
        };
        copy_rate_limited((line.repeat(1000) + "later").as_bytes(), &mut log, "Loud-v0", clock);
        let expected = line.repeat(256) + "Loud-v0 prints too much; its output is dropped for up to a minute\nlater\n";
        assert!(log == expected.as_bytes());
    }
}
