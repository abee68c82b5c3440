//! The client side of rendezvous, through which a rank's thread joins and leaves generations.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use rljob_membership::{View, rendezvous::Generation};
use rljob_proto::{
    credentials::{ConnectError, Connection},
    v1::{GetRequest, SetRequest, rendezvous_client::RendezvousClient},
};
use rljob_torch::Store;
use tokio::{runtime::Handle, sync::watch, time::timeout};
use tonic::{Code, Status};

use super::heartbeats::{Heartbeats, LastResponse, POLL_INTERVAL, RPC_TIMEOUT, follow_parent};
use crate::{context::RankContext, error::LearnerError, status::LearnerStatus};

/// How long setting a key in the store is retried.
const SET_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct RendezvousHandler {
    last_response: watch::Receiver<LastResponse>,
    status: Arc<LearnerStatus>,
    runtime: Handle,
}

/// A rank's membership of one generation. It is also the [`Store`] through which that generation's ranks connect.
pub struct Membership {
    pub generation: Generation,
    pub view: Arc<View>,
    /// Each member's probe address.
    pub probe_addresses: Vec<String>,
    handler: RendezvousHandler,
}

/// Why a rank has no generation yet.
pub enum Wait<'a> {
    /// Its learner is not a member of the latest view.
    LeftOut,
    /// This learner has not joined, for a reason that may be known.
    For(u32, Option<&'a str>),
}

impl RendezvousHandler {
    /// Starts sending heartbeats. Call it inside the Tokio runtime.
    pub fn start(context: &RankContext, probe_address: String) -> Result<Self, ConnectError> {
        let RankContext { learner, status, local_rank, .. } = context;
        if !context.is_first_local_rank() {
            let parent = RendezvousClient::new(learner.credentials.connect(&learner.address_of(learner.index()))?);
            tokio::spawn(follow_parent(parent, *local_rank as u32, status.clone()));
        }
        let (sender, last_response) = watch::channel(LastResponse::default());
        tokio::spawn(
            Heartbeats { learner: learner.clone(), status: status.clone(), probe_address, last_response: sender }.run(),
        );
        Ok(Self { last_response, status: status.clone(), runtime: Handle::current() })
    }

    /// Leaves the current generation, if any, and blocks until the next one forms. It calls `on_wait` meanwhile.
    pub fn next_generation(&self, on_wait: impl Fn(Wait)) -> Result<Membership, LearnerError> {
        let mut changes = self.status.subscribe();
        loop {
            self.status.ensure_active()?;
            // A generation can end before this thread has seen it.
            self.status.change_participant(|participant| {
                if participant.generation().is_none() {
                    participant.wait();
                }
            });
            let participant = changes.borrow_and_update().clone();
            let view = participant.view().clone();
            let LastResponse { state, error, .. } = self.last_response.borrow().clone();
            if let Some(generation) = participant.generation() {
                let probe_addresses = state.probe_addresses;
                return Ok(Membership { generation, view, probe_addresses, handler: self.clone() });
            }
            // If the server does not respond, then the leader, whose process hosts it, is the one that is missing.
            let position =
                if error.is_some() { 0 } else { state.missing_rank * view.size() / participant.world_size().max(1) };
            let missing =
                view.members().nth(position as usize).or(view.leader()).filter(|_| participant.rank().is_some());
            on_wait(missing.map_or(Wait::LeftOut, |learner| Wait::For(learner, error.as_deref())));
            self.runtime.block_on(async { timeout(POLL_INTERVAL, changes.changed()).await.ok() });
        }
    }

    /// Leaves the current generation. The leader is told at once, so that no rank keeps waiting for this one.
    pub fn leave(&self) {
        self.status.change_participant(|participant| participant.leave());
    }
}

impl Membership {
    /// Repeats `call` until it returns a value, `time_limit` passes or the generation ends.
    fn retry<T>(
        &self,
        time_limit: Duration,
        call: impl AsyncFn(RendezvousClient<Connection>) -> Result<Option<T>, Status>,
    ) -> Option<T> {
        let deadline = Instant::now() + time_limit;
        self.handler.runtime.block_on(async {
            while !self.is_closed() {
                let leader = self.handler.last_response.borrow().leader.clone()?;
                match timeout(RPC_TIMEOUT, call(leader)).await {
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
        let generation = self.generation.into();
        let request = SetRequest { key: key.into(), value: Bytes::copy_from_slice(value), generation };
        self.retry(SET_TIMEOUT, async |mut leader| leader.set(request.clone()).await.map(Some)).is_some()
    }

    fn get(&self, key: &str, timeout: Duration) -> Option<Vec<u8>> {
        let request = GetRequest { key: key.into(), generation: self.generation.into() };
        self.retry(timeout, async |mut leader| Ok(leader.get(request.clone()).await?.into_inner().value)).map(Vec::from)
    }

    /// The collective polls this while it waits, so the end of a generation makes its operations fail.
    fn is_closed(&self) -> bool {
        let status = &self.handler.status;
        let has_ended = status.participant().generation() != Some(self.generation);
        has_ended || status.ensure_active().is_err()
    }
}
