//! Rendezvous: how the job's ranks find each other and form a collective, in whatever order they start or restart.
//!
//! This runs the state machines of [`rljob_membership::rendezvous`] over gRPC. The leader of each view hosts the
//! [`RendezvousServer`], and every rank sends it heartbeats through a `RendezvousHandler`.

mod connector;
mod handler;
mod heartbeats;
mod network_checks;
mod server;
mod timed_collective;

pub use self::{
    connector::Connector,
    server::{LONG_POLL_TIMEOUT, RendezvousServer},
    timed_collective::TimedCollective,
};
