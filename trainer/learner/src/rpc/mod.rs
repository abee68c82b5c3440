//! A learner's gRPC server. Every service needs the job's token.

mod acting;
mod control;
pub mod lobby;
mod rendezvous;

use std::{io, net::TcpListener, os::fd::AsFd, sync::Arc, time::Duration};

use futures::TryFutureExt;
use rljob_config::worker::Listen;
use rljob_proto::{
    MAX_MESSAGE_BYTES,
    auth::{KEEP_ALIVE, WINDOW_BYTES},
    v1::{acting_server::ActingServer, control_server::ControlServer, rendezvous_server::RendezvousServer},
};
use tokio::sync::watch;
use tonic::{
    service::InterceptorLayer,
    transport::{Server, server::TcpIncoming},
};

use crate::{Learner, LearnerError, LearnerStatus, serving::Event};

/// How long actors have to hear that the job is over.
pub const FAREWELL: Duration = Duration::from_secs(1);

/// Listens at once. The future serves until `closed`, and then until every client has gone.
pub fn serve<F: Future<Output = ()>>(
    learner: &Learner,
    board: Arc<LearnerStatus>,
    events: flume::Sender<Event>,
    closed: F,
) -> Result<impl Future<Output = Result<(), LearnerError>> + use<F>, LearnerError> {
    let listener = listen(learner).map_err(|error| LearnerError::system("listen for actors", error))?;
    let acting = ActingServer::new(acting::Service::new(board.clone(), events, learner.attempt));
    let lobby = lobby::Lobby::new(learner.learners.len(), learner.plan.world_size as usize);
    let lobby = Arc::new(watch::Sender::new(lobby));
    let serving = Server::builder()
        .http2_keepalive_interval(Some(KEEP_ALIVE.0))
        .http2_keepalive_timeout(Some(KEEP_ALIVE.1))
        .initial_stream_window_size(WINDOW_BYTES)
        .initial_connection_window_size(WINDOW_BYTES)
        .layer(InterceptorLayer::new(learner.token.guard()))
        .add_service(acting.max_decoding_message_size(MAX_MESSAGE_BYTES))
        .add_service(ControlServer::new(control::Service { board, lobby: lobby.clone() }))
        .add_service(RendezvousServer::new(rendezvous::Service(lobby)))
        .serve_with_incoming_shutdown(TcpIncoming::from(listener).with_nodelay(Some(true)), closed);
    Ok(serving.map_err(|error| LearnerError::system("serve", error)))
}

fn listen(learner: &Learner) -> io::Result<tokio::net::TcpListener> {
    let listener = match learner.plan.listen {
        Listen::Port(port) => TcpListener::bind((learner.address, port))?,
        Listen::Stdin => io::stdin().as_fd().try_clone_to_owned()?.into(),
    };
    listener.set_nonblocking(true)?;
    tracing::info!(address = %listener.local_addr()?, "listening");
    tokio::net::TcpListener::from_std(listener)
}
