//! What an actor tells the learners apart from experience: its time, restarts, info means, warnings and evaluations.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    sync::{
        Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    time::Duration,
};

use futures::future::join_all;
use rljob_config::outcome::{ActorTime, MAX_WARNINGS};
use rljob_core::episodes::RunningMean;
use rljob_proto::{
    auth::Connection,
    v1::{ActorReport, Score, acting_client::ActingClient},
};
use tokio::{
    sync::{Notify, SetOnce},
    time,
};

use crate::{Timesheet, local::lock};

const PERIOD: Duration = Duration::from_secs(1);
const DEADLINE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Newsroom {
    actor: u32,
    untold: Mutex<ActorReport>,
    /// For news that the job must not end without.
    urgent: Notify,
    /// They are told again and again, since a learner may be new.
    warnings: Mutex<BTreeMap<String, String>>,
    /// The job's, as of the latest grant.
    env_steps: AtomicU64,
    is_over: AtomicBool,
    /// Set when the actor's threads are to close their environments.
    pub stopping: SetOnce<()>,
}

impl Newsroom {
    pub fn new(actor: u32, env_steps: u64) -> Self {
        Self { actor, env_steps: env_steps.into(), ..Self::default() }
    }

    pub fn env_steps(&self) -> u64 {
        self.env_steps.load(Ordering::Relaxed)
    }

    pub fn set_env_steps(&self, env_steps: u64) {
        self.env_steps.store(env_steps, Ordering::Relaxed);
    }

    pub fn training_is_over(&self) -> bool {
        self.is_over.load(Ordering::Relaxed)
    }

    pub fn end_training(&self) {
        self.is_over.store(true, Ordering::Relaxed);
        self.urgent.notify_one();
    }

    pub fn warn(&self, warnings: BTreeMap<String, String>) {
        for (subject, message) in warnings {
            let mut known = lock(&self.warnings);
            if known.len() < MAX_WARNINGS && known.insert(subject, message).is_none() {
                self.urgent.notify_one();
            }
        }
    }

    pub fn restart(&self, cause: String) {
        tracing::warn!("an environment was restarted: {cause}");
        self.write(|news| {
            news.environment_restarts += 1;
            news.last_environment_error = format!("actor {}: {cause}", self.actor);
        });
        self.urgent.notify_one();
    }

    pub fn info(&self, tallies: Vec<(String, RunningMean)>) {
        for (key, RunningMean { sum, count }) in tallies {
            self.write(|news| {
                let tally = news.info.entry(key).or_default();
                (tally.sum, tally.count) = (tally.sum + sum, tally.count + count);
            });
        }
    }

    pub fn evaluation(&self, score: Score) {
        self.write(|news| news.evaluation = Some(score));
        self.urgent.notify_one();
    }

    fn write(&self, edit: impl FnOnce(&mut ActorReport)) {
        edit(&mut lock(&self.untold));
    }

    /// A learner that is out of reach misses the news. Training does not depend on it.
    pub async fn broadcast(&self, learners: &[ActingClient<Connection>], timesheet: &Timesheet) -> Infallible {
        let (mut told, mut counted) = (timesheet.totals().named(), 0);
        loop {
            time::timeout(PERIOD, self.urgent.notified()).await.ok();
            let before = std::mem::replace(&mut told, timesheet.totals().named());
            let time = ActorTime::from_array(std::array::from_fn(|stage| told[stage].1 - before[stage].1));
            let steps = timesheet.steps() - counted;
            counted += steps;
            let (last_of, warnings) = (self.training_is_over().then_some(self.actor), lock(&self.warnings).clone());
            let news = &ActorReport {
                time: Some(time.into()),
                steps,
                warnings,
                last_of,
                ..std::mem::take(&mut *lock(&self.untold))
            };
            let tell =
                async |mut learner: ActingClient<_>| time::timeout(DEADLINE, learner.send_report(news.clone())).await;
            join_all(learners.iter().cloned().map(tell)).await;
            time::sleep(PERIOD / 50).await;
        }
    }
}
