//! The `Control` gRPC service, through which the runner reads progress and changes the stop conditions.

use std::{sync::Arc, time::Instant};

use rljob_proto::v1::{GetProgressRequest, Limits, Report, SetLimitsResponse, control_server::Control};
use tokio::sync::watch;
use tonic::{Request, Response, Status};

use crate::{rendezvous::RendezvousServer, status::LearnerStatus};

pub struct ControlService {
    pub status: Arc<LearnerStatus>,
    pub rendezvous: Arc<watch::Sender<RendezvousServer>>,
}

#[tonic::async_trait]
impl Control for ControlService {
    async fn get_progress(&self, _: Request<GetProgressRequest>) -> Result<Response<Report>, Status> {
        let straggler = self.rendezvous.borrow().wait_reason(Instant::now());
        Ok(Response::new(self.status.report(straggler)))
    }

    async fn set_limits(&self, request: Request<Limits>) -> Result<Response<SetLimitsResponse>, Status> {
        self.status.update_limits(request.into_inner().into());
        Ok(Response::new(SetLimitsResponse {}))
    }
}
