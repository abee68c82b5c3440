//! The agents, each in a folder of its own. `actor_critic` holds what the four on-policy agents share,
//! `off_policy` what the agents with replay share, `q_learning` what DQN and R2D2 share, and `world_model` the model
//! of the environment in which Dreamer and Director train.

mod a2c;
mod a3c;
mod actor_critic;
mod director;
mod dqn;
mod dreamer;
mod impala;
mod off_policy;
mod ppo;
pub mod python;
mod q_learning;
mod r2d2;
mod sac;
mod world_model;

use rljob_config::settings::{Algorithm, Settings};

use crate::interface::AgentBuilder;

/// Returns the builder of the job's agent. An agent is registered by its line here.
pub fn builder(settings: &Settings) -> Box<dyn AgentBuilder + '_> {
    match &settings.algorithm {
        Algorithm::Impala(settings) => Box::new(impala::Builder(settings)),
        Algorithm::Ppo(settings) => Box::new(ppo::Builder(settings)),
        Algorithm::A2c(settings) => Box::new(a2c::Builder(settings)),
        Algorithm::A3c(settings) => Box::new(a3c::Builder(settings)),
        Algorithm::Dqn(settings) => Box::new(q_learning::Builder(dqn::Dqn(settings.clone()))),
        Algorithm::R2d2(settings) => Box::new(q_learning::Builder(r2d2::R2d2(settings.clone()))),
        Algorithm::Sac(settings) => Box::new(sac::Builder(settings)),
        Algorithm::Dreamer(settings) => Box::new(world_model::Builder::<dreamer::Dreamer>(settings)),
        Algorithm::Director(settings) => Box::new(world_model::Builder::<director::Director>(settings)),
        Algorithm::Python(_) => Box::new(python::Builder),
    }
}
