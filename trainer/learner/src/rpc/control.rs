//! The `Control` gRPC service, through which the runner reads progress and health, and sends limits and views.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use rljob_proto::v1::{
    GetProgressRequest, Health, Limits, Report, SetLimitsResponse, WatchHealthRequest, control_server::Control,
};
use tokio::{sync::watch, time::timeout};
use tonic::{Request, Response, Status};

use super::check_view;
use crate::{rendezvous::RendezvousServer, status::LearnerStatus};

const MAX_WAIT_SECONDS: u32 = 60;

pub struct ControlService {
    pub status: Arc<LearnerStatus>,
    pub rendezvous: Arc<watch::Sender<RendezvousServer>>,
}

#[tonic::async_trait]
impl Control for ControlService {
    async fn get_progress(&self, _: Request<GetProgressRequest>) -> Result<Response<Report>, Status> {
        let generation = self.status.participant().generation().map(u64::from);
        let rendezvous = self.rendezvous.borrow();
        let straggler = rendezvous.wait_reason(Instant::now()).filter(|_| generation == Some(rendezvous.generation()));
        Ok(Response::new(self.status.report(straggler)))
    }

    async fn set_limits(&self, request: Request<Limits>) -> Result<Response<SetLimitsResponse>, Status> {
        self.status.update_limits(request.into_inner().into());
        Ok(Response::new(SetLimitsResponse {}))
    }

    async fn watch_health(&self, request: Request<WatchHealthRequest>) -> Result<Response<Health>, Status> {
        let WatchHealthRequest { view, known, wait_seconds } = request.into_inner();
        if let Some(view) = view {
            self.status.learn_view(&check_view(view)?);
        }
        let mut changes = self.status.subscribe();
        let change = async { while Some(self.status.health()) == known && changes.changed().await.is_ok() {} };
        timeout(Duration::from_secs(wait_seconds.min(MAX_WAIT_SECONDS).into()), change).await.ok();
        Ok(Response::new(self.status.health()))
    }
}
