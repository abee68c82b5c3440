//! Action distributions as tensors, for training. Acting samples on the host, from the same parameters.

use std::f64::consts::TAU;

use rljob_core::actions::Head;
use tch::{Kind, Tensor};

use crate::{error::Result, heads::Heads, host::rows};

/// Every tensor has a column for each step: libtorch vectorises along the last axis, and actions are few.
#[derive(Debug)]
enum Factor {
    Categorical { log_probs: Tensor },
    Bernoulli { log_on: Tensor, log_off: Tensor },
    Gaussian { mean: Tensor, log_std: Tensor },
}

impl Factor {
    /// `[width, n]` to `[width, n]`.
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

    /// `-E[ln other(a)]` for `a` drawn from `self`, summed over steps.
    fn cross_entropy(&self, other: &Self) -> Result<Tensor> {
        let expect = |log_p: &Tensor, log_q: &Tensor| log_p.f_exp()?.f_mul(log_q)?.f_sum(None)?.f_neg();
        Ok(match (self, other) {
            (Self::Categorical { log_probs: p }, Self::Categorical { log_probs: q }) => expect(p, q)?,
            (Self::Bernoulli { log_on, log_off }, Self::Bernoulli { log_on: other_on, log_off: other_off }) => {
                expect(log_on, other_on)?.f_add(&expect(log_off, other_off)?)?
            }
            (Self::Gaussian { mean, log_std }, Self::Gaussian { mean: other_mean, log_std: other_log_std }) => {
                let shift = mean.f_sub(other_mean)?.f_div(&other_log_std.f_exp()?)?.f_square()?;
                let spread = log_std.f_sub(other_log_std)?.f_mul_scalar(2.)?.f_exp()?.f_add_scalar(TAU.ln())?;
                shift.f_add(&spread)?.f_mul_scalar(0.5)?.f_add(other_log_std)?.f_sum(None)?
            }
            _ => unreachable!("both distributions come from one model"),
        })
    }
}

/// What a distribution is made from.
#[derive(Debug)]
pub struct Outputs {
    /// `[outputs, n]`: logits, already masked, and means.
    pub values: Tensor,
    /// `[log_stds, 1]`, already bounded.
    pub log_stds: Option<Tensor>,
}

/// A policy's distribution at each of `n` steps: the product of its factors.
#[derive(Debug)]
pub struct Distribution<'a> {
    heads: &'a Heads,
    factors: Vec<Factor>,
}

impl<'a> Distribution<'a> {
    pub fn new(heads: &'a Heads, outputs: &Outputs) -> Result<Self> {
        let mut factors = Vec::new();
        for part in &heads.parts {
            let own = rows(&outputs.values, part.outputs.clone())?;
            factors.push(match (part.head, &outputs.log_stds) {
                (Head::Categorical(_), _) => Factor::Categorical { log_probs: own.f_log_softmax(0, None)? },
                (Head::Bernoulli(_), _) => {
                    Factor::Bernoulli { log_on: own.f_log_sigmoid()?, log_off: own.f_neg()?.f_log_sigmoid()? }
                }
                (Head::Gaussian(_), Some(all)) => {
                    Factor::Gaussian { mean: own, log_std: rows(all, part.log_stds.clone())? }
                }
                (Head::Gaussian(_), None) => unreachable!("a model with a Gaussian head has log standard deviations"),
            });
        }
        Ok(Self { heads, factors })
    }

    /// `[n, width]` to `[n]`.
    pub fn log_probs(&self, actions: &Tensor) -> Result<Tensor> {
        let columns = actions.f_tr()?;
        total(self.factors.iter().zip(&self.heads.parts).map(|(factor, part)| {
            Ok(factor.log_probs(&rows(&columns, part.actions.clone())?)?.f_sum_dim_intlist(0, false, None)?)
        }))
    }

    /// Summed over steps.
    pub fn entropy(&self) -> Result<Tensor> {
        self.cross_entropy(self)
    }

    /// `KL(self ‖ other)`, summed over steps.
    pub fn divergence(&self, other: &Self) -> Result<Tensor> {
        Ok(self.cross_entropy(other)?.f_sub(&self.entropy()?)?)
    }

    fn cross_entropy(&self, other: &Self) -> Result<Tensor> {
        total(self.factors.iter().zip(&other.factors).map(|(own, other)| own.cross_entropy(other)))
    }
}

fn total(terms: impl Iterator<Item = Result<Tensor>>) -> Result<Tensor> {
    terms.reduce(|sum, term| Ok(sum?.f_add(&term?)?)).expect("an action space is never empty")
}
