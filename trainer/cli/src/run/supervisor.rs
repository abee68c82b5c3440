//! Starts the workers, restarts actors, decides when the job is over, and stops what is left.

use std::{collections::BTreeMap, fs, io, process::ExitStatus, time::Duration};

use anyhow::Context;
use rljob_crds::outcome::Outcome;
use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep, timeout},
};

use super::{
    display::Display,
    exit::{self, Role, Worker},
    folder::Folder,
    launcher::Launcher,
    process::Process,
    signals::Signals,
};

/// How long a worker has between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(10);
/// How long to wait for the real cause, once a learner has reported that it lost a peer.
const INQUEST: Duration = Duration::from_secs(5);

pub struct Supervisor<'a> {
    launcher: Launcher<'a>,
    folder: &'a Folder,
    display: &'a Display,
    running: BTreeMap<Worker, Pid>,
    exits: JoinSet<(Worker, io::Result<ExitStatus>)>,
    histories: BTreeMap<Worker, History>,
    /// Actors that are sitting out a back-off.
    resting: JoinSet<Worker>,
    /// Of the learners that have ended, by index.
    outcomes: BTreeMap<u32, Outcome>,
}

impl<'a> Supervisor<'a> {
    pub fn new(launcher: Launcher<'a>, folder: &'a Folder, display: &'a Display) -> Self {
        Self {
            launcher,
            folder,
            display,
            running: BTreeMap::new(),
            exits: JoinSet::new(),
            histories: BTreeMap::new(),
            resting: JoinSet::new(),
            outcomes: BTreeMap::new(),
        }
    }

    /// Runs until every learner has succeeded, or else gives the cause of the job's failure.
    pub async fn run(&mut self, learners: u32, actors: u32) -> Result<(), Box<Outcome>> {
        self.launcher.check_gpus()?;
        for (role, count) in [(Role::Learner, learners), (Role::Actor, actors)] {
            (0..count).try_for_each(|index| self.start(Worker { role, index }))?;
        }
        while self.outcomes.len() < learners as usize {
            tokio::select! {
                biased;
                Some(Ok((worker, status))) = self.exits.join_next() => {
                    let outcome = self.record(worker, status);
                    match worker.role {
                        _ if outcome.success => {}
                        Role::Learner => return Err(self.cause(outcome).await.into()),
                        // A learner has finished, so actors no longer matter.
                        Role::Actor if !self.outcomes.is_empty() => {}
                        Role::Actor => self.rest(worker, outcome)?,
                    }
                }
                Some(Ok(actor)) = self.resting.join_next() => self.start(actor)?,
            }
        }
        Ok(())
    }

    /// Ends every worker, and gives the learners' outcomes in order. A further signal cuts the grace short.
    pub async fn stop(mut self, signals: &mut Signals) -> Vec<Outcome> {
        self.signal(Signal::TERM);
        tokio::select! {
            _ = timeout(GRACE, self.drain()) => {}
            _ = signals.next() => {}
        }
        self.signal(Signal::KILL);
        self.drain().await;
        self.outcomes.into_values().collect()
    }

    fn start(&mut self, worker: Worker) -> Result<(), Box<Outcome>> {
        let attempt = self.histories.entry(worker).or_default().start(Instant::now());
        // An earlier attempt's last word must not be taken for this one's.
        let _ = fs::remove_file(self.folder.outcome(worker));
        let command = self.launcher.command(worker, attempt, self.folder);
        let process = command
            .and_then(|command| {
                let program = command.as_std().get_program().display().to_string();
                Process::start(command).with_context(|| format!("cannot start {program}"))
            })
            .map_err(|error| Outcome::failure("StartFailed", format!("{worker}: {error:#}"), false))?;
        self.running.insert(worker, process.leader());
        self.exits.spawn(async move { (worker, process.wait().await) });
        Ok(())
    }

    fn record(&mut self, worker: Worker, status: io::Result<ExitStatus>) -> Outcome {
        self.running.remove(&worker);
        let outcome = exit::outcome(worker, status, self.folder);
        if worker.role == Role::Learner {
            self.outcomes.insert(worker.index, outcome.clone());
        }
        outcome
    }

    /// Schedules a failed actor's next attempt, if there should be one.
    fn rest(&mut self, actor: Worker, outcome: Outcome) -> Result<(), Box<Outcome>> {
        if !outcome.retryable && outcome.reason != Outcome::INTERRUPTED {
            return Err(outcome.into());
        }
        let Some(delay) = self.histories.entry(actor).or_default().fail(Instant::now()) else {
            let message = format!("an actor failed {} times in a row; {}", History::MAX_FAILURES, outcome.message);
            return Err(Outcome::failure("ActorKeepsFailing", message, false).into());
        };
        self.display.note(&format!("restarting {}", outcome.message.lines().next().unwrap_or_default()));
        self.resting.spawn(async move {
            sleep(delay).await;
            actor
        });
        Ok(())
    }

    /// The learner that failed first may exit last, after those that only noticed.
    async fn cause(&mut self, first: Outcome) -> Outcome {
        if first.reason != Outcome::PEER_LOST {
            return first;
        }
        let inquest = async {
            while self.running.keys().any(|worker| worker.role == Role::Learner) {
                let (worker, status) = self.exits.join_next().await?.ok()?;
                let outcome = self.record(worker, status);
                if worker.role == Role::Learner && !outcome.success && outcome.reason != Outcome::PEER_LOST {
                    return Some(outcome);
                }
            }
            None
        };
        timeout(INQUEST, inquest).await.ok().flatten().unwrap_or(first)
    }

    fn signal(&self, signal: Signal) {
        for &leader in self.running.values() {
            // It may have just ended by itself.
            let _ = kill_process(leader, signal);
        }
    }

    async fn drain(&mut self) {
        while let Some(Ok((worker, status))) = self.exits.join_next().await {
            self.record(worker, status);
        }
    }
}

/// One worker's starts and failures.
#[derive(Default)]
struct History {
    starts: u32,
    last_start: Option<Instant>,
    failures_in_a_row: u32,
}

impl History {
    const MAX_FAILURES: u32 = 8;
    const FIRST_DELAY: Duration = Duration::from_millis(50);
    /// An attempt that lasts this long clears the failures before it.
    const HEALTHY: Duration = Duration::from_secs(10);

    /// Gives the attempt's number.
    fn start(&mut self, now: Instant) -> u32 {
        self.last_start = Some(now);
        self.starts += 1;
        self.starts - 1
    }

    /// Gives the wait before the next attempt, or `None` to give up.
    fn fail(&mut self, now: Instant) -> Option<Duration> {
        if self.last_start.is_some_and(|start| now - start >= Self::HEALTHY) {
            self.failures_in_a_row = 0;
        }
        self.failures_in_a_row += 1;
        (self.failures_in_a_row < Self::MAX_FAILURES).then(|| Self::FIRST_DELAY * (1 << (self.failures_in_a_row - 1)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn back_off_doubles_until_it_gives_up_and_a_healthy_spell_clears_it() {
        let (mut history, now) = (History::default(), Instant::now());
        let mut attempt = |lifetime| (history.start(now), history.fail(now + lifetime).map(|delay| delay.as_millis()));
        let quick: Vec<_> = (0..3).map(|_| attempt(Duration::ZERO)).collect();
        assert_eq!(quick, [(0, Some(50)), (1, Some(100)), (2, Some(200))]);
        assert_eq!(attempt(History::HEALTHY), (3, Some(50)));
        let (_, last) = (0..6).map(|_| attempt(Duration::ZERO)).last().unwrap();
        assert_eq!((last, attempt(Duration::ZERO).1), (Some(3200), None));
    }
}
