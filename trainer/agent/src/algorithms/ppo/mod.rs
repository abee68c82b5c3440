//! PPO (Schulman et al., 2017), and its asynchronous form.
//!
//! The old policy, which steps are kept close to, is always the one at the start of the update. With policy lag
//! that is not the one that acted: V-trace then makes the targets, and each step's objective is weighted by
//! `min(1, π_old / μ)`. This is the decoupled objective of Hilton et al. (2022) with a truncated weight.

mod loss;
mod minibatches;
mod survey;

use minibatches::{Deal, Minibatch};
use rljob_config::settings::{self, Settings};
use rljob_core::seed::{Key, Purpose};
use rljob_torch::Collective;
use survey::{Anchor, Survey};
use tch::Tensor;

use super::{Algorithm, OPTIMISER, Share, report};
use crate::{
    agent::{Position, Update},
    batch::Batch,
    distribution::{Distribution, Outputs},
    error::{AgentError, Result},
    figures::{Figure, Figures},
    gradient::{Accumulator, Term},
    losses::{Costs, Targets, actor_critic},
    model::Model,
    network::Mode,
    normaliser::Sums,
    optimiser::{Optimiser, Outcome},
    state::{self, Named, Saved},
};

const KL_COST: &str = "ppo.kl_cost";

pub struct Ppo {
    settings: Settings,
    own: settings::Ppo,
    deal: Deal,
    kl_cost: Option<f64>,
    gradient: Accumulator,
    optimiser: Optimiser,
}

impl Ppo {
    pub fn new(settings: &Settings, own: &settings::Ppo, model: &Model) -> Result<Self> {
        let training = &settings.training;
        let (run, runs) = match model.network.state_size() {
            0 => (1, "steps"),
            _ => (training.unroll_length as usize, "unrolls, which a model with memory keeps whole"),
        };
        let deal = Deal { steps: training.batch_size as usize, run, minibatches: own.minibatches as usize };
        if deal.minibatches > deal.steps / run {
            return Err(AgentError::Model(format!(
                "algorithm.ppo.minibatches is {}, but a batch has only {} {runs}; lower it or raise training.batchSize",
                deal.minibatches,
                deal.steps / run
            )));
        }
        let (gradient, optimiser) = (Accumulator::new(model)?, Optimiser::new(training, model)?);
        let kl_cost = own.kl_penalty.as_ref().map(|penalty| penalty.initial_cost);
        Ok(Self { settings: settings.clone(), own: own.clone(), deal, kl_cost, gradient, optimiser })
    }

    /// The loss over some of the share's steps, of which at least one is present.
    fn loss(
        &self,
        model: &Model,
        batch: &Batch<'_>,
        anchor: &Anchor,
        steps: &[usize],
        costs: Costs,
    ) -> Result<Vec<Term>> {
        let (sample, index) = batch.pick(model, steps)?;
        let pick = |tensor: &Tensor| tensor.f_index_select(-1, &index);
        let targets = Targets { values: pick(&anchor.targets.values)?, advantages: pick(&anchor.targets.advantages)? };
        let now = model.evaluate(&sample, Mode::Training)?;

        let log_ratios = now.log_probs.f_sub(&pick(&anchor.log_probs)?)?;
        let surrogate = loss::surrogate(&log_ratios, &targets.advantages, self.own.clip)?;
        let mut terms = actor_critic(surrogate.loss, &now, &targets, costs)?;
        terms.push(Term { figure: Figure::ApproxKl, sum: surrogate.approx_kl, cost: 0. });
        terms.push(Term { figure: Figure::Clipped, sum: surrogate.clipped, cost: 0. });
        if let Some(cost) = self.kl_cost {
            let log_stds = anchor.outputs.log_stds.as_ref().map(Tensor::shallow_clone);
            let old =
                Distribution::new(&model.network.heads, &Outputs { values: pick(&anchor.outputs.values)?, log_stds })?;
            terms.push(Term { figure: Figure::Kl, sum: old.divergence(&now.distribution)?, cost });
        }
        Ok(terms)
    }

    /// One optimiser step for each minibatch. The outcome has their sums and their mean norm, up to any skipped one.
    fn epoch(
        &mut self,
        model: &mut Model,
        (batch, survey): (&Batch<'_>, &mut Survey),
        minibatches: &[Minibatch],
        position: Position,
        ranks: &mut dyn Collective,
    ) -> Result<Outcome> {
        let costs = Costs::at(&self.settings.loss, position);
        let rate = position.value_of(&self.settings.training.learning_rate);
        let (mut figures, mut norms) = (Figures::default(), Sums::default());
        for Minibatch { size, own } in minibatches {
            self.gradient.begin(*size)?;
            let present = |steps: &[usize]| steps.iter().filter(|&&step| batch.is_present(step)).count();
            for steps in own.chunks(batch.micro_batch_size) {
                if let Some(anchor) = survey.anchor.as_ref().filter(|_| present(steps) > 0) {
                    self.gradient.add(model, &self.loss(model, batch, anchor, steps, costs)?)?;
                }
            }
            self.gradient.count(present(own), own.len() - present(own))?;
            self.gradient.reduce(ranks)?;
            let reading = self.optimiser.read(&self.gradient, &survey.gauges(model)?)?;
            // Before the first step, so that bad data costs none at all.
            if let Some(cause) = survey.hear(&reading.gauges, self.deal.steps)? {
                return Ok(Outcome { skipped: Some(cause), ..Outcome::default() });
            }
            let step = self.optimiser.step(&mut model.parameters.flat, &self.gradient, &reading, rate)?;
            if step.skipped.is_some() {
                return Ok(step);
            }
            figures.add(&step.figures);
            step.norm.into_iter().for_each(|norm| norms.add(norm));
        }
        Ok(Outcome { figures, norm: (norms.count > 0.).then(|| norms.mean()), skipped: None })
    }
}

impl Algorithm for Ppo {
    fn update(&mut self, model: &mut Model, share: Share<'_>, ranks: &mut dyn Collective) -> Result<Update> {
        let (training, position) = (self.settings.training.clone(), share.position);
        let batch = Batch::new(model, &training, share.unrolls)?.resident(model)?;
        let mut survey = Survey::new(&self.settings, &self.own, model, &batch, ranks)?;

        let key = Key::new(training.seed, Purpose::Minibatches).child(position.updates);
        let first_step = share.first_unroll * training.unroll_length as usize;
        let mut last = Outcome::default();
        for epoch in 0..self.own.epochs {
            let minibatches = self.deal.epoch(key.child(epoch.into()), first_step..first_step + share.unrolls.steps());
            last = self.epoch(model, (&batch, &mut survey), &minibatches, position, ranks)?;
            if last.skipped.is_some() {
                return Ok(report(&self.settings, position, last, survey.whole.explained_variance()));
            }
        }
        model.renormalise(model.measure(&batch.observations, &survey.own), ranks)?;

        let (figures, whole) = (last.figures, survey.whole);
        let mut update = report(&self.settings, position, last, whole.explained_variance());
        update.metrics.push(("losses/clipfrac", figures.mean(Figure::Clipped)));
        update.metrics.push(("losses/lag_kl", whole.mean(Figure::ApproxKl)));
        if let Some((cost, penalty)) = self.kl_cost.as_mut().zip(self.own.kl_penalty.as_ref()) {
            update.metrics.extend([("losses/kl", figures.mean(Figure::Kl)), ("charts/kl_cost", *cost)]);
            *cost = loss::adapt(*cost, figures.mean(Figure::Kl), penalty.target);
        }
        Ok(update)
    }

    fn save(&self) -> Result<Named> {
        let kl_cost = state::numbers(KL_COST, self.kl_cost.as_slice());
        Ok(self.optimiser.save(OPTIMISER)?.into_iter().chain(kl_cost).collect())
    }

    /// A job may resume with the penalty turned on or off.
    fn restore(&mut self, saved: &mut Saved<'_>) -> Result<()> {
        if let Some(cost) = self.kl_cost.as_mut().filter(|_| saved.has(KL_COST)) {
            *cost = saved.numbers(KL_COST, 1)?[0];
        }
        self.optimiser.restore(OPTIMISER, saved)
    }
}
