//! What an actor tells the learners apart from experience: its time, restarts, info means and evaluations.

use std::{convert::Infallible, sync::Mutex, time::Duration};

use futures::future::join_all;
use rljob_core::env::Tally;
use rljob_crds::outcome::ActorTime;
use rljob_proto::{
    auth::Connection,
    v1::{News, Score, acting_client::ActingClient},
};
use tokio::{sync::Notify, time};

use crate::{Timesheet, local::lock};

const PERIOD: Duration = Duration::from_secs(1);
const DEADLINE: Duration = Duration::from_secs(5);

pub struct Newsroom {
    actor: u32,
    untold: Mutex<News>,
    /// For news that the job must not end without.
    urgent: Notify,
}

impl Newsroom {
    pub fn new(actor: u32) -> Self {
        Self { actor, untold: Mutex::default(), urgent: Notify::new() }
    }

    pub fn restart(&self, cause: String) {
        tracing::warn!("an environment was restarted: {cause}");
        self.write(|news| {
            news.environment_restarts += 1;
            news.last_environment_error = format!("actor {}: {cause}", self.actor);
        });
        self.urgent.notify_one();
    }

    pub fn info(&self, tallies: Vec<(String, Tally)>) {
        for (key, Tally { sum, count }) in tallies {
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

    fn write(&self, edit: impl FnOnce(&mut News)) {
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
            let news = &News { time: Some(time.into()), steps, ..std::mem::take(&mut *lock(&self.untold)) };
            let tell = async |mut learner: ActingClient<_>| time::timeout(DEADLINE, learner.tell(news.clone())).await;
            join_all(learners.iter().cloned().map(tell)).await;
            time::sleep(PERIOD / 10).await;
        }
    }
}
