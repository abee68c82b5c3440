//! Applies to processes the policies that the operator applies to pods: retries, stalls and autoscaling.

use rljob_config::outcome::{self, Outcome};
use rljob_crds::pods::Role;
use rljob_supervision::autoscale;
use rljob_supervision::{poll_result::PollResult, stall};
use rustix::process::{Signal, kill_process};
use tokio::time::{Instant, sleep};

use super::Supervisor;
use crate::run::{exit::Worker, history::FIRST_DELAY};

impl Supervisor<'_> {
    /// Schedules a failed worker's next attempt, if there should be one.
    pub(super) fn rest(&mut self, worker: Worker, outcome: Outcome) -> Result<(), Box<Outcome>> {
        if !outcome.retryable {
            return Err(outcome.into());
        }
        let history = self.histories.entry(worker).or_default();
        let delay = match outcome.reason == Outcome::INTERRUPTED {
            true => FIRST_DELAY,
            false => history.fail(worker.role, Instant::now(), self.quiet.0),
        };
        if history.failures_in_a_row > self.spec.backoff_limit() {
            let message = outcome::beyond_the_limit(history.failures_in_a_row, &outcome.message);
            return Err(Outcome::failure(Outcome::BACKOFF_LIMIT_EXCEEDED, message, false).into());
        }
        self.display.note(&format!("restarting {}", outcome.message.lines().next().unwrap_or_default()));
        self.resting.spawn(async move {
            sleep(delay).await;
            worker
        });
        Ok(())
    }

    pub(super) fn watch_for_stalls(&mut self, reading: &PollResult) {
        let updates = reading.progress.as_ref().map_or(0, |progress| progress.updates);
        if updates != self.quiet.0 {
            self.quiet = (updates, Instant::now());
        }
        let deadline = f64::from(self.spec.progress_deadline_seconds());
        self.replace_idle_actors(reading, deadline);
        let Some(stall) = stall::judge(reading, self.quiet.1.elapsed().as_secs_f64(), deadline) else { return };
        self.display.note(&format!("stalled ({}): {}", stall.reason, stall.message));
        self.quiet.1 = Instant::now();
        for (worker, running) in &mut self.running {
            let blamed = match worker.role {
                Role::Learner => stall.learners.contains(&worker.index),
                Role::Actor => stall.blames_actor(worker.index),
            };
            if blamed {
                running.stalled = Some(stall.message.clone());
                let _ = kill_process(running.leader, Signal::KILL);
            }
        }
    }

    fn replace_idle_actors(&mut self, reading: &PollResult, deadline: f64) {
        let (quiet, wanted, start_timeout) =
            (self.quiet.1.elapsed().as_secs_f64(), self.actors(), self.spec.start_timeout_seconds());
        let actors = self.running.iter_mut().filter(|(worker, _)| worker.role == Role::Actor && worker.index < wanted);
        for (worker, running) in actors.filter(|(_, running)| running.stalled.is_none()) {
            let seconds = self
                .histories
                .get(worker)
                .and_then(|it| it.last_start)
                .map_or(0., |start| start.elapsed().as_secs_f64());
            running.stalled = stall::judge_actor(reading, worker.index, seconds, quiet, deadline, start_timeout);
            if running.stalled.is_some() {
                let _ = kill_process(running.leader, Signal::KILL);
            }
        }
    }

    pub(super) fn scale(&mut self, reading: &PollResult) -> Result<(), Box<Outcome>> {
        let before = self.actors();
        let Some((autoscaler, measure)) = self.autoscaler.as_mut().zip(reading.measure.as_ref()) else { return Ok(()) };
        // A learner that is between two attempts is not polled, so the others' figures would look sound.
        let decision =
            self.outcomes.is_empty().then(|| autoscale::decide(autoscaler, &self.spec.actors, self.demand, measure));
        let Some(decision) = decision.flatten() else { return Ok(()) };
        self.display.note(&decision.message);
        for (_, running) in self.running.iter().filter(|(worker, _)| !self.is_wanted(**worker)) {
            let _ = kill_process(running.leader, Signal::TERM);
        }
        (before..self.actors()).try_for_each(|index| self.start(Worker { role: Role::Actor, index }))
    }
}
