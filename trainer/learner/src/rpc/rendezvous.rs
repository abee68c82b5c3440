//! The `Rendezvous` gRPC service, which exposes the [`RendezvousServer`] with long polling.

use std::{sync::Arc, time::Instant};

use rljob_proto::v1::{
    GetRequest, GetResponse, Heartbeat, RendezvousState, SetRequest, SetResponse, View, WatchViewRequest,
    WatchViewResponse, heartbeat::Phase, rendezvous_server::Rendezvous,
};
use tokio::{sync::watch, time::timeout};
use tonic::{Request, Response, Status};

use super::check_view;
use crate::{
    rendezvous::{LONG_POLL_TIMEOUT, RendezvousServer},
    status::LearnerStatus,
};

pub struct RendezvousService {
    pub status: Arc<LearnerStatus>,
    pub server: Arc<watch::Sender<RendezvousServer>>,
}

impl RendezvousService {
    /// Waits until `condition` holds, for at most [`LONG_POLL_TIMEOUT`].
    async fn long_poll(&self, condition: impl FnMut(&RendezvousServer) -> bool) {
        timeout(LONG_POLL_TIMEOUT, self.server.subscribe().wait_for(condition)).await.ok();
    }

    /// Waits until this learner has a view after the one with the number `known`.
    async fn later_view(&self, known: u32) -> Option<View> {
        let mut changes = self.status.subscribe();
        let participant = changes.wait_for(|participant| participant.view().number > known).await.ok()?;
        Some((**participant.view()).clone().into())
    }
}

#[tonic::async_trait]
impl Rendezvous for RendezvousService {
    async fn send_heartbeat(&self, request: Request<Heartbeat>) -> Result<Response<RendezvousState>, Status> {
        let mut heartbeat = request.into_inner();
        if let Some(view) = heartbeat.view.take() {
            self.status.learn_view(&check_view(view)?);
        }
        let (host, mut result) = (self.status.participant().clone(), Ok(()));
        // A heartbeat wakes the other waiting calls only if it changes the generation.
        self.server.send_if_modified(|server| {
            let before = server.generation();
            server.follow(&host);
            result = server.record_heartbeat(&heartbeat, Instant::now());
            server.generation() != before
        });
        result?;
        let known = heartbeat.generation;
        let is_waiting = heartbeat.phase() == Phase::Waiting;
        let has_news = |server: &RendezvousServer| {
            if is_waiting { server.generation() > known } else { server.generation() != known }
        };
        let view = tokio::select! {
            biased;
            view = self.later_view(heartbeat.view_number) => view,
            () = self.long_poll(has_news) => None,
        };
        Ok(Response::new(RendezvousState { view, ..self.server.borrow().state(is_waiting) }))
    }

    async fn watch_view(&self, request: Request<WatchViewRequest>) -> Result<Response<WatchViewResponse>, Status> {
        let WatchViewRequest { local_rank, known_view } = request.into_inner();
        self.status.mark_rank_started(local_rank);
        let view = timeout(LONG_POLL_TIMEOUT, self.later_view(known_view)).await.unwrap_or_default();
        Ok(Response::new(WatchViewResponse { view }))
    }

    async fn set(&self, request: Request<SetRequest>) -> Result<Response<SetResponse>, Status> {
        let SetRequest { key, value, generation } = request.into_inner();
        let mut result = Ok(());
        self.server.send_modify(|server| result = server.set(generation, key, value));
        result.map(|()| Response::new(SetResponse {}))
    }

    async fn get(&self, request: Request<GetRequest>) -> Result<Response<GetResponse>, Status> {
        let GetRequest { key, generation } = request.into_inner();
        self.long_poll(|server| !matches!(server.get(generation, &key), Ok(None))).await;
        Ok(Response::new(GetResponse { value: self.server.borrow().get(generation, &key)? }))
    }
}
