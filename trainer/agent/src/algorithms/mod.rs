//! The algorithms, and the seam that they sit behind.

mod a3c;
mod one_step;
mod ppo;

pub use a3c::gradient_source;
use one_step::OneStep;
use rljob_config::settings::{self, Settings};
use rljob_core::{policy::Gradient, unrolls::Unrolls};
use rljob_torch::Collective;

use crate::{
    agent::{Position, Update},
    error::{AgentError, Result},
    figures::Figure,
    model::Model,
    optimiser::Outcome,
    returns::Ceilings,
    state::{Named, Saved},
};

/// The name under which an algorithm with one optimiser saves it.
const OPTIMISER: &str = "optimizer";

/// One rank's part of the job's batch.
#[derive(Clone, Copy)]
pub struct Share<'a> {
    pub unrolls: &'a Unrolls,
    /// Where it starts among the whole batch's unrolls.
    pub first_unroll: usize,
    pub position: Position,
}

/// An algorithm owns its optimisers, as many as it likes, and whatever else it keeps between updates.
pub trait Algorithm: Send {
    /// Trains on one batch. Every rank must make the same calls on `ranks`, even with an empty share, and may
    /// base a decision only on what those calls return.
    fn update(&mut self, model: &mut Model, share: Share<'_>, ranks: &mut dyn Collective) -> Result<Update>;

    /// A copy of all that it keeps between updates.
    fn save(&self) -> Result<Named>;

    fn restore(&mut self, saved: &mut Saved<'_>) -> Result<()>;

    /// Takes a step along a gradient that an actor computed.
    fn apply(&mut self, _model: &mut Model, _gradient: &Gradient, _position: Position) -> Result<Update> {
        Err(AgentError::Input("an actor sent a gradient, which only a3c takes".into()))
    }
}

pub fn new(settings: &Settings, model: &Model) -> Result<Box<dyn Algorithm>> {
    Ok(match &settings.algorithm {
        settings::Algorithm::Impala(own) => {
            let ceilings = Ceilings { rho: own.rho_clip, c: own.c_clip };
            Box::new(OneStep::new(settings, own.lambda, Some(ceilings), model)?)
        }
        settings::Algorithm::Ppo(own) => Box::new(ppo::Ppo::new(settings, own, model)?),
        settings::Algorithm::A2c(own) => Box::new(OneStep::new(settings, own.lambda, None, model)?),
        settings::Algorithm::A3c(own) => Box::new(a3c::Server(OneStep::new(settings, own.lambda, None, model)?)),
    })
}

/// The metrics that every algorithm has.
fn report(settings: &Settings, position: Position, outcome: Outcome, explained_variance: f64) -> Update {
    let Outcome { figures, norm, skipped } = outcome;
    let mut metrics = vec![
        ("charts/learning_rate", position.value_of(&settings.training.learning_rate)),
        ("charts/entropy_cost", position.value_of(&settings.loss.entropy_cost)),
        ("losses/policy_loss", figures.mean(Figure::PolicyLoss)),
        ("losses/value_loss", figures.mean(Figure::ValueLoss)),
        ("losses/entropy", figures.mean(Figure::Entropy)),
        ("losses/approx_kl", figures.mean(Figure::ApproxKl)),
        ("losses/explained_variance", explained_variance),
    ];
    metrics.extend(norm.map(|norm| ("losses/grad_norm", norm)));
    Update { skipped, metrics }
}
