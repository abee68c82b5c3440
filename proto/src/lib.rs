//! The gRPC protocol between actors, learners and runners, and its conversions to the trainer's own types.

pub mod auth;
pub mod control;

/// The generated messages, clients and servers.
pub mod v1 {
    tonic::include_proto!("rljob.v1");
}
