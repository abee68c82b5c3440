//! The actor's distribution over every kind of action, and the form in which the world model reads an action.

use std::f64::consts::TAU;

use rljob_core::{
    actions::{Head, HeadSlots, MASKED_LOGIT},
    seed::Rng,
    space::Spaces,
};
use tch::Tensor;

use super::outputs::{choose, one_hot};
use crate::{
    error::{AgentError, Result},
    nn::Heads,
};

/// A Gaussian's standard deviation lies between this and 1.
const MIN_DEVIATION: f64 = 0.1;

/// One independent part of a distribution over `n` actions.
enum Part {
    /// `[n, classes]`: log-probabilities.
    Categorical(Tensor),
    /// `[n, values]`: logits.
    Bernoulli(Tensor),
    Gaussian {
        mean: Tensor,
        deviation: Tensor,
    },
}

impl Part {
    /// Returns the entropy of each of its action values, `[n, values]`.
    fn entropies(&self) -> Result<Tensor> {
        let weighted = |log_probs: &Tensor| log_probs.f_exp()?.f_mul(log_probs)?.f_neg();
        Ok(match self {
            Self::Categorical(log_probs) => weighted(log_probs)?.f_sum_dim_intlist(1, true, None)?,
            Self::Bernoulli(logits) => {
                weighted(&logits.f_log_sigmoid()?)?.f_add(&weighted(&logits.f_neg()?.f_log_sigmoid()?)?)?
            }
            Self::Gaussian { deviation, .. } => deviation.f_log()?.f_add_scalar(0.5 * TAU.ln() + 0.5)?,
        })
    }
}

/// The actor's outputs are the logits and means of [`Heads`], followed by one value for each standard deviation.
#[derive(Debug)]
pub struct ActionHeads(pub Heads);

fn columns(tensor: &Tensor, range: &std::ops::Range<usize>) -> Result<Tensor> {
    Ok(tensor.f_narrow(1, range.start as i64, range.len() as i64)?)
}

impl ActionHeads {
    /// Fails if a Box has no bounds. `algorithm` is the agent's name, for that message.
    pub fn new(spaces: &Spaces, algorithm: &str) -> Result<Self> {
        let heads = Heads::new(&spaces.action);
        let mut real = heads.slots.iter().filter(|it| !it.log_stds.is_empty()).flat_map(|it| it.actions.clone());
        if real.all(|index| heads.layout.bounds()[index].is_bounded) {
            return Ok(Self(heads));
        }
        Err(AgentError::Model(format!(
            "algorithm.{algorithm} keeps Box actions within their bounds, and the action space has none, or a range \
             above a million; give its Box a true low and high, or choose ppo"
        )))
    }

    pub fn width(&self) -> usize {
        self.0.layout.width()
    }

    pub fn outputs(&self) -> usize {
        self.0.outputs() + self.0.log_stds()
    }

    /// Returns the number of [`features`](Self::features).
    pub fn feature_count(&self) -> usize {
        self.0.outputs()
    }

    /// Maps actions, `[n, width]`, to what the world model reads: a choice is one-hot, and a real value is clipped.
    pub fn features(&self, actions: &Tensor) -> Result<Tensor> {
        let part = |slots: &HeadSlots| {
            let values = columns(actions, &slots.actions)?;
            if let Head::Categorical(classes) = slots.head {
                one_hot(&values, classes)
            } else {
                Ok(values.f_clamp(-1., 1.)?)
            }
        };
        Ok(Tensor::f_cat(&self.0.slots.iter().map(part).collect::<Result<Vec<_>>>()?, 1)?)
    }

    /// Appends the random numbers of one action: normal ones for real values, and uniform ones otherwise.
    pub fn draw_noise(&self, rng: &mut Rng, noise: &mut Vec<f64>) {
        for slots in &self.0.slots {
            noise.extend(
                slots.actions.clone().map(|_| if slots.log_stds.is_empty() { rng.uniform() } else { rng.normal() }),
            );
        }
    }

    /// [`draw_noise`](Self::draw_noise) for a trace. `rows` is any matrix with one row for each action.
    pub fn traced_noise(&self, rows: &Tensor) -> Result<Tensor> {
        let column = rows.f_narrow(1, 0, 1)?;
        let values = self.0.slots.iter().flat_map(|slots| slots.actions.clone().map(|_| slots.log_stds.is_empty()));
        let draws = values.map(|is_uniform| if is_uniform { column.f_rand_like() } else { column.f_randn_like() });
        Ok(Tensor::f_cat(&draws.collect::<Result<Vec<_>, _>>()?, 1)?)
    }

    /// `forbidden` marks the logits that an action mask rules out.
    fn parts(&self, outputs: &Tensor, forbidden: Option<&Tensor>) -> Result<Vec<Part>> {
        let mut values = columns(outputs, &(0..self.0.outputs()))?;
        if let Some(forbidden) = forbidden {
            values = values.f_masked_fill(forbidden, f64::from(MASKED_LOGIT))?;
        }
        let part = |slots: &HeadSlots| {
            let own = columns(&values, &slots.outputs)?;
            Ok(match slots.head {
                Head::Categorical(_) => Part::Categorical(own.f_log_softmax(1, None)?),
                Head::Bernoulli(_) => Part::Bernoulli(own),
                Head::Gaussian(size) => {
                    let raw = outputs.f_narrow(1, (self.0.outputs() + slots.log_stds.start) as i64, size as i64)?;
                    let deviation = raw.f_add_scalar(2.)?.f_sigmoid()?.f_mul_scalar(1. - MIN_DEVIATION)?;
                    Part::Gaussian { mean: own.f_tanh()?, deviation: deviation.f_add_scalar(MIN_DEVIATION)? }
                }
            })
        };
        self.0.slots.iter().map(part).collect()
    }

    /// Returns the actions that `noise` selects, `[n, width]`. Without noise it returns the likeliest.
    pub fn choose(&self, outputs: &Tensor, forbidden: Option<&Tensor>, noise: Option<&Tensor>) -> Result<Tensor> {
        let mut actions = Vec::new();
        for (part, slots) in self.parts(outputs, forbidden)?.into_iter().zip(&self.0.slots) {
            let noise = noise.map(|noise| columns(noise, &slots.actions)).transpose()?;
            actions.push(match (part, noise) {
                (Part::Categorical(log_probs), noise) => choose(&log_probs.f_exp()?, noise.as_ref())?,
                (Part::Bernoulli(logits), Some(noise)) => {
                    logits.f_sigmoid()?.f_gt_tensor(&noise)?.f_type_as(&logits)?
                }
                (Part::Bernoulli(logits), None) => logits.f_gt(0.)?.f_type_as(&logits)?,
                (Part::Gaussian { mean, deviation }, Some(noise)) => mean.f_add(&deviation.f_mul(&noise)?)?,
                (Part::Gaussian { mean, .. }, None) => mean,
            });
        }
        Ok(Tensor::f_cat(&actions, 1)?)
    }

    /// Returns the log-probability of each action and the entropy of its distribution, both `[n]`.
    pub fn score(&self, outputs: &Tensor, forbidden: Option<&Tensor>, actions: &Tensor) -> Result<[Tensor; 2]> {
        let (mut log_probs, mut entropies) = (Vec::new(), Vec::new());
        for (part, slots) in self.parts(outputs, forbidden)?.into_iter().zip(&self.0.slots) {
            let chosen = columns(actions, &slots.actions)?;
            log_probs.push(match &part {
                Part::Categorical(all) => all.f_mul(&one_hot(&chosen, slots.outputs.len())?)?,
                Part::Bernoulli(logits) => {
                    logits.f_where_self(&chosen.f_gt(0.5)?, &logits.f_neg()?)?.f_log_sigmoid()?
                }
                Part::Gaussian { mean, deviation } => {
                    let squares = chosen.f_sub(mean)?.f_div(deviation)?.f_square()?;
                    squares.f_add_scalar(TAU.ln())?.f_mul_scalar(-0.5)?.f_sub(&deviation.f_log()?)?
                }
            });
            entropies.push(part.entropies()?);
        }
        let total = |parts: &[Tensor]| Tensor::f_cat(parts, 1)?.f_sum_dim_intlist(1, false, None);
        Ok([total(&log_probs)?, total(&entropies)?])
    }

    /// Returns the entropy of each value of an action, `[n, width]`, as a fraction of the way from its least to its
    /// greatest. A value for which the mask leaves no choice gets `without_choice`.
    pub fn relative_entropies(
        &self,
        outputs: &Tensor,
        forbidden: Option<&Tensor>,
        without_choice: f64,
    ) -> Result<Tensor> {
        let mut allowed = columns(outputs, &(0..self.0.outputs()))?.f_ones_like()?;
        if let Some(forbidden) = forbidden {
            allowed = allowed.f_masked_fill(forbidden, 0.)?;
        }
        let relative = |(part, slots): (Part, &HeadSlots)| {
            let allowed = columns(&allowed, &slots.outputs)?;
            let choices = match &part {
                Part::Categorical(_) => allowed.f_sum_dim_intlist(1, true, None)?,
                Part::Bernoulli(_) => allowed.f_add_scalar(1.)?,
                Part::Gaussian { deviation, .. } => {
                    return Ok(deviation.f_log()?.f_div_scalar(-MIN_DEVIATION.ln())?.f_add_scalar(1.)?);
                }
            };
            let relative = part.entropies()?.f_div(&choices.f_clamp_min(2.)?.f_log()?)?;
            Ok(relative.f_masked_fill(&choices.f_lt(2.)?, without_choice)?)
        };
        let parts = self.parts(outputs, forbidden)?.into_iter().zip(&self.0.slots).map(relative);
        Ok(Tensor::f_cat(&parts.collect::<Result<Vec<_>>>()?, 1)?)
    }
}
