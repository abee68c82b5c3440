//! Some of a pool's environments, in a process that is replaced when it faults.

use std::{
    collections::{BTreeMap, VecDeque},
    io::{self, ErrorKind, Write},
    ops::Range,
    time::{Duration, Instant},
};

use rljob_core::{env::EnvError, seed::Key};

use super::{
    config::EnvConfig,
    process::{Process, ReceiveError, Timeout},
    protocol::{Reply, Signature},
    shared_buffer::SharedBuffer,
};

/// How long a worker has to close its environments.
pub const CLOSE_TIMEOUT: Duration = Duration::from_secs(30);
const RESTART_WINDOW: Duration = Duration::from_secs(600);

/// The times of a worker's recent restarts.
#[derive(Default)]
struct Restarts(VecDeque<Instant>);

impl Restarts {
    /// Records a restart, and returns whether the restarts within the window are still within `limit`.
    fn record(&mut self, now: Instant, limit: u32) -> bool {
        self.0.retain(|&then| now - then < RESTART_WINDOW);
        self.0.push_back(now);
        self.0.len() <= limit as usize
    }
}

/// Why a worker could not start or step.
pub enum WorkerError {
    /// A restart may help.
    Fault(String),
    /// The environment cannot work as it is configured.
    Unusable(String),
}

/// A worker process, and the state needed to replace it.
pub struct Worker {
    keys: Vec<Key>,
    attempt: u64,
    restarts: Restarts,
    process: Process,
    /// The message for the latest restart that has not been reported.
    pub restarted: Option<String>,
    /// The warnings that have not been passed on, by subject.
    pub warnings: BTreeMap<String, String>,
}

fn spawn(config: &EnvConfig, keys: &[Key], attempt: u64) -> io::Result<Process> {
    // Seeds have 31 bits, which every provider accepts.
    let seeds: Vec<_> = keys.iter().map(|key| (key.child(attempt).0 >> 33) as u32).collect();
    Process::spawn(config, &seeds)
}

impl Worker {
    /// Starts the process without waiting, so that workers start in parallel. Call [`wait_ready`](Self::wait_ready)
    /// next.
    pub fn spawn(config: &EnvConfig, keys: Vec<Key>) -> Result<Self, EnvError> {
        let process = spawn(config, &keys, 0).map_err(|error| {
            let python = config.python.as_deref().unwrap_or("python3 or python from PATH");
            let cause = format!("cannot run {python}: {error}");
            match error.kind() {
                ErrorKind::OutOfMemory | ErrorKind::WouldBlock => EnvError::Failed(config.status_line(&cause)),
                _ => EnvError::Unusable(
                    config.status_line(&format!("{cause}; install Python or set environment.python")),
                ),
            }
        })?;
        Ok(Self {
            keys,
            attempt: 0,
            restarts: Restarts::default(),
            process,
            restarted: None,
            warnings: BTreeMap::new(),
        })
    }

    /// Waits for the first observations, restarting as often as is allowed. `known` is the signature that the worker
    /// must match if it has run before.
    pub fn wait_ready(
        &mut self,
        config: &EnvConfig,
        known: Option<&Signature>,
    ) -> Result<(Signature, SharedBuffer), EnvError> {
        loop {
            match (self.first_observations(config), known) {
                (Ok((found, _)), Some(known)) if found != *known => {
                    self.replace(config, &format!("came back with other spaces or agents: {}", found.spaces))?;
                }
                (Ok(ready), _) => return Ok(ready),
                (Err(WorkerError::Unusable(cause)), None) => {
                    return Err(EnvError::Unusable(config.status_line(&cause)));
                }
                (Err(WorkerError::Unusable(cause) | WorkerError::Fault(cause)), _) => self.replace(config, &cause)?,
            }
        }
    }

    fn first_observations(&mut self, config: &EnvConfig) -> Result<(Signature, SharedBuffer), WorkerError> {
        let mut timeout = Timeout::new(config.start_timeout);
        let mut said_hello = false;
        let mut ready = loop {
            match self.process.receive(&mut timeout) {
                Ok(Reply::Hello) => said_hello = true,
                Ok(Reply::Ready(ready)) => break ready,
                Ok(Reply::Unusable(cause)) => return Err(WorkerError::Unusable(cause)),
                Ok(Reply::Fault(cause)) => return Err(WorkerError::Fault(format!("{cause} while starting"))),
                Ok(Reply::Stepped(_)) => return Err(WorkerError::Fault("answered out of turn".into())),
                Err(ReceiveError::Exited(status)) if !said_hello && status.code().is_some() => {
                    let python = &self.process.python;
                    let cause = format!("{python} does not run as Python 3.10 or later ({status})");
                    return Err(WorkerError::Unusable(format!("{cause}; set environment.python to one that does")));
                }
                Err(error) => {
                    return Err(WorkerError::Fault(format!("{} while starting", error.cause("startTimeoutSeconds"))));
                }
            }
        };
        self.warnings.append(&mut ready.warnings);
        let signature = ready.signature().map_err(WorkerError::Unusable)?;
        let mut buffer = SharedBuffer::new(&signature, self.keys.len(), config.info_keys.len());
        buffer.read_observations(&self.process.memory, &(0..self.keys.len())).map_err(WorkerError::Fault)?;
        Ok((signature, buffer))
    }

    /// Sends the actions and asks for a step. An empty range ends all episodes instead.
    pub fn begin_step(
        &mut self,
        buffer: &SharedBuffer,
        environments: &Range<usize>,
        env_steps: u64,
    ) -> Result<(), WorkerError> {
        buffer.write_actions(&self.process.memory, environments).map_err(WorkerError::Fault)?;
        self.process.request_step(environments, env_steps);
        Ok(())
    }

    /// Waits for the reply to [`begin_step`](Self::begin_step), and copies the results into `buffer`.
    pub fn finish_step(
        &mut self,
        buffer: &mut SharedBuffer,
        environments: &Range<usize>,
        timeout: &mut Timeout,
    ) -> Result<(), WorkerError> {
        let reply = self.process.receive(timeout);
        match reply.map_err(|error| WorkerError::Fault(error.cause("stepTimeoutSeconds")))? {
            Reply::Stepped(mut stepped) => {
                self.warnings.append(&mut stepped.warnings);
                buffer.set_episodes(stepped.episodes);
                let memory = &self.process.memory;
                let read = if environments.is_empty() {
                    buffer.read_reset(memory)
                } else {
                    buffer.read_step(memory, environments)
                };
                read.map_err(WorkerError::Fault)
            }
            Reply::Fault(cause) => Err(WorkerError::Fault(cause)),
            Reply::Unusable(cause) => Err(WorkerError::Unusable(cause)),
            Reply::Hello | Reply::Ready(_) => Err(WorkerError::Fault("answered out of turn".into())),
        }
    }

    /// Ends the process and, if the restart limit allows, spawns another. Call [`wait_ready`](Self::wait_ready) next.
    pub fn replace(&mut self, config: &EnvConfig, cause: &str) -> Result<(), EnvError> {
        // End the old process first: it may hold a port, a license or most of the memory.
        self.process.request_exit(CLOSE_TIMEOUT);
        self.process.end();
        let (line, limit) = (config.status_line(cause), config.max_restarts);
        if !self.restarts.record(Instant::now(), limit) {
            let reason = format!("the limit of {limit} restarts in 10 minutes is reached (environment.maxRestarts)");
            return Err(EnvError::Failed(format!("{line}; {reason}")));
        }
        io::stderr().write_all(format!("{line}; restarting its worker\n").as_bytes()).ok();
        self.attempt += 1;
        self.process = spawn(config, &self.keys, self.attempt)
            .map_err(|error| EnvError::Failed(format!("{line}; its worker cannot be restarted: {error}")))?;
        self.restarted = Some(line);
        Ok(())
    }

    pub fn request_exit(&mut self) {
        self.process.request_exit(CLOSE_TIMEOUT);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn restarts_are_forgotten_after_ten_minutes() {
        let (start, mut restarts) = (Instant::now(), Restarts::default());
        let admitted = [0, 300, 601, 700].map(|seconds| restarts.record(start + Duration::from_secs(seconds), 2));
        assert_eq!(admitted, [true, true, true, false]);
    }
}
