//! One actor-critic step for each batch. With GAE this is A2C, the synchronous form of Mnih et al. (2016). With
//! V-trace, which corrects for policy lag, it is IMPALA (Espeholt et al., 2018).

mod loops;
mod scores;

use rljob_config::settings::Settings;
use rljob_torch::Collective;
use tch::Tensor;

use super::{Algorithm, OPTIMISER, Share, report};
use crate::{
    agent::{Position, Update},
    batch::Batch,
    error::Result,
    figures::Moments,
    gradient::Accumulator,
    losses::{Costs, Targets, actor_critic, policy_gradient},
    model::Model,
    network::Mode,
    optimiser::Optimiser,
    returns::{Ceilings, Trace, gae, vtrace},
    state::{Named, Saved},
};

/// The half of an update that needs data. A3C runs it in actors.
pub struct Objective {
    pub settings: Settings,
    trace: Trace,
    /// V-trace's. Without them, advantages come from GAE.
    ceilings: Option<Ceilings>,
    pub gradient: Accumulator,
}

impl Objective {
    pub fn new(settings: &Settings, lambda: f64, ceilings: Option<Ceilings>, model: &Model) -> Result<Self> {
        let trace = Trace { discount: settings.loss.discount, lambda };
        Ok(Self { settings: settings.clone(), trace, ceilings, gradient: Accumulator::new(model)? })
    }

    /// Leaves this share's part of the batch's gradient in `gradient`, and returns its [gauges](Model::gauges).
    pub fn differentiate(&mut self, model: &Model, batch: &Batch<'_>, position: Position) -> Result<Vec<Tensor>> {
        let (costs, mut moments) = (Costs::at(&self.settings.loss, position), Moments::new(model.device)?);
        self.gradient.begin(self.settings.training.batch_size as usize)?;
        for range in batch.micro_batches() {
            if let Some(fused) = &model.fused {
                self.differentiate_in_loops(model, fused, batch, range, costs, &mut moments)?;
                continue;
            }
            let (now, steps) = batch.replay(model, range, Mode::Training)?;
            let estimates = match self.ceilings {
                Some(ceilings) => vtrace(&steps, self.trace, ceilings),
                None => gae(&steps, self.trace),
            }?;
            moments.record(&steps, &estimates)?;
            let targets = Targets::new(model, &estimates)?;
            let loss = actor_critic(policy_gradient(&now.log_probs, &targets.advantages)?, &now, &targets, costs)?;
            self.gradient.add(model, &loss)?;
        }
        self.gradient.count(batch.observations.len(), batch.absent())?;
        self.gradient.note(&moments)?;
        model.gauges(&moments)
    }
}

pub struct OneStep {
    pub objective: Objective,
    optimiser: Optimiser,
}

impl OneStep {
    pub fn new(settings: &Settings, lambda: f64, ceilings: Option<Ceilings>, model: &Model) -> Result<Self> {
        let optimiser = Optimiser::new(&settings.training, model)?;
        Ok(Self { objective: Objective::new(settings, lambda, ceilings, model)?, optimiser })
    }

    /// The other half: from the objective's gradient to new weights. `sums` turns the gauges into the normalisers'.
    pub fn descend(
        &mut self,
        model: &mut Model,
        gauges: &[Tensor],
        sums: impl FnOnce(&Model, &[f64]) -> Vec<f64>,
        position: Position,
        ranks: &mut dyn Collective,
    ) -> Result<Update> {
        let Objective { settings, gradient, .. } = &mut self.objective;
        gradient.reduce(ranks)?;
        let rate = position.value_of(&settings.training.learning_rate);
        let reading = self.optimiser.read(gradient, gauges)?;
        let outcome = self.optimiser.step(&mut model.parameters.flat, gradient, &reading, rate)?;
        if outcome.skipped.is_none() {
            model.renormalise(sums(model, &reading.gauges), ranks)?;
        }
        let explained_variance = outcome.figures.explained_variance();
        Ok(report(settings, position, outcome, explained_variance))
    }
}

impl Algorithm for OneStep {
    fn update(&mut self, model: &mut Model, share: Share<'_>, ranks: &mut dyn Collective) -> Result<Update> {
        let training = self.objective.settings.training.clone();
        let batch = Batch::new(model, &training, share.unrolls)?;
        let gauges = self.objective.differentiate(model, &batch, share.position)?;
        self.descend(model, &gauges, |model, gauges| model.measure(&batch.observations, gauges), share.position, ranks)
    }

    fn save(&self) -> Result<Named> {
        self.optimiser.save(OPTIMISER)
    }

    fn restore(&mut self, saved: &mut Saved<'_>) -> Result<()> {
        self.optimiser.restore(OPTIMISER, saved)
    }
}
