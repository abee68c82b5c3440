//! Applies to processes the policies that the operator applies to pods: retries, stalls and autoscaling.

use rljob_config::outcome::{self, Outcome, Progress};
use rljob_crds::pods::Role;
use rljob_supervision::{autoscale, poll_result::PollResult, stall};
use rustix::process::{Signal, kill_process};
use tokio::time::{Instant, sleep};

use super::Supervisor;
use crate::run::{failures::FIRST_DELAY, worker::Worker};

impl Supervisor<'_> {
    /// Schedules a failed worker's next attempt, or returns the job's failure if there must be none.
    pub(super) fn schedule_restart(&mut self, worker: Worker, outcome: Outcome) -> Result<(), Box<Outcome>> {
        if !outcome.retryable {
            return Err(outcome.into());
        }
        let history = self.failures.entry(worker).or_default();
        let delay = match outcome.reason == Outcome::INTERRUPTED {
            true => FIRST_DELAY,
            false => history.fail(worker.role, Instant::now(), self.work_done),
        };
        if history.failures_in_a_row > self.spec.backoff_limit() {
            let message = outcome::backoff_limit_message(history.failures_in_a_row, &outcome.message);
            return Err(Outcome::failure(Outcome::BACKOFF_LIMIT_EXCEEDED, message, false).into());
        }
        self.display.note(&format!("restarting {}", outcome.message.lines().next().unwrap_or_default()));
        self.restarts.spawn(async move {
            sleep(delay).await;
            worker
        });
        Ok(())
    }

    /// Kills the workers that are to blame if the job or an actor has made no progress within the deadline.
    pub(super) fn kill_stalled_workers(&mut self, polled: &PollResult) {
        let work_done = polled.progress.as_ref().map_or(0, Progress::work_done);
        if work_done != self.work_done {
            self.work_done = work_done;
            self.last_activity = Instant::now();
        }
        // A worker at a breakpoint looks stalled, and those that waited for it still do just after it goes on.
        if self.display.debugger.has_stopped() {
            return;
        }
        let deadline = f64::from(self.spec.progress_deadline_seconds());
        self.kill_idle_actors(polled, deadline);
        self.kill_frozen_learners(polled, deadline);
        let Some(stall) = stall::detect(polled, self.last_activity.elapsed().as_secs_f64(), deadline) else { return };
        self.display.note(&format!("stalled ({}): {}", stall.reason, stall.message));
        self.last_activity = Instant::now();
        for (worker, running) in &mut self.running {
            let blamed = match worker.role {
                Role::Learner => stall.learners.contains(&worker.index),
                Role::Actor => stall.blames_actor(worker.index),
            };
            if blamed {
                running.stall_message = Some(stall.message.clone());
                let _ = kill_process(running.leader, Signal::KILL);
            }
        }
    }

    /// Kills the frozen learners that the others train on without.
    fn kill_frozen_learners(&mut self, polled: &PollResult, deadline: f64) {
        let learners = self.running.iter_mut().filter(|(worker, _)| worker.role == Role::Learner);
        for (worker, running) in learners.filter(|(_, running)| running.stall_message.is_none()) {
            running.stall_message = stall::detect_learner(polled, (worker.index, running.attempt), deadline);
            if running.stall_message.is_some() {
                let _ = kill_process(running.leader, Signal::KILL);
            }
        }
    }

    fn kill_idle_actors(&mut self, polled: &PollResult, deadline: f64) {
        let idle_seconds = self.last_activity.elapsed().as_secs_f64();
        let wanted = self.actors();
        let start_timeout = self.spec.start_timeout_seconds();
        let actors = self.running.iter_mut().filter(|(worker, _)| worker.role == Role::Actor && worker.index < wanted);
        for (worker, running) in actors.filter(|(_, running)| running.stall_message.is_none()) {
            let last_start = self.failures.get(worker).and_then(|history| history.last_start);
            let uptime = last_start.map_or(0., |start| start.elapsed().as_secs_f64());
            running.stall_message =
                stall::detect_actor(polled, worker.index, uptime, idle_seconds, deadline, start_timeout);
            if running.stall_message.is_some() {
                let _ = kill_process(running.leader, Signal::KILL);
            }
        }
    }

    /// Starts or stops actors as the autoscaler decides.
    pub(super) fn scale(&mut self, polled: &PollResult) -> Result<(), Box<Outcome>> {
        let before = self.actors();
        let Some((autoscaler, measure)) = self.autoscaler.as_mut().zip(polled.measure.as_ref()) else { return Ok(()) };
        // Nothing is decided while a learner is missing, since the job's speed would soon change again.
        let is_whole = self.view.size() == self.size.replicas
            && self.view.members().all(|index| !self.outcomes.contains_key(&index));
        let decision = is_whole.then(|| autoscale::decide(autoscaler, &self.spec.actors, self.scaling_limit, measure));
        let Some(decision) = decision.flatten() else { return Ok(()) };
        self.display.note(&decision.message);
        for (_, running) in
            self.running.iter().filter(|(worker, _)| worker.role == Role::Actor && !self.is_wanted(**worker))
        {
            let _ = kill_process(running.leader, Signal::TERM);
        }
        (before..self.actors()).try_for_each(|index| self.start(Worker { role: Role::Actor, index }))
    }
}
