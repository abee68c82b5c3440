//! One running Python process: exchanging messages with it, and ending it.

use std::{
    fs::File,
    io::{self, ErrorKind, PipeWriter, Read, Write},
    net::Shutdown,
    ops::Range,
    os::unix::{net::UnixStream, process::ExitStatusExt},
    process::{Child, ExitStatus},
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use super::{
    config::EnvConfig,
    launch::{Launched, launch},
    output,
    protocol::{Reply, Stepped},
};

/// How often a waiting actor checks that its worker is alive. A closed socket is no reliable sign, since a child of the
/// worker may hold it open.
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// How long a worker has to write its traceback, or to exit if it was never used, before it is killed.
const GRACE_PERIOD: Duration = Duration::from_secs(3);
const MAX_REPLY_BYTES: usize = 1 << 30;

/// The time allowed for some workers to answer. It counts polls and not the clock, so no time passes while the actor is
/// stopped (Ctrl-Z).
pub struct Timeout {
    limit: Duration,
    elapsed: Duration,
}

impl Timeout {
    pub fn new(limit: Duration) -> Self {
        Self { limit, elapsed: Duration::ZERO }
    }
}

/// Why no reply came.
pub enum ReceiveError {
    Hung(Duration),
    Exited(ExitStatus),
    Protocol(String),
}

impl ReceiveError {
    /// Describes the failure. `setting` is the field of `environment` that sets the timeout.
    pub fn cause(&self, setting: &str) -> String {
        match self {
            Self::Hung(limit) => format!("hung: no answer within {} s (environment.{setting})", limit.as_secs_f64()),
            Self::Exited(status) if status.signal() == Some(libc::SIGKILL) => {
                format!("was killed, perhaps for lack of memory ({status})")
            }
            Self::Exited(status) => format!("crashed ({status})"),
            Self::Protocol(why) => format!("broke its connection to the actor: {why}"),
        }
    }
}

pub struct Process {
    pub python: String,
    pub memory: File,
    child: Child,
    socket: UnixStream,
    liveness_pipe: Option<PipeWriter>,
    output: mpsc::Receiver<()>,
    /// The deadline for exiting, once the worker has been asked to exit.
    exit_deadline: Option<Instant>,
}

impl Process {
    pub fn spawn(config: &EnvConfig, seeds: &[u32]) -> io::Result<Self> {
        let Launched { python, child, socket, memory, liveness_pipe, output } = launch(config, seeds)?;
        socket.set_read_timeout(Some(POLL_INTERVAL))?;
        let output = output::forward(output, config.name().into())?;
        Ok(Self { python, memory, child, socket, liveness_pipe: Some(liveness_pipe), output, exit_deadline: None })
    }

    /// Asks for a step of `environments`, or for a reset of all if the range is empty. If the worker has died,
    /// [`receive`](Self::receive) reports how.
    pub fn request_step(&mut self, environments: &Range<usize>, env_steps: u64) {
        let range = environments.start as u64 | (environments.end as u64) << 32;
        self.socket.write_all([range, env_steps].map(u64::to_le_bytes).as_flattened()).ok();
    }

    pub fn receive(&mut self, timeout: &mut Timeout) -> Result<Reply, ReceiveError> {
        let mut length = [0; 4];
        self.read_exact(&mut length, timeout)?;
        match u32::from_le_bytes(length) as usize {
            0 => Ok(Reply::Stepped(Stepped::default())),
            length @ ..MAX_REPLY_BYTES => {
                let mut text = vec![0; length];
                self.read_exact(&mut text, timeout)?;
                serde_json::from_slice(&text).map_err(|error| ReceiveError::Protocol(error.to_string()))
            }
            length => Err(ReceiveError::Protocol(format!("a message of {length} bytes"))),
        }
    }

    fn read_exact(&mut self, mut buffer: &mut [u8], timeout: &mut Timeout) -> Result<(), ReceiveError> {
        let mut exited = None;
        while !buffer.is_empty() {
            match self.socket.read(buffer) {
                Ok(bytes @ 1..) => buffer = &mut buffer[bytes..],
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    if let Some(status) = exited {
                        return Err(ReceiveError::Exited(status));
                    }
                    // One more read follows an exit, to get a reply that was written just before it.
                    exited = self.child.try_wait().ok().flatten();
                    timeout.elapsed += POLL_INTERVAL;
                    if exited.is_none() && timeout.elapsed >= timeout.limit {
                        // On SIGUSR1 the worker prints its stack and exits.
                        kill_process(Pid::from_child(&self.child), Signal::USR1).ok();
                        self.request_exit(GRACE_PERIOD);
                        return Err(ReceiveError::Hung(timeout.limit));
                    }
                }
                Ok(0) | Err(_) => {
                    let status = self.wait_until(Instant::now() + GRACE_PERIOD);
                    return Err(
                        status.map_or_else(|| ReceiveError::Protocol("it was closed".into()), ReceiveError::Exited)
                    );
                }
            }
        }
        Ok(())
    }

    /// Asks the worker to close its environments and exit within `timeout`.
    pub fn request_exit(&mut self, timeout: Duration) {
        self.socket.shutdown(Shutdown::Write).ok();
        self.exit_deadline.get_or_insert_with(|| Instant::now() + timeout);
    }

    /// Returns once the worker and every process that it started have exited or been killed.
    pub fn end(&mut self) {
        if self.liveness_pipe.is_none() {
            return;
        }
        self.request_exit(GRACE_PERIOD);
        if self.exit_deadline.and_then(|deadline| self.wait_until(deadline)).is_none() {
            eprintln!("a worker has not closed its environments in time, and is killed");
        }
        self.liveness_pipe = None;
        // The wait is bounded, because a process that is stuck in a driver cannot be killed.
        self.wait_until(Instant::now() + GRACE_PERIOD);
        // Kill whatever remains if the worker's reaper has itself been killed.
        kill_process_group(Pid::from_child(&self.child), Signal::KILL).ok();
        self.output.recv_timeout(POLL_INTERVAL).ok();
    }

    fn wait_until(&mut self, deadline: Instant) -> Option<ExitStatus> {
        loop {
            match self.child.try_wait() {
                Ok(None) if Instant::now() < deadline => thread::sleep(Duration::from_millis(2)),
                result => return result.ok().flatten(),
            }
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.end();
    }
}
