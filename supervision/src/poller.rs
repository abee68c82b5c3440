//! The client of the Control service, which polls every learner for its state and sends it edited limits.

use std::{
    collections::HashMap,
    net::SocketAddr,
    time::{Duration, Instant},
};

use crate::{
    poll_result::{PollResult, Unresponsive},
    rates::RateWindow,
};
use futures::future::join_all;
use rljob_config::{outcome::Progress, wait::Stage, worker::Limits};
use tokio::{net::TcpStream, time::timeout};
use tonic::Status;

use crate::actor_health::ActorWatch;
use rljob_proto::{
    auth::{Connection, Token},
    root_cause,
    v1::{self, GetProgressRequest, Report, control_client::ControlClient},
};

const DEADLINE: Duration = Duration::from_secs(3);
/// The missed polls in a row after which a learner is reported. A learner that has just exited misses a round or two
/// before its runner notices.
const MISSES_TO_REPORT: u32 = 3;

/// One attempt of one learner.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    pub index: u32,
    pub attempt: u32,
    pub address: SocketAddr,
    /// Whether the runner knows that the learner has started serving.
    pub has_served: bool,
}

/// The learners to poll, and the limits that they should have.
#[derive(Clone, Debug, PartialEq)]
pub struct Poll {
    pub learners: Vec<Target>,
    pub limits: Limits,
}

pub struct Poller {
    token: Token,
    learners: HashMap<Target, Learner>,
    reading: PollResult,
    gauge: RateWindow,
    actors: ActorWatch,
}

#[derive(Default)]
struct Learner {
    client: Option<ControlClient<Connection>>,
    misses: u32,
    has_answered: bool,
    /// When the learner first failed to answer while its host accepted connections. Only an answer clears this, since
    /// the host's queue of connections eventually fills up.
    frozen: Option<Instant>,
}

impl Poller {
    pub fn new(token: Token) -> Self {
        Self {
            token,
            learners: HashMap::new(),
            reading: PollResult::default(),
            gauge: RateWindow::default(),
            actors: ActorWatch::default(),
        }
    }

    /// Polls all learners concurrently. Returns `None` if the round brought nothing new. The progress of an earlier
    /// round is kept until a learner reports newer progress.
    pub async fn round(&mut self, poll: &Poll) -> Option<&PollResult> {
        let calls = poll.learners.iter().map(|&target| {
            let (mut learner, token) = (self.learners.remove(&target).unwrap_or_default(), &self.token);
            async move { (target, learner.answer(token, target.address, poll.limits).await, learner) }
        });
        let answers = join_all(calls).await;

        self.learners.clear();
        let (mut reports, mut silent) = (Vec::new(), Vec::new());
        for (target @ Target { index, address, .. }, answer, learner) in answers {
            match answer {
                Ok(report) => reports.push((index, report)),
                Err(status) if learner.misses >= MISSES_TO_REPORT => silent.push(Unresponsive {
                    learner: index,
                    message: format!("learner {index} at {address}: {}", root_cause(&status)),
                    frozen_seconds: learner.frozen.map(|since| since.elapsed().as_secs_f64()),
                    has_served: target.has_served || learner.has_answered,
                }),
                Err(_) => {}
            }
            self.learners.insert(target, learner);
        }
        let is_news = !reports.is_empty() || silent != self.reading.silent;
        self.reading.silent = silent;
        let all_answered = reports.len() == poll.learners.len();
        let taken = reports.first().map_or(0, |(_, report)| report.actor_steps);
        let accounts: Option<Vec<_>> = reports.iter_mut().map(|(_, report)| report.actor_health.take()).collect();
        merge(&mut self.reading, reports);
        let is_healing =
            self.reading.hold.as_ref().is_some_and(|it| matches!(it.stage, Stage::Joining | Stage::Storage));
        let progress = self.reading.progress.as_ref().filter(|_| all_answered && !is_healing);
        self.reading.actor_health = self.actors.add(accounts.filter(|_| progress.is_some()), Instant::now());
        self.reading.measure = self.gauge.add(progress, self.reading.actors, taken);
        is_news.then_some(&self.reading)
    }
}

fn merge(reading: &mut PollResult, reports: Vec<(u32, Report)>) {
    reading.actors = reports.iter().map(|(_, report)| report.actors).min().unwrap_or(reading.actors);
    reading.waiting = reports.iter().map(|(_, report)| &report.waiting).find(|it| !it.is_empty()).cloned();
    let holds = reports.iter().rev().filter_map(|(_, report)| report.hold.clone()?.understood());
    reading.hold = holds.max_by_key(|hold| (hold.stage, !hold.learners.is_empty() || !hold.actors.is_empty()));
    if let Some(saving) = reports.iter().find(|(index, _)| *index == 0).and_then(|(_, report)| report.saving.clone()) {
        reading.saving = Some(saving.into());
    }
    let figures =
        reports.into_iter().rev().filter_map(|(_, mut report)| Some((Progress::from(report.progress.take()?), report)));
    if let Some((progress, report)) = figures.max_by_key(|(progress, _)| progress.recency()) {
        reading.parameters = Some(report.parameters).filter(|&count| count > 0);
        reading.metrics = report.metrics.into_iter().collect();
        reading.metrics.sort_by(|one, other| one.0.cmp(&other.0));
        reading.progress = Some(progress);
    }
}

impl Learner {
    async fn answer(&mut self, token: &Token, address: SocketAddr, limits: Limits) -> Result<Report, Status> {
        let asked = Instant::now();
        let answer = timeout(DEADLINE, self.ask(token, address, limits)).await;
        match &answer {
            Ok(Ok(_)) => (self.misses, self.frozen, self.has_answered) = (0, None, true),
            Ok(Err(_)) => self.misses = self.misses.saturating_add(1),
            Err(_) => {
                self.misses = self.misses.saturating_add(1);
                let accepts = async || matches!(timeout(DEADLINE / 3, TcpStream::connect(address)).await, Ok(Ok(_)));
                if self.frozen.is_none() && accepts().await {
                    self.frozen = Some(asked);
                }
            }
        }
        answer.unwrap_or_else(|_| Err(Status::deadline_exceeded("no answer in time")))
    }

    async fn ask(&mut self, token: &Token, address: SocketAddr, limits: Limits) -> Result<Report, Status> {
        // After a failure the client reconnects, since the connection to a dead peer may look open.
        let mut client = match self.client.take() {
            Some(client) => client,
            None => ControlClient::new(
                token.connect(&address.to_string()).map_err(|error| Status::internal(error.to_string()))?,
            ),
        };
        let report = client.get_progress(GetProgressRequest {}).await?.into_inner();
        if report.limits_revision < limits.revision {
            client.set_limits(v1::Limits::from(limits)).await?;
        }
        self.client = Some(client);
        Ok(report)
    }
}
