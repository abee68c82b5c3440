//! PPO (Schulman et al., 2017), and its asynchronous form.
//!
//! The old policy, which steps are kept close to, is always the one at the start of the update. With policy lag
//! that is not the one that acted: V-trace then makes the targets, and each step's objective is weighted by
//! `min(1, π_old / μ)`. This is the decoupled objective of Hilton et al. (2022) with a truncated weight.

mod loss;
mod minibatches;

use minibatches::{Deal, Minibatch};
use rljob_core::seed::{Key, Purpose};
use rljob_crds::settings::{self, Settings};
use rljob_torch::Collective;
use tch::Tensor;

use super::{Algorithm, Share, report};
use crate::{
    agent::Update,
    batch::Batch,
    distribution::{Distribution, Outputs},
    error::{AgentError, Result},
    figures::{Figure, Figures, not_finite},
    gradient::{Accumulator, Term},
    losses::{Costs, Targets, actor_critic},
    model::Model,
    network::Mode,
    normaliser::Sums,
    optimiser::{Optimiser, Outcome},
    returns::{Ceilings, Estimate, Trace, gae, vtrace},
};

pub struct Ppo {
    settings: Settings,
    own: settings::Ppo,
    deal: Deal,
    kl_cost: Option<f64>,
    gradient: Accumulator,
    optimiser: Optimiser,
}

/// A rank's share as the weights saw it before the first step.
#[derive(Default)]
struct Survey {
    estimates: Vec<Estimate>,
    figures: Figures,
    /// For each micro-batch.
    log_probs: Vec<Tensor>,
    outputs: Vec<Outputs>,
}

/// What stays fixed through an update's epochs, for each present step of the share.
struct Anchor {
    targets: Targets,
    log_probs: Tensor,
    outputs: Outputs,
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
        let (gradient, optimiser) = (Accumulator::new(model)?, Optimiser::new(training, &model.parameters.flat)?);
        let kl_cost = own.kl_penalty.as_ref().map(|penalty| penalty.initial_cost);
        Ok(Self { settings: settings.clone(), own: own.clone(), deal, kl_cost, gradient, optimiser })
    }

    fn survey(&self, model: &Model, batch: &Batch<'_>) -> Result<Survey> {
        let _guard = tch::no_grad_guard();
        let trace = Trace { discount: self.settings.loss.discount, lambda: self.own.lambda };
        let mut survey = Survey { figures: Figures::absent(batch.absent()), ..Survey::default() };
        for range in batch.micro_batches() {
            let (old, steps) = batch.replay(model, range, Mode::Evaluation)?;
            let estimates = match self.settings.training.max_policy_lag {
                0 => gae(&steps, trace),
                _ => vtrace(&steps, trace, Ceilings { rho: 1., c: 1. }),
            };
            survey.figures.record(&steps, &estimates);
            survey.estimates.extend(estimates);
            survey.log_probs.push(old.log_probs);
            survey.outputs.push(old.outputs);
        }
        Ok(survey)
    }

    /// `advantages` are those of the whole batch. A share with no present step has no anchor.
    fn anchor(&self, model: &Model, survey: &Survey, advantages: Sums) -> Result<Option<Anchor>> {
        let Some(first) = survey.outputs.first() else { return Ok(None) };
        let targets = if self.own.normalize_advantages {
            let (mean, deviation) = (advantages.mean(), advantages.variance().sqrt() + 1e-8);
            Targets::with_advantages(model, &survey.estimates, |advantage| (advantage - mean) / deviation)?
        } else {
            Targets::new(model, &survey.estimates)?
        };
        let values = Tensor::f_cat(&survey.outputs.iter().map(|outputs| &outputs.values).collect::<Vec<_>>(), 1)?;
        let outputs = Outputs { values, log_stds: first.log_stds.as_ref().map(Tensor::shallow_clone) };
        Ok(Some(Anchor { targets, log_probs: Tensor::f_cat(&survey.log_probs, 0)?, outputs }))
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
        (batch, anchor): (&Batch<'_>, Option<&Anchor>),
        minibatches: &[Minibatch],
        env_steps: u64,
        ranks: &mut dyn Collective,
    ) -> Result<Outcome> {
        let costs = Costs::at(&self.settings.loss, env_steps);
        let rate = self.settings.training.learning_rate.at(env_steps);
        let (mut figures, mut norms) = (Figures::default(), Sums::default());
        for Minibatch { size, own } in minibatches {
            self.gradient.begin(*size)?;
            let mut counted = Figures::default();
            for steps in own.chunks(batch.micro_batch_size()) {
                let present = steps.iter().filter(|&&step| batch.is_present(step)).count();
                counted[Figure::Steps] += present as f64;
                counted[Figure::Absent] += (steps.len() - present) as f64;
                if let Some(anchor) = anchor.filter(|_| present > 0) {
                    self.gradient.add(model, &self.loss(model, batch, anchor, steps, costs)?)?;
                }
            }
            self.gradient.note(model, &counted)?;
            self.gradient.reduce(ranks)?;
            let step = self.optimiser.step(&mut model.parameters.flat, &self.gradient, rate)?;
            if step.skipped.is_some() {
                return Ok(step);
            }
            figures.add(&step.figures);
            step.norm.into_iter().for_each(|norm| norms.add(norm));
        }
        Ok(Outcome { figures, norm: (norms.count > 0.).then(|| norms.mean()), skipped: None })
    }
}

/// The figures and the advantages of the whole batch.
fn pool(survey: &Survey, ranks: &mut dyn Collective) -> Result<(Figures, Sums)> {
    let mut own = Sums::default();
    survey.estimates.iter().for_each(|estimate| own.add(estimate.advantage));
    let mut sums = [0.; Figures::SIZE + 2];
    sums[..Figures::SIZE].copy_from_slice(&survey.figures.0);
    sums[Figures::SIZE..].copy_from_slice(&[own.values, own.squares]);
    ranks.sum(&mut sums)?;
    let [figures @ .., values, squares] = sums;
    let figures = Figures(figures);
    Ok((figures, Sums { count: figures[Figure::Steps], values, squares }))
}

impl Algorithm for Ppo {
    fn update(&mut self, model: &mut Model, share: Share<'_>, ranks: &mut dyn Collective) -> Result<Update> {
        let (training, position) = (self.settings.training.clone(), share.position);
        let batch = Batch::new(model, &training, share.unrolls)?;
        let survey = self.survey(model, &batch)?;
        let (whole, advantages) = pool(&survey, ranks)?;
        // Checked ahead of the epochs, so that bad data costs no step at all.
        whole.check_steps(self.deal.steps)?;
        let squares = advantages.squares + whole[Figure::SquaredTargets];
        if !squares.is_finite() {
            let skipped = Some(not_finite("a return", squares, "rewards and observations"));
            return Ok(Update { skipped, metrics: Vec::new() });
        }
        let anchor = self.anchor(model, &survey, advantages)?;

        let key = Key::new(training.seed, Purpose::Minibatches).child(position.updates);
        let first_step = share.first_unroll * training.unroll_length as usize;
        let mut last = Outcome::default();
        for epoch in 0..self.own.epochs {
            let minibatches = self.deal.epoch(key.child(epoch.into()), first_step..first_step + share.unrolls.steps());
            last = self.epoch(model, (&batch, anchor.as_ref()), &minibatches, position.env_steps, ranks)?;
            if last.skipped.is_some() {
                return Ok(report(&self.settings, position, last, whole.explained_variance()));
            }
        }
        model.renormalise(model.measure(&batch.observations, survey.figures.targets())?, ranks)?;

        let figures = last.figures;
        let mut update = report(&self.settings, position, last, whole.explained_variance());
        update.metrics.push(("losses/clipfrac", figures.mean(Figure::Clipped)));
        update.metrics.push(("losses/lag_kl", whole.mean(Figure::ApproxKl)));
        if let Some((cost, penalty)) = self.kl_cost.as_mut().zip(self.own.kl_penalty.as_ref()) {
            update.metrics.extend([("losses/kl", figures.mean(Figure::Kl)), ("charts/kl_cost", *cost)]);
            *cost = loss::adapt(*cost, figures.mean(Figure::Kl), penalty.target);
        }
        Ok(update)
    }
}
