//! The client side of rendezvous. A rank sends heartbeats to learner 0, whose responses say when a generation begins
//! and ends.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use bytes::Bytes;
use rljob_proto::{
    credentials::{ConnectError, Connection, Credentials},
    root_cause,
    v1::{GetRequest, Heartbeat, RendezvousState, SetRequest, heartbeat::Phase, rendezvous_client::RendezvousClient},
};
use rljob_torch::Store;
use tokio::{runtime::Handle, sync::watch, time::timeout};
use tonic::{Code, Status};

use super::server::{generation_number, restarts};
use crate::{config::LearnerConfig, error::LearnerError, status::LearnerStatus};

const RPC_TIMEOUT: Duration = Duration::from_secs(5);
/// How long setting a key in the store is retried.
const SET_TIMEOUT: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone, Debug, Default)]
struct LastResponse {
    state: RendezvousState,
    /// Why the latest heartbeat failed, if it did. `state` then comes from an earlier heartbeat.
    error: Option<String>,
}

pub struct RendezvousHandler {
    /// The heartbeat to send. A change is sent at once.
    heartbeat: watch::Sender<Heartbeat>,
    last_response: watch::Sender<LastResponse>,
    client: Mutex<RendezvousClient<Connection>>,
    status: Arc<LearnerStatus>,
    runtime: Handle,
    /// A job's only rank sends no heartbeats, and numbers its generations itself.
    is_only_rank: bool,
}

/// A rank's membership of one generation. It is also the [`Store`] through which that generation's ranks connect.
pub struct Membership {
    pub generation: u64,
    /// Each learner's probe address.
    pub probe_addresses: Vec<String>,
    /// Each learner's attempt number.
    pub attempts: Vec<u32>,
    handler: Arc<RendezvousHandler>,
}

impl RendezvousHandler {
    /// Starts sending heartbeats. Call it inside the Tokio runtime.
    pub fn start(
        learner: &LearnerConfig,
        rank: u32,
        probe_address: String,
        status: Arc<LearnerStatus>,
    ) -> Result<Arc<Self>, ConnectError> {
        let server_address = learner.learners[0].clone();
        let mut attempts = vec![0; learner.learners.len()];
        attempts[learner.index() as usize] = learner.attempt;
        let handler = Arc::new(Self {
            heartbeat: watch::Sender::new(Heartbeat { rank, attempts, probe_address, ..Heartbeat::default() }),
            last_response: watch::Sender::default(),
            client: Mutex::new(RendezvousClient::new(learner.credentials.connect(&server_address)?)),
            status,
            runtime: Handle::current(),
            is_only_rank: learner.plan.world_size == 1,
        });
        if !handler.is_only_rank {
            tokio::spawn(handler.clone().send_heartbeats(learner.credentials.clone(), server_address));
        }
        Ok(handler)
    }

    fn client(&self) -> RendezvousClient<Connection> {
        self.client.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Runs until the server responds that this learner has been replaced.
    async fn send_heartbeats(self: Arc<Self>, credentials: Credentials, server_address: String) {
        let mut changes = self.heartbeat.subscribe();
        loop {
            let heartbeat =
                Heartbeat { busy_seconds: self.status.busy_seconds(), ..changes.borrow_and_update().clone() };
            let mut client = self.client();
            let response = tokio::select! {
                _ = changes.changed() => continue,
                response = timeout(RPC_TIMEOUT, client.send_heartbeat(heartbeat)) => response,
            };
            match response.unwrap_or_else(|_| Err(Status::deadline_exceeded("no answer"))) {
                Ok(state) => {
                    self.last_response.send_replace(LastResponse { state: state.into_inner(), error: None });
                }
                Err(error) if error.code() == Code::FailedPrecondition => {
                    self.status.mark_superseded(error.message().into());
                    return;
                }
                Err(error) => {
                    self.last_response.send_modify(|last| last.error = Some(root_cause(&error)));
                    // Reconnect: the connection to a dead server may still look open, while the server's DNS name
                    // already points to its replacement.
                    if let Ok(connection) = credentials.connect(&server_address) {
                        *self.client.lock().unwrap_or_else(PoisonError::into_inner) = RendezvousClient::new(connection);
                    }
                }
            }
            timeout(POLL_INTERVAL, changes.changed()).await.ok();
        }
    }

    /// Leaves the current generation, if any, and blocks until the next one forms.
    ///
    /// While it waits, it calls `on_wait` with a rank that is missing and, if known, the reason.
    pub fn next_generation(self: &Arc<Self>, on_wait: impl Fn(u32, Option<&str>)) -> Result<Membership, LearnerError> {
        self.status.ensure_active()?;
        let Heartbeat { generation: previous, attempts, .. } = self.heartbeat.borrow().clone();
        let RendezvousState { generation, attempts, probe_addresses, .. } = if self.is_only_rank {
            // The low 32 bits of a generation's number count the generations that this attempt of learner 0 has formed.
            let generation = generation_number(&attempts, previous as u32 + 1);
            RendezvousState { generation, attempts, ..RendezvousState::default() }
        } else {
            self.heartbeat.send_modify(|heartbeat| heartbeat.set_phase(Phase::Waiting));
            self.await_generation_after(previous, on_wait)?
        };
        self.heartbeat.send_modify(|heartbeat| {
            heartbeat.set_phase(Phase::Member);
            heartbeat.generation = generation;
            heartbeat.attempts.clone_from(&attempts);
        });
        Ok(Membership { generation, probe_addresses, attempts, handler: self.clone() })
    }

    fn await_generation_after(
        &self,
        previous: u64,
        on_wait: impl Fn(u32, Option<&str>),
    ) -> Result<RendezvousState, LearnerError> {
        let mut responses = self.last_response.subscribe();
        loop {
            let LastResponse { state, error } = responses.borrow_and_update().clone();
            if state.generation > previous {
                return Ok(state);
            }
            // If the server does not respond, then rank 0, whose process hosts it, is the missing rank.
            on_wait(if error.is_some() { 0 } else { state.missing_rank }, error.as_deref());
            self.runtime.block_on(async { timeout(POLL_INTERVAL, responses.changed()).await.ok() });
            self.status.ensure_active()?;
        }
    }

    /// Leaves the current generation. The server is told at once, so that no rank keeps waiting for this one.
    pub fn leave(&self) {
        self.heartbeat.send_modify(|heartbeat| heartbeat.set_phase(Phase::Left));
    }
}

impl Membership {
    /// Returns how often the job's learners had restarted when this generation formed.
    pub fn restarts(&self) -> u64 {
        restarts(self.generation)
    }

    /// Repeats `call` until it returns a value, `time_limit` passes or the generation ends.
    fn retry<T>(&self, time_limit: Duration, call: impl AsyncFn() -> Result<Option<T>, Status>) -> Option<T> {
        let deadline = Instant::now() + time_limit;
        self.handler.runtime.block_on(async {
            while !self.is_closed() {
                match timeout(RPC_TIMEOUT, call()).await {
                    Ok(Ok(Some(value))) => return Some(value),
                    Ok(Err(error)) if error.code() == Code::Aborted => break,
                    _ if Instant::now() >= deadline => break,
                    _ => tokio::time::sleep(POLL_INTERVAL).await,
                }
            }
            None
        })
    }
}

impl Store for Membership {
    fn set(&self, key: &str, value: &[u8]) -> bool {
        let request = SetRequest { key: key.into(), value: Bytes::copy_from_slice(value), generation: self.generation };
        self.retry(SET_TIMEOUT, async || self.handler.client().set(request.clone()).await.map(Some)).is_some()
    }

    fn get(&self, key: &str, timeout: Duration) -> Option<Vec<u8>> {
        let request = GetRequest { key: key.into(), generation: self.generation };
        let get = async || Ok(self.handler.client().get(request.clone()).await?.into_inner().value);
        self.retry(timeout, get).map(Vec::from)
    }

    /// The collective polls this while it waits, so the end of a generation makes its operations fail.
    fn is_closed(&self) -> bool {
        let handler = &self.handler;
        let has_ended = || handler.last_response.borrow().state.generation != self.generation;
        let has_left = || handler.heartbeat.borrow().phase() != Phase::Member;
        !handler.is_only_rank && (has_ended() || has_left() || handler.status.ensure_active().is_err())
    }
}
