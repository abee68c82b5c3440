//! Starts the workers, decides when the job is over, and stops what is left.

mod policies;

use rljob_supervision::autoscale;
use std::{collections::BTreeMap, fs, io, process::ExitStatus, time::Duration};

use anyhow::Context;
use rljob_config::outcome::Outcome;
use rljob_crds::{RLJobSpec, pods::Role, status::Autoscaler};
use rljob_supervision::poller::{Poll, Target};
use rljob_supervision::{autoscale::ScalingLimit, poll_result::PollResult};
use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    sync::watch,
    task::JoinSet,
    time::{Instant, sleep_until, timeout},
};

use super::{
    display::Display,
    exit::{self, Worker},
    folder::Folder,
    history::History,
    launcher::Launcher,
    process::Process,
};
use crate::signals::Signals;

/// How long a worker has between SIGTERM and SIGKILL, as in a pod.
const GRACE: Duration = Duration::from_secs(60);
/// How long the other learners have to exit once one has completed the job.
const STRAGGLING: Duration = Duration::from_secs(10);

struct Running {
    leader: Pid,
    attempt: u32,
    /// Why it has been killed.
    stalled: Option<String>,
}

pub struct Supervisor<'a> {
    spec: &'a RLJobSpec,
    autoscaler: Option<Autoscaler>,
    demand: ScalingLimit,
    launcher: Launcher<'a>,
    folder: &'a Folder,
    display: &'a Display,
    /// The learners for the monitor to ask.
    poll: watch::Sender<Poll>,
    running: BTreeMap<Worker, Running>,
    exits: JoinSet<(Worker, io::Result<ExitStatus>)>,
    histories: BTreeMap<Worker, History>,
    /// Workers that are sitting out a back-off.
    resting: JoinSet<Worker>,
    /// Of the learners that have ended and not started again, by index.
    outcomes: BTreeMap<u32, Outcome>,
    /// The updates that were last reported, and since when there has been no reason to expect more.
    quiet: (u64, Instant),
}

impl<'a> Supervisor<'a> {
    pub fn new(
        spec: &'a RLJobSpec,
        demand: ScalingLimit,
        launcher: Launcher<'a>,
        folder: &'a Folder,
        display: &'a Display,
    ) -> Self {
        Self {
            spec,
            autoscaler: autoscale::follow(None, &spec.actors, None),
            demand,
            launcher,
            folder,
            display,
            poll: watch::Sender::new(Poll { learners: Vec::new(), limits: spec.limits(0) }),
            running: BTreeMap::new(),
            exits: JoinSet::new(),
            histories: BTreeMap::new(),
            resting: JoinSet::new(),
            outcomes: BTreeMap::new(),
            quiet: (0, Instant::now()),
        }
    }

    pub fn poll(&self) -> watch::Receiver<Poll> {
        self.poll.subscribe()
    }

    /// Runs until the learners have completed the job, or else gives the cause of its failure.
    pub async fn run(&mut self, mut readings: watch::Receiver<PollResult>) -> Result<(), Box<Outcome>> {
        self.launcher.check_gpus()?;
        for (role, count) in [(Role::Learner, self.launcher.learners()), (Role::Actor, self.actors())] {
            (0..count).try_for_each(|index| self.start(Worker { role, index }))?;
        }
        let allowed = self.spec.active_deadline_seconds;
        let deadline = Instant::now() + Duration::from_secs(allowed.unwrap_or_default().into());
        while !self.outcomes.values().any(|outcome| outcome.success) {
            tokio::select! {
                biased;
                Some(Ok((worker, status))) = self.exits.join_next() => {
                    let outcome = self.record(worker, status);
                    if !outcome.success && self.is_wanted(worker) {
                        self.rest(worker, outcome)?;
                    }
                }
                Some(Ok(worker)) = self.resting.join_next() => self.start(worker)?,
                Ok(()) = readings.changed() => {
                    let reading = readings.borrow_and_update().clone();
                    self.watch_for_stalls(&reading);
                    self.scale(&reading)?;
                }
                () = sleep_until(deadline), if allowed.is_some() => {
                    return Err(Outcome::deadline_exceeded(allowed.unwrap_or_default()).into());
                }
            }
        }
        timeout(STRAGGLING, self.drain(|worker| worker.role == Role::Learner)).await.ok();
        Ok(())
    }

    /// Ends every worker, and gives the learners' outcomes in order. A further signal cuts the grace short.
    pub async fn stop(mut self, signals: &mut Signals) -> Vec<Outcome> {
        self.signal(Signal::TERM);
        self.signal(Signal::CONT);
        tokio::select! {
            _ = timeout(GRACE, self.drain(|_| true)) => {}
            _ = signals.next() => {}
        }
        self.signal(Signal::KILL);
        self.drain(|_| true).await;
        self.outcomes.into_values().collect()
    }

    fn actors(&self) -> u32 {
        self.autoscaler.as_ref().map_or(self.spec.actors.replicas, |autoscaler| autoscaler.target)
    }

    fn is_wanted(&self, worker: Worker) -> bool {
        worker.role == Role::Learner || worker.index < self.actors()
    }

    /// An actor that is still draining starts again when it has exited.
    fn start(&mut self, worker: Worker) -> Result<(), Box<Outcome>> {
        if self.running.contains_key(&worker) || !self.is_wanted(worker) {
            return Ok(());
        }
        self.histories.entry(worker).or_default().last_start = Some(Instant::now());
        // An earlier attempt's last word must not be taken for this one's.
        let _ = fs::remove_file(self.folder.outcome(worker));
        let attempt = self.folder.next_attempt(worker);
        let command = self.launcher.command(worker, attempt, self.folder);
        let process = command
            .and_then(|command| {
                let program = command.as_std().get_program().display().to_string();
                Process::start(command).with_context(|| format!("cannot start {program}"))
            })
            .map_err(|error| Outcome::failure("StartFailed", format!("{worker}: {error:#}"), false))?;
        self.running.insert(worker, Running { leader: process.leader(), attempt, stalled: None });
        self.exits.spawn(async move { (worker, process.wait().await) });
        if worker.role == Role::Learner {
            self.outcomes.remove(&worker.index);
            self.quiet.1 = Instant::now();
            self.aim();
        }
        Ok(())
    }

    fn aim(&self) {
        let learners = self.running.iter().filter(|(worker, _)| worker.role == Role::Learner);
        let target = |(&Worker { index, .. }, running): (_, &Running)| Target {
            index,
            attempt: running.attempt,
            address: self.launcher.address(index),
            has_served: false,
        };
        self.poll.send_modify(|poll| poll.learners = learners.map(target).collect());
    }

    fn record(&mut self, worker: Worker, status: io::Result<ExitStatus>) -> Outcome {
        let mut outcome = exit::outcome(worker, status, self.folder);
        if let Some(cause) = self.running.remove(&worker).and_then(|running| running.stalled) {
            outcome = Outcome::failure("Stalled", format!("{worker}: {cause}"), true);
        }
        if worker.role == Role::Learner {
            self.outcomes.insert(worker.index, outcome.clone());
            self.aim();
        }
        outcome
    }

    fn signal(&self, signal: Signal) {
        for running in self.running.values() {
            // It may have just ended by itself.
            let _ = kill_process(running.leader, signal);
        }
    }

    async fn drain(&mut self, awaited: impl Fn(&Worker) -> bool) {
        while self.running.keys().any(&awaited)
            && let Some(Ok((worker, status))) = self.exits.join_next().await
        {
            self.record(worker, status);
        }
    }
}
