//! Some of a pool's environments, in a process that is replaced when it faults.

use std::{
    collections::{BTreeMap, VecDeque},
    io::{self, ErrorKind, Write},
    ops::Range,
    time::{Duration, Instant},
};

use rljob_core::{env::EnvError, seed::Key};

use super::{
    CLOSE_TIMEOUT, EnvConfig,
    board::Board,
    process::{Patience, Process, Silence},
    protocol::{Reply, Signature},
};

const RESTART_WINDOW: Duration = Duration::from_secs(600);

/// The times of a worker's recent restarts.
#[derive(Default)]
struct Restarts(VecDeque<Instant>);

impl Restarts {
    fn admit(&mut self, now: Instant, limit: u32) -> bool {
        self.0.retain(|&then| now - then < RESTART_WINDOW);
        self.0.push_back(now);
        self.0.len() <= limit as usize
    }
}

pub enum Setback {
    /// Another try may go better.
    BoxError(String),
    Unusable(String),
}

/// A process, and what it takes to replace it.
pub struct Worker {
    keys: Vec<Key>,
    attempt: u64,
    restarts: Restarts,
    process: Process,
    /// The line for the latest restart that has not been reported.
    pub restarted: Option<String>,
    /// Those that have not been passed on, by subject.
    pub warnings: BTreeMap<String, String>,
}

fn spawn(recipe: &EnvConfig, keys: &[Key], attempt: u64) -> io::Result<Process> {
    // Thirty-one bits, which every provider accepts.
    let seeds: Vec<_> = keys.iter().map(|key| (key.child(attempt).0 >> 33) as u32).collect();
    Process::spawn(recipe, &seeds)
}

impl Worker {
    /// Returns at once, so that workers start side by side. [`settle`](Self::settle) comes next.
    pub fn spawn(recipe: &EnvConfig, keys: Vec<Key>) -> Result<Self, EnvError> {
        let process = spawn(recipe, &keys, 0).map_err(|error| {
            let python = recipe.python.as_deref().unwrap_or("python3 or python from PATH");
            let cause = format!("cannot run {python}: {error}");
            match error.kind() {
                ErrorKind::OutOfMemory | ErrorKind::WouldBlock => EnvError::Failed(recipe.line(&cause)),
                _ => EnvError::Unusable(recipe.line(&format!("{cause}; install Python or set environment.python"))),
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

    /// Waits for first observations, restarting as often as is allowed. `known` is given if this worker has run before.
    pub fn settle(&mut self, recipe: &EnvConfig, known: Option<&Signature>) -> Result<(Signature, Board), EnvError> {
        loop {
            match (self.first_observations(recipe), known) {
                (Ok((found, _)), Some(known)) if found != *known => {
                    self.replace(recipe, &format!("came back with other spaces or agents: {}", found.spaces))?;
                }
                (Ok(ready), _) => return Ok(ready),
                (Err(Setback::Unusable(cause)), None) => return Err(EnvError::Unusable(recipe.line(&cause))),
                (Err(Setback::Unusable(cause) | Setback::BoxError(cause)), _) => self.replace(recipe, &cause)?,
            }
        }
    }

    fn first_observations(&mut self, recipe: &EnvConfig) -> Result<(Signature, Board), Setback> {
        let (mut patience, mut greeted) = (Patience::new(recipe.start_timeout), false);
        let mut ready = loop {
            match self.process.receive(&mut patience) {
                Ok(Reply::Hello) => greeted = true,
                Ok(Reply::Ready(ready)) => break ready,
                Ok(Reply::Unusable(cause)) => return Err(Setback::Unusable(cause)),
                Ok(Reply::BoxError(cause)) => return Err(Setback::BoxError(format!("{cause} while starting"))),
                Ok(Reply::Stepped(_)) => return Err(Setback::BoxError("answered out of turn".into())),
                Err(Silence::Exited(status)) if !greeted && status.code().is_some() => {
                    let python = &self.process.python;
                    let cause = format!("{python} does not run as Python 3.10 or later ({status})");
                    return Err(Setback::Unusable(format!("{cause}; set environment.python to one that does")));
                }
                Err(silence) => {
                    return Err(Setback::BoxError(format!("{} while starting", silence.cause("startTimeoutSeconds"))));
                }
            }
        };
        self.warnings.append(&mut ready.warnings);
        let signature = ready.signature().map_err(Setback::Unusable)?;
        let mut board = Board::new(&signature, self.keys.len(), recipe.info_keys.len());
        board.read_observations(&self.process.memory, &(0..self.keys.len())).map_err(Setback::BoxError)?;
        Ok((signature, board))
    }

    /// An empty range ends all episodes instead.
    pub fn begin_step(&mut self, board: &Board, environments: &Range<usize>, env_steps: u64) -> Result<(), Setback> {
        board.write_actions(&self.process.memory, environments).map_err(Setback::BoxError)?;
        self.process.request_step(environments, env_steps);
        Ok(())
    }

    pub fn finish_step(
        &mut self,
        board: &mut Board,
        environments: &Range<usize>,
        patience: &mut Patience,
    ) -> Result<(), Setback> {
        match self
            .process
            .receive(patience)
            .map_err(|silence| Setback::BoxError(silence.cause("stepTimeoutSeconds")))?
        {
            Reply::Stepped(mut stepped) => {
                self.warnings.append(&mut stepped.warnings);
                board.set_episodes(stepped.episodes);
                let memory = &self.process.memory;
                let read = if environments.is_empty() {
                    board.read_reset(memory)
                } else {
                    board.read_step(memory, environments)
                };
                read.map_err(Setback::BoxError)
            }
            Reply::BoxError(cause) => Err(Setback::BoxError(cause)),
            Reply::Unusable(cause) => Err(Setback::Unusable(cause)),
            Reply::Hello | Reply::Ready(_) => Err(Setback::BoxError("answered out of turn".into())),
        }
    }

    /// Ends the process and, within the limit, spawns another. [`settle`](Self::settle) comes next.
    pub fn replace(&mut self, recipe: &EnvConfig, cause: &str) -> Result<(), EnvError> {
        // The old one goes first: it may hold a port, a licence or most of the memory.
        self.process.dismiss(CLOSE_TIMEOUT);
        self.process.end();
        let (line, limit) = (recipe.line(cause), recipe.max_restarts);
        if !self.restarts.admit(Instant::now(), limit) {
            let reason = format!("the limit of {limit} restarts in 10 minutes is reached (environment.maxRestarts)");
            return Err(EnvError::Failed(format!("{line}; {reason}")));
        }
        io::stderr().write_all(format!("{line}; restarting its worker\n").as_bytes()).ok();
        self.attempt += 1;
        self.process = spawn(recipe, &self.keys, self.attempt)
            .map_err(|error| EnvError::Failed(format!("{line}; its worker cannot be restarted: {error}")))?;
        self.restarted = Some(line);
        Ok(())
    }

    pub fn dismiss(&mut self) {
        self.process.dismiss(CLOSE_TIMEOUT);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn restarts_are_forgotten_after_ten_minutes() {
        let (start, mut restarts) = (Instant::now(), Restarts::default());
        let admitted = [0, 300, 601, 700].map(|seconds| restarts.admit(start + Duration::from_secs(seconds), 2));
        assert_eq!(admitted, [true, true, true, false]);
    }
}
