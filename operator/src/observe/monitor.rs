//! Talks to a job's learners: reads their progress, and hands them edited limits.
//!
//! Each job has a task of its own, so a learner that does not answer delays nothing else.

use std::{collections::HashMap, net::SocketAddr, time::Duration};

use futures::{SinkExt, future::join_all};
use kube::{api::DynamicObject, runtime::reflector::ObjectRef};
use rljob_crds::{outcome::Progress, worker::Limits};
use rljob_proto::{
    auth::{Connection, Token},
    v1::{GetProgressRequest, Report, control_client::ControlClient},
};
use tokio::{sync::watch, task::JoinHandle, time::timeout};
use tonic::Status;

use super::Wake;

const DEADLINE: Duration = Duration::from_secs(3);
/// The time between rounds until training begins.
const STARTING_INTERVAL: Duration = Duration::from_secs(1);
/// A learner that has just exited misses a round or two before its pod says so.
const MISSES_TO_REPORT: u32 = 3;

/// Whom to ask, and the limits that they should have.
#[derive(Clone, Debug, PartialEq)]
pub struct Poll {
    /// With their indices.
    pub learners: Vec<(u32, SocketAddr)>,
    pub limits: Limits,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reading {
    /// From the learner that is furthest. `None` until training begins.
    pub progress: Option<Progress>,
    pub parameters: Option<u64>,
    /// What some learner waits for, in its own words.
    pub waiting: Option<String>,
    /// Which learner has stopped answering, and how.
    pub silence: Option<String>,
}

/// Polls until it is dropped.
pub struct Monitor {
    poll: watch::Sender<Poll>,
    reading: watch::Receiver<Option<Reading>>,
    task: JoinHandle<()>,
}

impl Monitor {
    pub fn start(poll: Poll, token: Token, interval: Duration, job: ObjectRef<DynamicObject>, mut wake: Wake) -> Self {
        let (poll, mut aimed) = watch::channel(poll);
        let (publish, reading) = watch::channel(None);
        let task = tokio::spawn(async move {
            let mut rounds = Rounds { token, learners: HashMap::new(), reading: Reading::default() };
            loop {
                let poll = aimed.borrow_and_update().clone();
                if let Some(reading) = rounds.next(&poll).await
                    && publish.send_replace(Some(reading.clone())).as_ref() != Some(reading)
                    && wake.send(job.clone()).await.is_err()
                {
                    return;
                }
                let pause = if rounds.reading.progress.is_some() { interval } else { STARTING_INTERVAL };
                if let Ok(Err(_)) = timeout(pause, aimed.changed()).await {
                    return;
                }
            }
        });
        Self { poll, reading, task }
    }

    /// A change starts a round at once.
    pub fn aim(&self, poll: Poll) {
        if *self.poll.borrow() != poll {
            self.poll.send_replace(poll);
        }
    }

    pub fn reading(&self) -> Option<Reading> {
        self.reading.borrow().clone()
    }
}

impl Drop for Monitor {
    fn drop(&mut self) {
        self.task.abort();
    }
}

struct Rounds {
    token: Token,
    learners: HashMap<SocketAddr, Learner>,
    reading: Reading,
}

#[derive(Default)]
struct Learner {
    client: Option<ControlClient<Connection>>,
    misses: u32,
}

impl Rounds {
    /// `None` when the round brought no news.
    async fn next(&mut self, poll: &Poll) -> Option<&Reading> {
        let calls = poll.learners.iter().map(|&(index, address)| {
            let (mut learner, token) = (self.learners.remove(&address).unwrap_or_default(), &self.token);
            async move {
                let answer = timeout(DEADLINE, learner.ask(token, address, poll.limits)).await;
                let answer = answer.unwrap_or_else(|_| Err(Status::deadline_exceeded("no answer in time")));
                (index, address, learner, answer)
            }
        });
        let answers = join_all(calls).await;

        self.learners.clear();
        let (mut reports, mut silence) = (Vec::new(), None);
        for (index, address, mut learner, answer) in answers {
            learner.misses = if answer.is_ok() { 0 } else { learner.misses.saturating_add(1) };
            match answer {
                Ok(report) => reports.push(report),
                Err(error) if learner.misses >= MISSES_TO_REPORT && silence.is_none() => {
                    silence = Some(format!("learner {index} at {address}: {}", error.message()));
                }
                Err(_) => {}
            }
            self.learners.insert(address, learner);
        }
        if reports.is_empty() && silence.is_none() {
            return None;
        }
        self.reading.silence = silence;
        self.reading.waiting = reports.iter().map(|report| &report.waiting).find(|it| !it.is_empty()).cloned();
        if let Some(furthest) = reports.into_iter().max_by_key(|report| report.progress.as_ref().map(|it| it.updates)) {
            self.reading.parameters = Some(furthest.parameters).filter(|&count| count > 0);
            self.reading.progress = furthest.progress.map(Progress::from);
        }
        Some(&self.reading)
    }
}

impl Learner {
    async fn ask(&mut self, token: &Token, address: SocketAddr, limits: Limits) -> Result<Report, Status> {
        // After a failure the connection is made anew, since a dead peer's may look open.
        let mut client = match self.client.take() {
            Some(client) => client,
            None => ControlClient::new(
                token.connect(&address.to_string()).map_err(|error| Status::internal(error.to_string()))?,
            ),
        };
        let report = client.get_progress(GetProgressRequest {}).await?.into_inner();
        if report.limits_revision < limits.revision {
            client.set_limits(rljob_proto::v1::Limits::from(limits)).await?;
        }
        self.client = Some(client);
        Ok(report)
    }
}
