//! Runs Python environments in worker processes.
//!
//! ```text
//!  Pool ── Worker ── Process ◄─ socket: step requests, replies and faults ─► python (trainer/python/rljob/worker)
//!    ├──── SharedBuffer      ◄─ shared memory: actions, outcomes, observations ─┘
//!    └──── Worker, SharedBuffer, …
//! ```
//!
//! Nothing that a worker writes is passed on until it has been copied out and checked. A worker that faults in any
//! way is replaced, with all its environments.

mod config;
mod launch;
mod output;
mod pool;
mod process;
mod protocol;
mod shared_buffer;
mod validator;
mod worker;

use rljob_core::{
    env::{Env, EnvError},
    seed::Key,
};

pub use self::{
    config::{EnvConfig, Pixels, Provider, Wrapper},
    worker::CLOSE_TIMEOUT,
};

/// Starts one environment for each key, spread over at most `workers` processes that step in parallel.
///
/// If a worker had to be restarted while starting, the first step returns [`EnvError::Restarted`].
pub fn start(config: &EnvConfig, keys: &[Key], workers: usize) -> Result<Box<dyn Env>, EnvError> {
    if config.id.is_some() == config.factory.is_some() {
        return Err(EnvError::Unusable("set exactly one of environment.id and environment.factory".into()));
    }
    assert!(!keys.is_empty(), "a group has at least one environment");
    Ok(Box::new(pool::Pool::start(config, keys, workers.clamp(1, keys.len()))?))
}
