//! A2C, the synchronous form of Mnih et al. (2016): one on-policy actor-critic step for each batch.

use rljob_core::unrolls::Unrolls;
use rljob_crds::settings::{ActorCritic, Settings};
use rljob_torch::Collective;

use super::{Algorithm, Share, report};
use crate::{
    agent::{Position, Update},
    batch::Batch,
    error::Result,
    figures::Figures,
    gradient::Accumulator,
    losses::{Costs, Targets, actor_critic, policy_gradient},
    model::Model,
    network::Mode,
    optimiser::Optimiser,
    returns::{Trace, gae},
};

/// The half of an update that needs data. A3C runs it in actors.
pub struct Objective {
    pub settings: Settings,
    trace: Trace,
    pub gradient: Accumulator,
}

impl Objective {
    pub fn new(settings: &Settings, own: &ActorCritic, model: &Model) -> Result<Self> {
        let trace = Trace { discount: settings.loss.discount, lambda: own.lambda };
        Ok(Self { settings: settings.clone(), trace, gradient: Accumulator::new(model)? })
    }

    /// Leaves these unrolls' part of the batch's gradient in `gradient`, and returns their sums for the normalisers.
    pub fn differentiate(&mut self, model: &Model, unrolls: &Unrolls, env_steps: u64) -> Result<Vec<f64>> {
        let costs = Costs::at(&self.settings.loss, env_steps);
        let batch = Batch::new(model, &self.settings.training, unrolls)?;
        let mut figures = Figures::absent(batch.absent());
        self.gradient.begin(self.settings.training.batch_size as usize)?;
        for range in batch.micro_batches() {
            let (now, steps) = batch.replay(model, range, Mode::Training)?;
            let estimates = gae(&steps, self.trace);
            figures.record(&steps, &estimates);
            let targets = Targets::new(model, &estimates)?;
            let loss = actor_critic(policy_gradient(&now.log_probs, &targets.advantages)?, &now, &targets, costs)?;
            self.gradient.add(model, &loss)?;
        }
        self.gradient.note(model, &figures)?;
        model.measure(&batch.observations, figures.targets())
    }
}

pub struct A2c {
    pub objective: Objective,
    optimiser: Optimiser,
}

impl A2c {
    pub fn new(settings: &Settings, own: &ActorCritic, model: &Model) -> Result<Self> {
        let optimiser = Optimiser::new(&settings.training, &model.parameters.flat)?;
        Ok(Self { objective: Objective::new(settings, own, model)?, optimiser })
    }

    /// The other half: from the objective's gradient and the sums for the normalisers, to new weights.
    pub fn descend(
        &mut self,
        model: &mut Model,
        sums: Vec<f64>,
        position: Position,
        ranks: &mut dyn Collective,
    ) -> Result<Update> {
        let Objective { settings, gradient, .. } = &mut self.objective;
        gradient.reduce(ranks)?;
        let rate = settings.training.learning_rate.at(position.env_steps);
        let outcome = self.optimiser.step(&mut model.parameters.flat, gradient, rate)?;
        if outcome.skipped.is_none() {
            model.renormalise(sums, ranks)?;
        }
        let explained_variance = outcome.figures.explained_variance();
        Ok(report(settings, position, outcome, explained_variance))
    }
}

impl Algorithm for A2c {
    fn update(&mut self, model: &mut Model, share: Share<'_>, ranks: &mut dyn Collective) -> Result<Update> {
        let sums = self.objective.differentiate(model, share.unrolls, share.position.env_steps)?;
        self.descend(model, sums, share.position, ranks)
    }
}
