//! IMPALA (Espeholt et al., 2018): one actor-critic step for each batch, corrected for policy lag by V-trace.

use rljob_crds::settings::{self, Settings};
use rljob_torch::Collective;

use super::{Algorithm, Share, report};
use crate::{
    agent::Update,
    batch::Batch,
    error::Result,
    figures::Moments,
    gradient::Accumulator,
    losses::{Costs, Targets, actor_critic, policy_gradient},
    model::Model,
    network::Mode,
    optimiser::Optimiser,
    returns::{Ceilings, Trace, vtrace},
};

pub struct Impala {
    settings: Settings,
    trace: Trace,
    ceilings: Ceilings,
    gradient: Accumulator,
    optimiser: Optimiser,
}

impl Impala {
    pub fn new(settings: &Settings, own: &settings::Impala, model: &Model) -> Result<Self> {
        Ok(Self {
            settings: settings.clone(),
            trace: Trace { discount: settings.loss.discount, lambda: own.lambda },
            ceilings: Ceilings { rho: own.rho_clip, c: own.c_clip },
            gradient: Accumulator::new(model)?,
            optimiser: Optimiser::new(&settings.training, model)?,
        })
    }
}

impl Algorithm for Impala {
    fn update(&mut self, model: &mut Model, share: Share<'_>, ranks: &mut dyn Collective) -> Result<Update> {
        let (training, env_steps) = (&self.settings.training, share.position.env_steps);
        let costs = Costs::at(&self.settings.loss, env_steps);
        let batch = Batch::new(model, training, share.unrolls)?;

        let mut moments = Moments::new(model.device)?;
        self.gradient.begin(training.batch_size as usize)?;
        for range in batch.micro_batches() {
            let (now, steps) = batch.replay(model, range, Mode::Training)?;
            let estimates = vtrace(&steps, self.trace, self.ceilings)?;
            let targets = Targets::new(model, &estimates)?;
            let policy = policy_gradient(&now.log_probs, &targets.advantages)?;
            self.gradient.add(model, &actor_critic(policy, &now, &targets, costs)?)?;
            moments.record(&steps, &estimates)?;
        }
        self.gradient.count(batch.observations.len(), batch.absent())?;
        self.gradient.note(&moments)?;
        self.gradient.reduce(ranks)?;

        let rate = training.learning_rate.at(env_steps);
        let reading = self.optimiser.read(&self.gradient, &model.gauges(&moments)?)?;
        let outcome = self.optimiser.step(&mut model.parameters.flat, &self.gradient, &reading, rate)?;
        if outcome.skipped.is_none() {
            model.renormalise(model.measure(&batch.observations, &reading.gauges), ranks)?;
        }
        let explained_variance = outcome.figures.explained_variance();
        Ok(report(&self.settings, share.position, outcome, explained_variance))
    }
}
