//! A learner's gRPC server. Every service needs the job's token.

mod acting;
mod control;
mod rendezvous;

use std::{io, net::TcpListener, os::fd::AsFd, sync::Arc, thread};

use futures::{TryFutureExt, future::BoxFuture};
use rljob_config::worker::Listen;
use rljob_membership::{MAX_LEARNERS, View};
use rljob_proto::{
    MAX_MESSAGE_BYTES,
    credentials::{KEEP_ALIVE_INTERVAL, KEEP_ALIVE_TIMEOUT, WINDOW_BYTES},
    v1::{self, acting_server::ActingServer, control_server::ControlServer, rendezvous_server},
};
use tokio::{runtime::Builder, sync::watch, task::JoinHandle};
use tonic::{Status, service::InterceptorLayer, transport::server::TcpIncoming};

use self::{acting::ActingService, control::ControlService, rendezvous::RendezvousService};
use crate::{
    config::LearnerConfig, error::LearnerError, rendezvous::RendezvousServer, serving::Event, status::LearnerStatus,
};

/// Each actor's connection is read by one of this many threads at most, with one thread for every two cores.
const MAX_THREADS: usize = 8;

/// Starts serving on threads of its own. The task ends once `shutdown` has resolved and every client has disconnected.
pub fn serve(
    learner: &LearnerConfig,
    status: Arc<LearnerStatus>,
    events: flume::Sender<Event>,
    shutdown: BoxFuture<'static, ()>,
) -> Result<JoinHandle<Result<(), LearnerError>>, LearnerError> {
    let threads = thread::available_parallelism().map_or(1, usize::from).div_ceil(2).min(MAX_THREADS);
    let runtime = Builder::new_multi_thread().worker_threads(threads).thread_name("receiving").enable_all().build();
    // The runtime lasts as long as the process, because it cannot be dropped from within another runtime.
    let runtime = Box::leak(Box::new(runtime.map_err(|error| LearnerError::system("run a thread", error))?));
    let _entered = runtime.enter();
    let listener = listen(learner).map_err(|error| LearnerError::system("listen for actors", error))?;
    let acting = ActingServer::new(ActingService::new(status.clone(), events, learner.attempt));
    let rendezvous = Arc::new(watch::Sender::new(RendezvousServer::default()));
    let (server, guard) = learner.credentials.server();
    let serving = server
        .http2_keepalive_interval(Some(KEEP_ALIVE_INTERVAL))
        .http2_keepalive_timeout(Some(KEEP_ALIVE_TIMEOUT))
        .initial_stream_window_size(WINDOW_BYTES)
        .initial_connection_window_size(WINDOW_BYTES)
        .layer(InterceptorLayer::new(guard))
        .add_service(acting.max_decoding_message_size(MAX_MESSAGE_BYTES))
        .add_service(ControlServer::new(ControlService { status: status.clone(), rendezvous: rendezvous.clone() }))
        .add_service(rendezvous_server::RendezvousServer::new(RendezvousService { status, server: rendezvous }))
        .serve_with_incoming_shutdown(TcpIncoming::from(listener).with_nodelay(Some(true)), shutdown);
    Ok(runtime.spawn(serving.map_err(|error| LearnerError::system("serve", error))))
}

fn check_view(view: v1::View) -> Result<View, Status> {
    let lengths = [view.replicas as usize, view.attempts.len(), view.member_since.len()];
    match lengths.into_iter().all(|learners| learners <= MAX_LEARNERS as usize) {
        true => Ok(view.into()),
        false => Err(Status::invalid_argument(format!("a view has at most {MAX_LEARNERS} learners"))),
    }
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
