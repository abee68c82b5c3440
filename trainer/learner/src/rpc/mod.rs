//! A learner's gRPC server. Every service needs the job's token.

mod acting;
mod control;
mod rendezvous;

use std::{io, net::TcpListener, os::fd::AsFd, sync::Arc};

use futures::{FutureExt, TryFutureExt, future::BoxFuture};
use rljob_config::worker::Listen;
use rljob_proto::{
    MAX_MESSAGE_BYTES,
    auth::{KEEP_ALIVE_INTERVAL, KEEP_ALIVE_TIMEOUT, WINDOW_BYTES},
    v1::{acting_server::ActingServer, control_server::ControlServer, rendezvous_server},
};
use tokio::sync::watch;
use tonic::{
    service::InterceptorLayer,
    transport::{Server, server::TcpIncoming},
};

use self::{acting::ActingService, control::ControlService, rendezvous::RendezvousService};
use crate::{
    config::LearnerConfig, error::LearnerError, rendezvous::RendezvousServer, serving::Event, status::LearnerStatus,
};

/// Starts listening at once. The returned future serves until `shutdown` resolves and every client has disconnected.
///
/// The future is boxed so that it is compiled in this crate, which is fully optimized.
pub fn serve(
    learner: &LearnerConfig,
    status: Arc<LearnerStatus>,
    events: flume::Sender<Event>,
    shutdown: BoxFuture<'static, ()>,
) -> Result<BoxFuture<'static, Result<(), LearnerError>>, LearnerError> {
    let listener = listen(learner).map_err(|error| LearnerError::system("listen for actors", error))?;
    let acting = ActingServer::new(ActingService::new(status.clone(), events, learner.attempt));
    let rendezvous = RendezvousServer::new(learner.learners.len(), learner.plan.world_size as usize);
    let rendezvous = Arc::new(watch::Sender::new(rendezvous));
    let serving = Server::builder()
        .http2_keepalive_interval(Some(KEEP_ALIVE_INTERVAL))
        .http2_keepalive_timeout(Some(KEEP_ALIVE_TIMEOUT))
        .initial_stream_window_size(WINDOW_BYTES)
        .initial_connection_window_size(WINDOW_BYTES)
        .layer(InterceptorLayer::new(learner.token.server_interceptor()))
        .add_service(acting.max_decoding_message_size(MAX_MESSAGE_BYTES))
        .add_service(ControlServer::new(ControlService { status, rendezvous: rendezvous.clone() }))
        .add_service(rendezvous_server::RendezvousServer::new(RendezvousService { server: rendezvous }))
        .serve_with_incoming_shutdown(TcpIncoming::from(listener).with_nodelay(Some(true)), shutdown);
    Ok(serving.map_err(|error| LearnerError::system("serve", error)).boxed())
}

fn listen(learner: &LearnerConfig) -> io::Result<tokio::net::TcpListener> {
    let listener = match learner.plan.listen {
        Listen::Port(port) => TcpListener::bind((learner.address, port))?,
        Listen::Stdin => io::stdin().as_fd().try_clone_to_owned()?.into(),
    };
    listener.set_nonblocking(true)?;
    tracing::info!(address = %listener.local_addr()?, "listening");
    tokio::net::TcpListener::from_std(listener)
}
