//! Starts the workers, decides when the job is over, and stops what is left.

mod membership;
mod policies;

use std::{collections::BTreeMap, fs, io, process::ExitStatus, time::Duration};

use anyhow::Context;
use rljob_config::outcome::Outcome;
use rljob_crds::{RLJob, RLJobSpec, pods::Role, status::Autoscaler};
use rljob_membership::{View, view_change::Size};
use rljob_supervision::{
    autoscale::{self, ScalingLimit},
    health_watcher::HealthWatcher,
    poll_result::PollResult,
    poller::Poll,
};
use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    sync::watch,
    task::JoinSet,
    time::{Instant, interval, sleep_until, timeout},
};

use super::{
    display::Display, exit, failures::FailureHistory, folder::Folder, launcher::Launcher, process::Process,
    worker::Worker,
};
use crate::{scale, signals::Signals};

/// How long a worker has between SIGTERM and SIGKILL, as in a pod.
const GRACE_PERIOD: Duration = Duration::from_secs(60);
/// How long the other learners have to exit once one has completed the job.
const STRAGGLER_TIMEOUT: Duration = Duration::from_secs(10);
const SCALE_REQUEST_INTERVAL: Duration = Duration::from_millis(100);

struct RunningWorker {
    leader: Pid,
    attempt: u32,
    /// Set when the worker has been killed for a stall, to the description of that stall.
    stall_message: Option<String>,
    /// Whether the worker has been sent SIGTERM because the job has shrunk.
    is_retired: bool,
}

pub struct Supervisor<'a> {
    job: &'a RLJob,
    spec: &'a RLJobSpec,
    /// The numbers of learners, which `rljob scale` may have changed.
    size: Size,
    view: View,
    watcher: HealthWatcher,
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
        job: &'a RLJob,
        scaling_limit: ScalingLimit,
        launcher: Launcher<'a>,
        folder: &'a Folder,
        display: &'a Display,
    ) -> anyhow::Result<Self> {
        let spec = &job.spec;
        scale::discard_request(folder.path());
        Ok(Self {
            job,
            spec,
            size: spec.learners.size(),
            view: View { restarts: folder.earlier_restarts, ..View::default() },
            watcher: HealthWatcher::new(launcher.credentials()?),
            autoscaler: autoscale::sync_with_spec(None, &spec.actors, None),
            scaling_limit,
            launcher,
            folder,
            display,
            poll: watch::Sender::new(Poll { learners: Vec::new(), limits: spec.limits(0), view: None }),
            running: BTreeMap::new(),
            exits: JoinSet::new(),
            failures: BTreeMap::new(),
            restarts: JoinSet::new(),
            outcomes: BTreeMap::new(),
            work_done: 0,
            last_activity: Instant::now(),
        })
    }

    pub fn poll(&self) -> watch::Receiver<Poll> {
        self.poll.subscribe()
    }

    /// Runs until the learners have completed the job, or else returns the cause of its failure.
    pub async fn run(&mut self, mut poll_results: watch::Receiver<PollResult>) -> Result<(), Box<Outcome>> {
        self.launcher.check_gpus()?;
        self.update_view();
        let (mut healths, mut ticks) = (self.watcher.healths(), interval(SCALE_REQUEST_INTERVAL));
        for (role, count) in [(Role::Learner, self.launcher.learners()), (Role::Actor, self.actors())] {
            (0..count).try_for_each(|index| self.start(Worker { role, index }))?;
        }
        let deadline_seconds = self.spec.active_deadline_seconds;
        let deadline = Instant::now() + Duration::from_secs(deadline_seconds.unwrap_or_default().into());
        while !self.has_succeeded() {
            tokio::select! {
                biased;
                Some(Ok((worker, status))) = self.exits.join_next() => {
                    let outcome = self.record_exit(worker, status);
                    if !outcome.success && self.is_wanted(worker) {
                        self.schedule_restart(worker, outcome)?;
                    }
                    self.update_view();
                }
                Ok(()) = healths.changed() => self.update_view(),
                _ = ticks.tick() => self.answer_scale_request()?,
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
        let view = self.view.clone();
        let is_member = |worker: &Worker| worker.role == Role::Learner && view.since(worker.index) > 0;
        timeout(STRAGGLER_TIMEOUT, self.wait_for_exits(is_member)).await.ok();
        Ok(())
    }

    /// Stops every worker, and returns the outcomes of the last view's members in order of index. Another signal ends the grace period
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
        self.view.members().filter_map(|index| self.outcomes.remove(&index)).collect()
    }

    fn has_succeeded(&self) -> bool {
        self.outcomes.values().any(|outcome| outcome.success)
    }

    fn actors(&self) -> u32 {
        self.autoscaler.as_ref().map_or(self.spec.actors.replicas, |autoscaler| autoscaler.target)
    }

    fn is_wanted(&self, worker: Worker) -> bool {
        worker.index < if worker.role == Role::Learner { self.size.replicas } else { self.actors() }
    }

    /// Starts `worker`, unless it is running or no longer wanted. A worker that is still leaving is started again once
    /// it has exited.
    fn start(&mut self, worker: Worker) -> Result<(), Box<Outcome>> {
        if self.running.contains_key(&worker) || !self.is_wanted(worker) {
            return Ok(());
        }
        let history = self.failures.entry(worker).or_default();
        (history.last_start, history.has_joined) = (Some(Instant::now()), false);
        // An earlier attempt's outcome must not be mistaken for this attempt's.
        let _ = fs::remove_file(self.folder.outcome(worker));
        let attempt = self.folder.next_attempt(worker);
        let command = self.launcher.command(worker, attempt, &self.view, self.folder);
        let process = command
            .and_then(|command| {
                let program = command.as_std().get_program().display().to_string();
                Process::start(command).with_context(|| format!("cannot start {program}"))
            })
            .map_err(|error| Outcome::failure("StartFailed", format!("{worker}: {error:#}"), false))?;
        self.running.insert(
            worker,
            RunningWorker { leader: process.leader(), attempt, stall_message: None, is_retired: false },
        );
        self.exits.spawn(async move { (worker, process.wait().await) });
        if worker.role == Role::Learner {
            self.outcomes.remove(&worker.index);
            self.last_activity = Instant::now();
            self.update_view();
        }
        Ok(())
    }

    /// Records that `worker` has exited, and returns its outcome.
    fn record_exit(&mut self, worker: Worker, status: io::Result<ExitStatus>) -> Outcome {
        let mut outcome = exit::outcome(worker, status, self.folder);
        if let Some(cause) = self.running.remove(&worker).and_then(|running| running.stall_message) {
            outcome = Outcome::failure("Stalled", format!("{worker}: {cause}"), true);
        }
        if worker.role == Role::Learner {
            self.outcomes.insert(worker.index, outcome.clone());
            self.update_poll();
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
