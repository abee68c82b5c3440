//! Connects the debugger of an agent in Python to this terminal. `rljob/host/debugger.py` is the other end.
//!
//! A worker connects at each stop of its debugger, sends text to print, and sends a NUL byte when it wants a line of
//! input. One worker is served at a time, and any others wait at their breakpoints.

use std::{
    io::{self, Read, Write},
    os::unix::net::{UnixListener, UnixStream},
    path::Path,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
        mpsc,
    },
    thread,
};

use indicatif::{ProgressBar, ProgressDrawTarget};

use crate::text::{escape_control, write_stdout};

#[derive(Default)]
pub struct Debugger {
    is_stopped: AtomicBool,
    has_stopped: AtomicBool,
    input: Mutex<Input>,
}

#[derive(Default)]
struct Input {
    /// Set once the run is ending. Workers then go on from every breakpoint, so that they can checkpoint.
    is_detached: bool,
    /// Takes the line for which a worker waits.
    pending: Option<mpsc::Sender<String>>,
}

const CONTINUE: &str = "continue";

impl Debugger {
    /// Serves workers on a thread of its own. `bar` is hidden while a worker is stopped.
    pub fn listen(self: &Arc<Self>, socket: &Path, bar: ProgressBar) -> io::Result<()> {
        let (debugger, listener) = (self.clone(), UnixListener::bind(socket)?);
        thread::spawn(move || {
            for worker in listener.incoming().flatten() {
                debugger.has_stopped.store(true, Ordering::Relaxed);
                debugger.is_stopped.store(true, Ordering::Relaxed);
                bar.set_draw_target(ProgressDrawTarget::hidden());
                write_stdout(b"\n").ok();
                // An error means that the worker has ended, which the supervisor reports.
                debugger.relay(worker).ok();
                bar.set_draw_target(ProgressDrawTarget::stdout());
                debugger.is_stopped.store(false, Ordering::Relaxed);
            }
        });
        Ok(())
    }

    pub fn is_stopped(&self) -> bool {
        self.is_stopped.load(Ordering::Relaxed)
    }

    /// Returns whether any worker has reached a breakpoint in this run.
    pub fn has_stopped(&self) -> bool {
        self.has_stopped.load(Ordering::Relaxed)
    }

    pub fn detach(&self) {
        let mut input = self.input.lock().unwrap();
        input.is_detached = true;
        input.pending.take().map(|sender| sender.send(CONTINUE.into()));
    }

    /// Relays until the worker goes on, or until standard input ends.
    fn relay(&self, mut worker: UnixStream) -> anyhow::Result<()> {
        let mut buffer = vec![0; 1 << 16];
        loop {
            let count = worker.read(&mut buffer)?;
            let received = &buffer[..count];
            let text = received.strip_suffix(b"\0").unwrap_or(received);
            if !self.input.lock().unwrap().is_detached {
                write_stdout(escape_control(&String::from_utf8_lossy(text)).as_bytes())?;
            }
            let line = (text.len() < count).then(|| self.read_line());
            match line {
                Some(line) if line.is_empty() => return Ok(()),
                Some(line) => writeln!(worker, "{}", line.trim_end_matches('\n'))?,
                None if count == 0 => return Ok(()),
                None => {}
            }
        }
    }

    /// Returns an empty string at the end of standard input.
    fn read_line(&self) -> String {
        let (sender, receiver) = mpsc::channel();
        match &mut *self.input.lock().unwrap() {
            Input { is_detached: true, .. } => return CONTINUE.into(),
            input => input.pending = Some(sender.clone()),
        }
        // A read of standard input cannot be cancelled, so another thread waits for it.
        thread::spawn(move || {
            let mut line = String::new();
            io::stdin().read_line(&mut line).ok();
            sender.send(line).ok();
        });
        receiver.recv().unwrap_or_default()
    }
}
