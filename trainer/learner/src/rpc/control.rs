//! Progress out, limits in.

use std::{sync::Arc, time::Instant};

use rljob_proto::v1::{GetProgressRequest, Limits, Report, SetLimitsResponse, control_server::Control};
use tokio::sync::watch;
use tonic::{Request, Response, Status};

use super::lobby::Lobby;
use crate::LearnerStatus;

pub struct Service {
    pub board: Arc<LearnerStatus>,
    pub lobby: Arc<watch::Sender<Lobby>>,
}

#[tonic::async_trait]
impl Control for Service {
    async fn get_progress(&self, _: Request<GetProgressRequest>) -> Result<Response<Report>, Status> {
        let laggard = self.lobby.borrow().hold(Instant::now());
        Ok(Response::new(self.board.report(laggard)))
    }

    async fn set_limits(&self, request: Request<Limits>) -> Result<Response<SetLimitsResponse>, Status> {
        self.board.set_limits(request.into_inner().into());
        Ok(Response::new(SetLimitsResponse {}))
    }
}
