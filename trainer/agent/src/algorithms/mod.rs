//! The agents, each in a folder of its own. `actor_critic` holds what the four on-policy agents share.

mod a2c;
mod a3c;
mod actor_critic;
mod impala;
mod ppo;

use rljob_config::settings::{Algorithm, Settings};

use crate::interface::AgentBuilder;

/// Returns the builder of the job's agent. An agent is registered by its line here.
pub fn builder(settings: &Settings) -> Box<dyn AgentBuilder + '_> {
    match &settings.algorithm {
        Algorithm::Impala(settings) => Box::new(impala::Builder(settings)),
        Algorithm::Ppo(settings) => Box::new(ppo::Builder(settings)),
        Algorithm::A2c(settings) => Box::new(a2c::Builder(settings)),
        Algorithm::A3c(settings) => Box::new(a3c::Builder(settings)),
    }
}
