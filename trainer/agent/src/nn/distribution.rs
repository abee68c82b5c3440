//! Action distributions as tensors, for training and export. Policies sample on the host, with `rljob_core::actions`.

use std::f64::consts::TAU;

use rljob_core::actions::Head;
use tch::{Kind, Tensor};

use super::heads::Heads;
use crate::{error::Result, host::rows, tensors};

/// The distribution of one head. Every tensor has a column for each step, since libtorch vectorizes along the last axis, and actions are few.
#[derive(Debug)]
enum Factor {
    Categorical { log_probs: Tensor },
    Bernoulli { log_on: Tensor, log_off: Tensor },
    Gaussian { mean: Tensor, log_std: Tensor },
}

impl Factor {
    /// Maps `[width, n]` actions to `[width, n]` log-probabilities.
    fn log_probs(&self, actions: &Tensor) -> Result<Tensor> {
        Ok(match self {
            Self::Categorical { log_probs } => log_probs.f_gather(0, &actions.f_to_kind(Kind::Int64)?, false)?,
            Self::Bernoulli { log_on, log_off } => log_on.f_where_self(&actions.f_ne(0.)?, log_off)?,
            Self::Gaussian { mean, log_std } => {
                let noise = actions.f_sub(mean)?.f_div(&log_std.f_exp()?)?;
                noise.f_square()?.f_add_scalar(TAU.ln())?.f_mul_scalar(-0.5)?.f_sub(log_std)?
            }
        })
    }

    /// Returns `-E[ln other(a)]` for `a` drawn from `self`, summed over steps.
    fn cross_entropy(&self, other: &Self) -> Result<Tensor> {
        let expect = |log_p: &Tensor, log_q: &Tensor| log_p.f_exp()?.f_mul(log_q)?.f_sum(None)?.f_neg();
        Ok(match (self, other) {
            (Self::Categorical { log_probs: p }, Self::Categorical { log_probs: q }) => expect(p, q)?,
            (Self::Bernoulli { log_on, log_off }, Self::Bernoulli { log_on: other_on, log_off: other_off }) => {
                expect(log_on, other_on)?.f_add(&expect(log_off, other_off)?)?
            }
            (Self::Gaussian { mean, log_std }, Self::Gaussian { mean: other_mean, log_std: other_log_std }) => {
                let shift = mean.f_sub(other_mean)?.f_div(&other_log_std.f_exp()?)?.f_square()?;
                let variance_ratio = log_std.f_sub(other_log_std)?.f_mul_scalar(2.)?.f_exp()?.f_add_scalar(TAU.ln())?;
                shift.f_add(&variance_ratio)?.f_mul_scalar(0.5)?.f_add(other_log_std)?.f_sum(None)?
            }
            _ => unreachable!("both distributions come from one model"),
        })
    }
}

/// The parameters of a [`Distribution`].
#[derive(Debug)]
pub struct DistributionParameters {
    /// `[outputs, n]`: logits, already masked, and means.
    pub values: Tensor,
    /// `[log_stds, 1]`, already bounded.
    pub log_stds: Option<Tensor>,
}

tensors!(DistributionParameters { values, log_stds });

impl DistributionParameters {
    /// Returns `[n, width]` actions, drawn with libtorch's generator or, if `greedy`, the most likely ones. An exported
    /// policy acts with this, so it uses only operations that ONNX has.
    pub fn select_actions(&self, heads: &Heads, greedy: bool) -> Result<Tensor> {
        let outputs = self.values.f_tr()?;
        let mut actions = Vec::new();
        for slots in &heads.slots {
            let values = outputs.f_narrow(1, slots.outputs.start as i64, slots.outputs.len() as i64)?;
            let action = match (slots.head, greedy) {
                (Head::Categorical(_), true) => values.f_argmax(1, true)?,
                (Head::Categorical(_), false) => {
                    // The largest logit after adding Gumbel noise is a draw from the softmax.
                    let uniform = values.f_rand_like()?.f_clamp(1e-20, 1. - 1e-7)?;
                    values.f_sub(&uniform.f_log()?.f_neg()?.f_log()?)?.f_argmax(1, true)?
                }
                (Head::Bernoulli(_), true) => values.f_gt(0.)?,
                (Head::Bernoulli(_), false) => values.f_sigmoid()?.f_gt_tensor(&values.f_rand_like()?)?,
                (Head::Gaussian(_), true) => values,
                (Head::Gaussian(_), false) => {
                    let log_stds = self.log_stds.as_ref().expect("a Gaussian head has log standard deviations");
                    let deviations = rows(log_stds, slots.log_stds.clone())?.f_exp()?.f_tr()?;
                    values.f_add(&values.f_randn_like()?.f_mul(&deviations)?)?
                }
            };
            actions.push(action.f_to_kind(Kind::Float)?);
        }
        Ok(Tensor::f_cat(&actions, 1)?)
    }
}

/// A policy's distribution at each of `n` steps: the product of its factors.
#[derive(Debug)]
pub struct Distribution<'a> {
    heads: &'a Heads,
    factors: Vec<Factor>,
}

impl<'a> Distribution<'a> {
    pub fn new(heads: &'a Heads, parameters: &DistributionParameters) -> Result<Self> {
        let mut factors = Vec::new();
        for slots in &heads.slots {
            let values = rows(&parameters.values, slots.outputs.clone())?;
            factors.push(match (slots.head, &parameters.log_stds) {
                (Head::Categorical(_), _) => Factor::Categorical { log_probs: values.f_log_softmax(0, None)? },
                (Head::Bernoulli(_), _) => {
                    Factor::Bernoulli { log_on: values.f_log_sigmoid()?, log_off: values.f_neg()?.f_log_sigmoid()? }
                }
                (Head::Gaussian(_), Some(all)) => {
                    Factor::Gaussian { mean: values, log_std: rows(all, slots.log_stds.clone())? }
                }
                (Head::Gaussian(_), None) => unreachable!("a model with a Gaussian head has log standard deviations"),
            });
        }
        Ok(Self { heads, factors })
    }

    /// Maps `[n, width]` actions to `[n]` log-probabilities.
    pub fn log_probs(&self, actions: &Tensor) -> Result<Tensor> {
        let columns = actions.f_tr()?;
        total(self.factors.iter().zip(&self.heads.slots).map(|(factor, slots)| {
            Ok(factor.log_probs(&rows(&columns, slots.actions.clone())?)?.f_sum_dim_intlist(0, false, None)?)
        }))
    }

    /// Returns the entropy, summed over steps.
    pub fn entropy(&self) -> Result<Tensor> {
        self.cross_entropy(self)
    }

    /// Returns `KL(self ‖ other)`, summed over steps.
    pub fn kl_divergence(&self, other: &Self) -> Result<Tensor> {
        Ok(self.cross_entropy(other)?.f_sub(&self.entropy()?)?)
    }

    fn cross_entropy(&self, other: &Self) -> Result<Tensor> {
        total(self.factors.iter().zip(&other.factors).map(|(factor, other)| factor.cross_entropy(other)))
    }
}

fn total(terms: impl Iterator<Item = Result<Tensor>>) -> Result<Tensor> {
    terms.reduce(|sum, term| Ok(sum?.f_add(&term?)?)).expect("an action space is never empty")
}
