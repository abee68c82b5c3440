//! The trainer's mathematics: models, losses and optimisers, with no I/O but for reading a user's encoder.
//!
//! ```text
//! Unrolls ─► Batch ─► Model ─► returns ─► losses ─► Accumulator ─► all-reduce ─► Optimiser
//!                       ▲ └─► Snapshot ─► Replica::adopt                             │
//!                       └────────────────────────────────────────────────────────────┘
//! ```
//!
//! Every loss is a sum over steps, divided by the present steps of the whole job's batch or minibatch. Ranks and
//! micro-batches only share out that sum, so their number changes nothing but rounding.

mod agent;
mod algorithms;
mod batch;
mod buffers;
mod census;
mod description;
mod distribution;
mod dropout;
mod error;
mod figures;
mod gradient;
mod heads;
mod host;
mod losses;
mod model;
mod network;
mod normaliser;
mod observations;
mod optimiser;
mod parameters;
mod policy;
mod returns;
mod snapshot;
mod state;
mod trial;

pub use agent::{Agent, Position, Update};
pub use algorithms::gradient_source;
pub use census::{device_reads, model_copies};
pub use description::Description;
pub use error::AgentError;
pub use model::Engine;
pub use policy::{Replica, greedy_policy, policy};
pub use snapshot::Snapshot;
pub use state::State;
pub use trial::trial_update;
