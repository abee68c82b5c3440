//! The agents: networks, losses and optimizers. This crate does no I/O, except for reading a user's encoder file.
//!
//! [`interface`] has the traits that an agent implements, and `algorithms` has one folder for each agent. The other
//! public modules are the parts that agents are built from. `docs/adding-an-agent.md` walks through adding one.
//!
//! Every loss is a sum over steps, divided by the number of steps in the whole job's batch or minibatch. Ranks and
//! micro-batches only split that sum, so their number changes nothing but rounding.

mod agent;
mod algorithms;
pub mod backend;
mod buffers;
mod debug_counters;
pub mod error;
pub mod export;
mod fallbacks;
pub mod graphs;
pub mod host;
pub mod interface;
mod kernels;
pub mod nn;
pub mod optim;
pub mod parameters;
pub mod snapshot;
pub mod state_dict;
mod tape;
mod trial;

pub use agent::{Agent, greedy_policy, policy};
pub use algorithms::{
    builder,
    python::{PythonRuntime, python_runtime, register_python_runtime},
};
pub use backend::Backend;
pub use debug_counters::{captured_graphs, device_reads, model_copies};
pub use error::AgentError;
pub use interface::{ActionSelection, DevicePolicy, Job, Update};
pub use rljob_kernels::parallel::set_helpers;
pub use snapshot::Snapshot;
pub use state_dict::DeviceStateDict;
pub use trial::trial_update;
