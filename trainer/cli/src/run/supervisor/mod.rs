//! Starts the workers, decides when the job is over, and stops what is left.

mod policies;

use std::{collections::BTreeMap, fs, io, process::ExitStatus, time::Duration};

use anyhow::Context;
use rljob_config::outcome::Outcome;
use rljob_crds::{RLJobSpec, pods::Role, status::Autoscaler};
use rljob_supervision::{
    autoscale::{self, ScalingLimit},
    poll_result::PollResult,
    poller::{Poll, Target},
};
use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    sync::watch,
    task::JoinSet,
    time::{Instant, sleep_until, timeout},
};

use super::{
    display::Display, exit, failures::FailureHistory, folder::Folder, launcher::Launcher, process::Process,
    worker::Worker,
};
use crate::signals::Signals;

/// How long a worker has between SIGTERM and SIGKILL, as in a pod.
const GRACE_PERIOD: Duration = Duration::from_secs(60);
/// How long the other learners have to exit once one has completed the job.
const STRAGGLER_TIMEOUT: Duration = Duration::from_secs(10);

struct RunningWorker {
    leader: Pid,
    attempt: u32,
    /// Set when the worker has been killed for a stall, to the description of that stall.
    stall_message: Option<String>,
}

pub struct Supervisor<'a> {
    spec: &'a RLJobSpec,
    autoscaler: Option<Autoscaler>,
    scaling_limit: ScalingLimit,
    launcher: Launcher<'a>,
    folder: &'a Folder,
    display: &'a Display,
    /// The learners that the monitor polls.
    poll: watch::Sender<Poll>,
    running: BTreeMap<Worker, RunningWorker>,
    exits: JoinSet<(Worker, io::Result<ExitStatus>)>,
    failures: BTreeMap<Worker, FailureHistory>,
    /// A task for each failed worker, which ends when the worker's back-off does.
    restarts: JoinSet<Worker>,
    /// The outcomes of the learners that have exited and not been restarted, by index.
    outcomes: BTreeMap<u32, Outcome>,
    /// The [work](rljob_config::outcome::Progress::work_done) that the learners last reported.
    work_done: u64,
    /// When the progress deadline last restarted: at an update, a learner's start or a stall.
    last_activity: Instant,
}

impl<'a> Supervisor<'a> {
    pub fn new(
        spec: &'a RLJobSpec,
        scaling_limit: ScalingLimit,
        launcher: Launcher<'a>,
        folder: &'a Folder,
        display: &'a Display,
    ) -> Self {
        Self {
            spec,
            autoscaler: autoscale::sync_with_spec(None, &spec.actors, None),
            scaling_limit,
            launcher,
            folder,
            display,
            poll: watch::Sender::new(Poll { learners: Vec::new(), limits: spec.limits(0) }),
            running: BTreeMap::new(),
            exits: JoinSet::new(),
            failures: BTreeMap::new(),
            restarts: JoinSet::new(),
            outcomes: BTreeMap::new(),
            work_done: 0,
            last_activity: Instant::now(),
        }
    }

    pub fn poll(&self) -> watch::Receiver<Poll> {
        self.poll.subscribe()
    }

    /// Runs until the learners have completed the job, or else returns the cause of its failure.
    pub async fn run(&mut self, mut poll_results: watch::Receiver<PollResult>) -> Result<(), Box<Outcome>> {
        self.launcher.check_gpus()?;
        for (role, count) in [(Role::Learner, self.launcher.learners()), (Role::Actor, self.actors())] {
            (0..count).try_for_each(|index| self.start(Worker { role, index }))?;
        }
        let deadline_seconds = self.spec.active_deadline_seconds;
        let deadline = Instant::now() + Duration::from_secs(deadline_seconds.unwrap_or_default().into());
        while !self.outcomes.values().any(|outcome| outcome.success) {
            tokio::select! {
                biased;
                Some(Ok((worker, status))) = self.exits.join_next() => {
                    let outcome = self.record_exit(worker, status);
                    if !outcome.success && self.is_wanted(worker) {
                        self.schedule_restart(worker, outcome)?;
                    }
                }
                Some(Ok(worker)) = self.restarts.join_next() => self.start(worker)?,
                Ok(()) = poll_results.changed() => {
                    let polled = poll_results.borrow_and_update().clone();
                    self.kill_stalled_workers(&polled);
                    self.scale(&polled)?;
                }
                () = sleep_until(deadline), if deadline_seconds.is_some() => {
                    return Err(Outcome::deadline_exceeded(deadline_seconds.unwrap_or_default()).into());
                }
            }
        }
        timeout(STRAGGLER_TIMEOUT, self.wait_for_exits(|worker| worker.role == Role::Learner)).await.ok();
        Ok(())
    }

    /// Stops every worker, and returns the learners' outcomes in order of index. Another signal ends the grace period
    /// early.
    pub async fn stop(mut self, signals: &mut Signals) -> Vec<Outcome> {
        self.signal(Signal::TERM);
        self.signal(Signal::CONT);
        tokio::select! {
            _ = timeout(GRACE_PERIOD, self.wait_for_exits(|_| true)) => {}
            _ = signals.next() => {}
        }
        self.signal(Signal::KILL);
        self.wait_for_exits(|_| true).await;
        self.outcomes.into_values().collect()
    }

    fn actors(&self) -> u32 {
        self.autoscaler.as_ref().map_or(self.spec.actors.replicas, |autoscaler| autoscaler.target)
    }

    fn is_wanted(&self, worker: Worker) -> bool {
        worker.role == Role::Learner || worker.index < self.actors()
    }

    /// Starts `worker`, unless it is running or no longer wanted. An actor that is still draining is started again once
    /// it has exited.
    fn start(&mut self, worker: Worker) -> Result<(), Box<Outcome>> {
        if self.running.contains_key(&worker) || !self.is_wanted(worker) {
            return Ok(());
        }
        self.failures.entry(worker).or_default().last_start = Some(Instant::now());
        // An earlier attempt's outcome must not be mistaken for this attempt's.
        let _ = fs::remove_file(self.folder.outcome(worker));
        let attempt = self.folder.next_attempt(worker);
        let command = self.launcher.command(worker, attempt, self.folder);
        let process = command
            .and_then(|command| {
                let program = command.as_std().get_program().display().to_string();
                Process::start(command).with_context(|| format!("cannot start {program}"))
            })
            .map_err(|error| Outcome::failure("StartFailed", format!("{worker}: {error:#}"), false))?;
        self.running.insert(worker, RunningWorker { leader: process.leader(), attempt, stall_message: None });
        self.exits.spawn(async move { (worker, process.wait().await) });
        if worker.role == Role::Learner {
            self.outcomes.remove(&worker.index);
            self.last_activity = Instant::now();
            self.update_poll_targets();
        }
        Ok(())
    }

    fn update_poll_targets(&self) {
        let learners = self.running.iter().filter(|(worker, _)| worker.role == Role::Learner);
        let target = |(&Worker { index, .. }, running): (_, &RunningWorker)| Target {
            index,
            attempt: running.attempt,
            address: self.launcher.address(index),
            has_served: false,
        };
        self.poll.send_modify(|poll| poll.learners = learners.map(target).collect());
    }

    /// Records that `worker` has exited, and returns its outcome.
    fn record_exit(&mut self, worker: Worker, status: io::Result<ExitStatus>) -> Outcome {
        let mut outcome = exit::outcome(worker, status, self.folder);
        if let Some(cause) = self.running.remove(&worker).and_then(|running| running.stall_message) {
            outcome = Outcome::failure("Stalled", format!("{worker}: {cause}"), true);
        }
        if worker.role == Role::Learner {
            self.outcomes.insert(worker.index, outcome.clone());
            self.update_poll_targets();
        }
        outcome
    }

    fn signal(&self, signal: Signal) {
        for running in self.running.values() {
            // This fails if the process has just exited.
            let _ = kill_process(running.leader, signal);
        }
    }

    /// Waits until no worker for which `awaited` is true is running.
    async fn wait_for_exits(&mut self, awaited: impl Fn(&Worker) -> bool) {
        while self.running.keys().any(&awaited)
            && let Some(Ok((worker, status))) = self.exits.join_next().await
        {
            self.record_exit(worker, status);
        }
    }
}
