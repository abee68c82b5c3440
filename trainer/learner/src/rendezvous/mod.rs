//! Rendezvous: how the job's ranks find each other and form a collective, in whatever order they start or restart.
//!
//! Learner 0 hosts the [`RendezvousServer`], and every rank sends it heartbeats through a `RendezvousHandler`. Once
//! all ranks are waiting, the server forms a *generation*, and the ranks connect a collective for it. A generation
//! ends when a rank leaves it, or when a later attempt of a learner appears.
//!
//! Ranks never time each other out. The runner decides that a learner is lost and starts a replacement. The
//! replacement's arrival ends the generation, which frees the other ranks from operations that would never complete.

mod connector;
mod handler;
mod network_checks;
mod server;
mod timed_collective;

pub use self::{
    connector::Connector,
    handler::Membership,
    server::{LONG_POLL_TIMEOUT, RendezvousServer},
    timed_collective::TimedCollective,
};
