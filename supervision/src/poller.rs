//! The client of the Control service, which polls every learner for its state and sends it edited limits.

use std::{
    collections::HashMap,
    mem,
    net::SocketAddr,
    time::{Duration, Instant},
};

use futures::future::join_all;
use rljob_config::{outcome::Progress, wait::Stage, worker::Limits};
use rljob_membership::View;
use rljob_proto::{
    credentials::{Connection, Credentials},
    root_cause,
    v1::{self, GetProgressRequest, Report, control_client::ControlClient},
};
use tokio::{net::TcpStream, task::JoinSet, time::timeout};
use tonic::Status;

use crate::{
    actor_health::ActorTracker,
    poll_result::{PollResult, Unresponsive},
    rates::RateWindow,
};

const POLL_TIMEOUT: Duration = Duration::from_secs(3);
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

/// The learners to poll, and the limits and the view that they should have.
#[derive(Clone, Debug, PartialEq)]
pub struct Poll {
    pub learners: Vec<Target>,
    pub limits: Limits,
    /// It is `None` for a job of the first release, whose learners always train together.
    pub view: Option<View>,
}

impl Poll {
    fn is_member(&self, target: &Target) -> bool {
        self.view.as_ref().is_none_or(|view| view.includes(target.index, target.attempt))
    }
}

pub struct Poller {
    credentials: Credentials,
    learners: HashMap<Target, Learner>,
    /// The polls of learners that are left out of the view. A round does not wait for them, since they are the ones that tend
    /// not to answer.
    outsiders: JoinSet<(Target, Learner)>,
    view_number: Option<u32>,
    result: PollResult,
    rates: RateWindow,
    actors: ActorTracker,
}

#[derive(Clone, Default)]
struct Learner {
    /// Whether a poll is under way in the background.
    is_being_polled: bool,
    last_error: String,
    client: Option<ControlClient<Connection>>,
    misses: u32,
    has_answered: bool,
    /// When the learner first failed to answer while its host accepted connections. Only an answer clears this, since
    /// the host's queue of connections eventually fills up.
    frozen_since: Option<Instant>,
}

impl Poller {
    pub fn new(credentials: Credentials) -> Self {
        Self {
            credentials,
            learners: HashMap::new(),
            outsiders: JoinSet::new(),
            view_number: None,
            result: PollResult::default(),
            rates: RateWindow::default(),
            actors: ActorTracker::default(),
        }
    }

    /// Polls all members concurrently. Returns `None` if the round brought nothing new. The progress of an earlier
    /// round is kept until a learner reports newer progress.
    pub async fn poll(&mut self, poll: &Poll) -> Option<&PollResult> {
        let (members, outsiders): (Vec<_>, Vec<_>) = poll.learners.iter().partition(|target| poll.is_member(target));
        self.learners.retain(|target, _| poll.learners.contains(target));
        self.poll_in_background(&outsiders, poll.limits);
        let calls = members.iter().map(|&target| {
            let mut learner = self.learners.get(&target).cloned().unwrap_or_default();
            let credentials = &self.credentials;
            async move { (target, learner.poll(credentials, target.address, poll.limits).await, learner) }
        });
        let mut reports = Vec::new();
        for (target, answer, learner) in join_all(calls).await {
            reports.extend(answer);
            self.learners.insert(target, learner);
        }
        let unresponsive = |target: &Target| {
            let Target { index, attempt, address, .. } = *target;
            let learner = self.learners.get(target).filter(|learner| learner.misses >= MISSES_TO_REPORT)?;
            Some(Unresponsive {
                learner: index,
                attempt,
                message: format!("learner {index} at {address}: {}", learner.last_error),
                frozen_seconds: learner.frozen_since.map(|since| since.elapsed().as_secs_f64()),
                has_served: target.has_served || learner.has_answered,
                is_member: poll.is_member(target),
            })
        };
        let silent: Vec<_> = poll.learners.iter().filter_map(unresponsive).collect();
        let view_number = poll.view.as_ref().map(|view| view.number);
        if mem::replace(&mut self.view_number, view_number) != view_number {
            self.rates = RateWindow::default();
        }
        let has_changed = !reports.is_empty() || silent != self.result.silent;
        self.result.silent = silent;
        let all_answered = reports.len() == members.len();
        let actor_steps = reports.first().map_or(0, |report| report.actor_steps);
        let health_reports: Option<Vec<_>> = reports.iter_mut().map(|report| report.actor_health.take()).collect();
        merge(&mut self.result, reports);
        let is_healing = self
            .result
            .wait_reason
            .as_ref()
            .is_some_and(|reason| matches!(reason.stage, Stage::Joining | Stage::Storage));
        let progress = self.result.progress.as_ref().filter(|_| all_answered && !is_healing);
        self.result.actor_health = self.actors.add(health_reports.filter(|_| progress.is_some()), Instant::now());
        self.result.measure = self.rates.add(progress, self.result.actors, actor_steps);
        has_changed.then_some(&self.result)
    }

    fn poll_in_background(&mut self, targets: &[Target], limits: Limits) {
        while let Some(Ok((target, polled))) = self.outsiders.try_join_next() {
            self.learners.entry(target).and_modify(|learner| *learner = polled);
        }
        for &target in targets {
            let learner = self.learners.entry(target).or_default();
            let (mut polled, credentials) = (learner.clone(), self.credentials.clone());
            if !mem::replace(&mut learner.is_being_polled, true) {
                self.outsiders.spawn(async move {
                    polled.poll(&credentials, target.address, limits).await;
                    (target, polled)
                });
            }
        }
    }
}

fn merge(result: &mut PollResult, reports: Vec<Report>) {
    result.actors = reports.iter().map(|report| report.actors).min().unwrap_or(result.actors);
    result.waiting = reports.iter().map(|report| &report.waiting).find(|waiting| !waiting.is_empty()).cloned();
    let reasons = reports.iter().rev().filter_map(|report| report.wait_reason.clone()?.parse());
    result.wait_reason =
        reasons.max_by_key(|reason| (reason.stage, !reason.learners.is_empty() || !reason.actors.is_empty()));
    if let Some(checkpoint) = reports.first().and_then(|leader| leader.checkpoint.clone()) {
        result.checkpoint = Some(checkpoint.into());
    }
    let with_progress =
        reports.into_iter().rev().filter_map(|mut report| Some((Progress::from(report.progress.take()?), report)));
    if let Some((progress, report)) = with_progress.max_by_key(|(progress, _)| progress.recency()) {
        result.parameters = Some(report.parameters).filter(|&count| count > 0);
        result.metrics = report.metrics.into_iter().collect();
        result.metrics.sort_by(|one, other| one.0.cmp(&other.0));
        result.progress = Some(progress);
    }
}

impl Learner {
    /// Polls the learner with a timeout, and tracks its missed polls.
    async fn poll(&mut self, credentials: &Credentials, address: SocketAddr, limits: Limits) -> Option<Report> {
        let started = Instant::now();
        let answer = timeout(POLL_TIMEOUT, self.request(credentials, address, limits)).await;
        match &answer {
            Ok(Ok(_)) => {
                self.misses = 0;
                self.frozen_since = None;
                self.has_answered = true;
            }
            Ok(Err(_)) => self.misses = self.misses.saturating_add(1),
            Err(_) => {
                self.misses = self.misses.saturating_add(1);
                let accepts =
                    async || matches!(timeout(POLL_TIMEOUT / 3, TcpStream::connect(address)).await, Ok(Ok(_)));
                if self.frozen_since.is_none() && accepts().await {
                    self.frozen_since = Some(started);
                }
            }
        }
        self.is_being_polled = false;
        let answer = answer.unwrap_or_else(|_| Err(Status::deadline_exceeded("no answer in time")));
        answer.map_err(|status| self.last_error = root_cause(&status)).ok()
    }

    async fn request(
        &mut self,
        credentials: &Credentials,
        address: SocketAddr,
        limits: Limits,
    ) -> Result<Report, Status> {
        // After a failure the client reconnects, since the connection to a dead peer may look open.
        let mut client = match self.client.take() {
            Some(client) => client,
            None => ControlClient::new(
                credentials.connect(&address.to_string()).map_err(|error| Status::internal(error.to_string()))?,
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
