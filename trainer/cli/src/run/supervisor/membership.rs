//! Decides which learners train together, and adds or removes learners when `rljob scale` asks.

use rljob_config::outcome::Outcome;
use rljob_crds::{pods::Role, validate};
use rljob_membership::view_change::{Health, Learner, has_state, learners_to_keep, next_view};
use rljob_supervision::poller::{Poll, Target};
use rustix::process::{Signal, kill_process};

use super::{RunningWorker, Supervisor};
use crate::{run::worker::Worker, scale};

fn learner(index: u32) -> Worker {
    Worker { role: Role::Learner, index }
}

impl Supervisor<'_> {
    fn learners(&self) -> Vec<Learner> {
        let healths = self.watcher.healths();
        let healths = healths.borrow();
        let describe = |index| match self.running.get(&learner(index)) {
            Some(&RunningWorker { attempt, .. }) => {
                Learner { attempt, health: healths.get(&(index, attempt)).copied().unwrap_or(Health::Unknown) }
            }
            None => Learner { attempt: self.folder.starts(learner(index)), health: Health::Absent },
        };
        (0..self.launcher.learners()).map(describe).collect()
    }

    /// Call it whenever a learner starts, exits or changes its health.
    pub(super) fn update_view(&mut self) {
        if self.has_succeeded() {
            return;
        }
        let learners = self.learners();
        if let Some(view) = next_view(&self.view, self.size, &learners) {
            if self.view.number > 0 && view.size() != self.view.size() {
                self.display.note(&format!("training with {} of {} learners", view.size(), view.replicas));
            }
            self.view = view;
        }
        let kept = self.size.replicas.max(learners_to_keep(&self.view, &learners));
        for (index, state) in (0..).zip(learners) {
            self.failures.entry(learner(index)).or_default().has_joined |= has_state(&self.view, index, state);
            if let Some(running) = self.running.get_mut(&learner(index)).filter(|it| index >= kept && !it.is_retired) {
                running.is_retired = true;
                let _ = kill_process(running.leader, Signal::TERM);
            }
        }
        self.update_poll();
    }

    pub(super) fn update_poll(&mut self) {
        let learners = self.running.iter().filter(|(worker, _)| worker.role == Role::Learner);
        let target = |(&Worker { index, .. }, running): (_, &RunningWorker)| Target {
            index,
            attempt: running.attempt,
            address: self.launcher.address(index),
            has_served: false,
        };
        let poll = Poll {
            learners: learners.map(target).collect(),
            view: Some(self.view.clone()),
            limits: self.spec.limits(0),
        };
        self.watcher.update(&poll);
        if *self.poll.borrow() != poll {
            self.poll.send_replace(poll);
        }
    }

    pub(super) fn answer_scale_request(&mut self) -> Result<(), Box<Outcome>> {
        let Some(replicas) = scale::read_request(self.folder.path()) else { return Ok(()) };
        let mut job = self.job.clone();
        job.spec.learners.replicas = Some(replicas);
        let result = validate(&job)
            .map_err(|problems| anyhow::anyhow!("{problems}"))
            .and_then(|()| self.launcher.resize(replicas));
        scale::answer(self.folder.path(), &result);
        if result.is_err() {
            return Ok(());
        }
        let before = std::mem::replace(&mut self.size.replicas, replicas);
        self.display.note(&format!("learners: from {before} to {replicas}"));
        self.update_view();
        (before..replicas).try_for_each(|index| self.start(learner(index)))
    }
}
