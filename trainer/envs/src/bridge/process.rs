//! One running interpreter: its messages, and the ways it can end.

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
    EnvConfig,
    launch::{Launched, launch},
    output,
    protocol::{Reply, Stepped},
};

/// How often a waiting actor looks whether its worker still lives. A child of the worker may hold its socket open.
const TICK: Duration = Duration::from_millis(100);
/// For a worker to write its traceback, or to leave when it has never been used, before it is killed.
const GRACE: Duration = Duration::from_secs(3);
const MAX_REPLY_BYTES: usize = 1 << 30;

/// The time allowed for some workers to answer. It is spent in ticks, so a stopped actor (Ctrl-Z) spends none.
pub struct Patience {
    limit: Duration,
    spent: Duration,
}

impl Patience {
    pub fn new(limit: Duration) -> Self {
        Self { limit, spent: Duration::ZERO }
    }
}

/// Why no reply came.
pub enum Silence {
    Hung(Duration),
    Exited(ExitStatus),
    Garbled(String),
}

impl Silence {
    pub fn cause(&self, setting: &str) -> String {
        match self {
            Self::Hung(limit) => format!("hung: no answer within {} s (environment.{setting})", limit.as_secs_f64()),
            Self::Exited(status) if status.signal() == Some(libc::SIGKILL) => {
                format!("was killed, perhaps for lack of memory ({status})")
            }
            Self::Exited(status) => format!("crashed ({status})"),
            Self::Garbled(why) => format!("broke its connection to the actor: {why}"),
        }
    }
}

pub struct Process {
    pub python: String,
    pub memory: File,
    child: Child,
    signals: UnixStream,
    lifeline: Option<PipeWriter>,
    output: mpsc::Receiver<()>,
    /// Until when it may tidy up, once it has been dismissed.
    leaves_by: Option<Instant>,
}

impl Process {
    pub fn spawn(recipe: &EnvConfig, seeds: &[u32]) -> io::Result<Self> {
        let Launched { python, child, signals, memory, lifeline, output } = launch(recipe, seeds)?;
        signals.set_read_timeout(Some(TICK))?;
        let output = output::forward(output, recipe.name().into())?;
        Ok(Self { python, memory, child, signals, lifeline: Some(lifeline), output, leaves_by: None })
    }

    /// An empty range asks for a reset of all. If the worker has gone, [`receive`](Self::receive) finds out how.
    pub fn request_step(&mut self, environments: &Range<usize>, env_steps: u64) {
        let range = environments.start as u64 | (environments.end as u64) << 32;
        self.signals.write_all([range, env_steps].map(u64::to_le_bytes).as_flattened()).ok();
    }

    pub fn receive(&mut self, patience: &mut Patience) -> Result<Reply, Silence> {
        let mut length = [0; 4];
        self.fill(&mut length, patience)?;
        match u32::from_le_bytes(length) as usize {
            0 => Ok(Reply::Stepped(Stepped::default())),
            length @ ..MAX_REPLY_BYTES => {
                let mut text = vec![0; length];
                self.fill(&mut text, patience)?;
                serde_json::from_slice(&text).map_err(|error| Silence::Garbled(error.to_string()))
            }
            length => Err(Silence::Garbled(format!("a message of {length} bytes"))),
        }
    }

    fn fill(&mut self, mut buffer: &mut [u8], patience: &mut Patience) -> Result<(), Silence> {
        let mut exited = None;
        while !buffer.is_empty() {
            match self.signals.read(buffer) {
                Ok(bytes @ 1..) => buffer = &mut buffer[bytes..],
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    if let Some(status) = exited {
                        return Err(Silence::Exited(status));
                    }
                    // One more read follows an exit, for last words written just before it.
                    exited = self.child.try_wait().ok().flatten();
                    patience.spent += TICK;
                    if exited.is_none() && patience.spent >= patience.limit {
                        // The worker writes where it is stuck, and ends.
                        kill_process(Pid::from_child(&self.child), Signal::USR1).ok();
                        self.dismiss(GRACE);
                        return Err(Silence::Hung(patience.limit));
                    }
                }
                Ok(0) | Err(_) => {
                    let status = self.wait_until(Instant::now() + GRACE);
                    return Err(status.map_or_else(|| Silence::Garbled("it was closed".into()), Silence::Exited));
                }
            }
        }
        Ok(())
    }

    /// Asks the worker to close its environments and exit within this time.
    pub fn dismiss(&mut self, patience: Duration) {
        self.signals.shutdown(Shutdown::Write).ok();
        self.leaves_by.get_or_insert_with(|| Instant::now() + patience);
    }

    /// Returns once the worker has gone, with every process that it started.
    pub fn end(&mut self) {
        if self.lifeline.is_none() {
            return;
        }
        self.dismiss(GRACE);
        if self.leaves_by.and_then(|deadline| self.wait_until(deadline)).is_none() {
            eprintln!("a worker has not closed its environments in time, and is killed");
        }
        self.lifeline = None;
        // A process that is stuck in a driver cannot even be killed.
        self.wait_until(Instant::now() + GRACE);
        // This is for what is left if the worker's reaper has itself been killed.
        kill_process_group(Pid::from_child(&self.child), Signal::KILL).ok();
        self.output.recv_timeout(TICK).ok();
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
