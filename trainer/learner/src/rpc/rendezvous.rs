//! The `Rendezvous` gRPC service, which exposes the [`RendezvousServer`] with long polling.

use std::{sync::Arc, time::Instant};

use rljob_proto::v1::{
    GetRequest, GetResponse, Heartbeat, RendezvousState, SetRequest, SetResponse, heartbeat::Phase,
    rendezvous_server::Rendezvous,
};
use tokio::{sync::watch, time::timeout};
use tonic::{Request, Response, Status};

use crate::rendezvous::{LONG_POLL_TIMEOUT, RendezvousServer};

pub struct RendezvousService {
    pub server: Arc<watch::Sender<RendezvousServer>>,
}

impl RendezvousService {
    /// Waits until `condition` holds, for at most [`LONG_POLL_TIMEOUT`].
    async fn long_poll(&self, condition: impl FnMut(&RendezvousServer) -> bool) {
        timeout(LONG_POLL_TIMEOUT, self.server.subscribe().wait_for(condition)).await.ok();
    }
}

#[tonic::async_trait]
impl Rendezvous for RendezvousService {
    async fn send_heartbeat(&self, request: Request<Heartbeat>) -> Result<Response<RendezvousState>, Status> {
        let heartbeat = request.into_inner();
        let mut result = Ok(());
        // A heartbeat wakes the other waiting calls only if it changes the generation.
        self.server.send_if_modified(|server| {
            let before = server.generation();
            result = server.record_heartbeat(&heartbeat, Instant::now());
            server.generation() != before
        });
        result?;
        let known = heartbeat.generation;
        let is_waiting = heartbeat.phase() == Phase::Waiting;
        self.long_poll(|server| if is_waiting { server.generation() > known } else { server.generation() != known })
            .await;
        Ok(Response::new(self.server.borrow().state(is_waiting)))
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
