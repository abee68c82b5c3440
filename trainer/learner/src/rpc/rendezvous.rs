//! Serves the lobby.

use std::{sync::Arc, time::Instant};

use rljob_proto::v1::{
    Attendance, GetRequest, GetResponse, Roll, SetRequest, SetResponse, attendance::Standing,
    rendezvous_server::Rendezvous,
};
use tokio::{sync::watch, time::timeout};
use tonic::{Request, Response, Status};

use super::lobby::{Lobby, PULSE};

#[derive(Clone)]
pub struct Service(pub Arc<watch::Sender<Lobby>>);

impl Service {
    async fn await_news(&self, is_news: impl FnMut(&Lobby) -> bool) {
        timeout(PULSE, self.0.subscribe().wait_for(is_news)).await.ok();
    }
}

#[tonic::async_trait]
impl Rendezvous for Service {
    async fn attend(&self, request: Request<Attendance>) -> Result<Response<Roll>, Status> {
        let (attendance, mut admitted) = (request.into_inner(), Ok(()));
        // Signs of life alone wake nobody.
        self.0.send_if_modified(|lobby| {
            let before = lobby.generation();
            admitted = lobby.attend(&attendance, Instant::now());
            lobby.generation() != before
        });
        admitted?;
        let (known, waiting) = (attendance.generation, attendance.standing() == Standing::Waiting);
        self.await_news(|lobby| if waiting { lobby.generation() > known } else { lobby.generation() != known }).await;
        Ok(Response::new(self.0.borrow().roll(waiting)))
    }

    async fn set(&self, request: Request<SetRequest>) -> Result<Response<SetResponse>, Status> {
        let (SetRequest { key, value, generation }, mut stored) = (request.into_inner(), Ok(()));
        self.0.send_modify(|lobby| stored = lobby.set(generation, key, value));
        stored.map(|()| Response::new(SetResponse {}))
    }

    async fn get(&self, request: Request<GetRequest>) -> Result<Response<GetResponse>, Status> {
        let GetRequest { key, generation } = request.into_inner();
        self.await_news(|lobby| !matches!(lobby.get(generation, &key), Ok(None))).await;
        Ok(Response::new(GetResponse { value: self.0.borrow().get(generation, &key)? }))
    }
}
