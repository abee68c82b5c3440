//! Progress out, limits in.

use std::sync::Arc;

use rljob_proto::v1::{GetProgressRequest, Limits, Report, SetLimitsResponse, control_server::Control};
use tonic::{Request, Response, Status};

use crate::Board;

pub struct Service(pub Arc<Board>);

#[tonic::async_trait]
impl Control for Service {
    async fn get_progress(&self, _: Request<GetProgressRequest>) -> Result<Response<Report>, Status> {
        Ok(Response::new(self.0.report()))
    }

    async fn set_limits(&self, request: Request<Limits>) -> Result<Response<SetLimitsResponse>, Status> {
        self.0.set_limits(request.into_inner().into());
        Ok(Response::new(SetLimitsResponse {}))
    }
}
