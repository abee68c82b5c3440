//! Value targets and advantages. They are computed on the device, so that the host need not wait for it.

use rljob_kernels::returns::AdvantageScan;
use tch::Tensor;

use crate::{
    backend::{Backend, Kernel},
    error::Result,
    kernels::vectors,
    tensors,
};

/// The steps of whole unrolls, under the learner's current weights. Each tensor is `[n]`, in f64.
#[derive(Debug)]
pub struct Trajectory {
    pub rewards: Tensor,
    pub values: Tensor,
    /// The value of the next observation: 0 after a terminal state, and that of the final observation after a time limit.
    pub next_values: Tensor,
    /// 1 if the next step in the list follows this one in the same episode and unroll, and otherwise 0.
    pub continues: Tensor,
    /// `ln (π / μ)`: the log-ratio of the action's probability now to its probability when it was chosen.
    pub log_ratios: Tensor,
    pub unroll_length: usize,
    pub backend: Backend,
}

/// Each tensor is `[n]`, in f64.
#[derive(Debug)]
pub struct Estimates {
    pub targets: Tensor,
    /// The targets minus the values.
    pub errors: Tensor,
    pub advantages: Tensor,
    /// The importance weight of each step's policy gradient. `None` stands for 1.
    pub weights: Option<Tensor>,
}

tensors!(Estimates { targets, errors, advantages, weights });

/// A way to estimate value targets and advantages. In both, `δ = r + γ V' - V`.
#[derive(Clone, Copy, Debug)]
pub enum Estimator {
    /// Generalized advantage estimation (Schulman et al., 2016): `A = δ + γ λ A'`, with `V + A` as the target.
    Gae { discount: f64, lambda: f64 },
    /// V-trace (Espeholt et al., 2018), with `ρ = min(ρ̄, π/μ)`, `c = min(c̄, π/μ)` and the target `v`:
    ///
    /// ```text
    /// v - V = ρ δ + γ λ c (v' - V')        A = δ + γ λ (v' - V')
    /// ```
    VTrace { discount: f64, lambda: f64, rho_clip: f64, c_clip: f64 },
}

impl Estimator {
    /// Returns the same estimator as the kernels run it.
    pub fn scan(self) -> AdvantageScan {
        match self {
            Self::Gae { discount, lambda } => AdvantageScan::new(discount, lambda, None),
            Self::VTrace { discount, lambda, rho_clip, c_clip } => {
                AdvantageScan::new(discount, lambda, Some([rho_clip, c_clip]))
            }
        }
    }

    pub fn estimate(self, steps: &Trajectory) -> Result<Estimates> {
        let (Self::Gae { discount, lambda } | Self::VTrace { discount, lambda, .. }) = self;
        let deltas = steps.next_values.f_mul_scalar(discount)?.f_add_(&steps.rewards)?.f_sub_(&steps.values)?;
        let decays = steps.continues.f_mul_scalar(discount * lambda)?;
        let (errors, advantages, weights) = match self {
            Self::Gae { .. } => {
                let advantages = reverse_scan(steps, deltas, decays)?;
                (advantages.shallow_clone(), advantages, None)
            }
            Self::VTrace { rho_clip, c_clip, .. } => {
                let ratios = steps.log_ratios.f_exp()?;
                let (rho, c) = (ratios.f_clamp_max(rho_clip)?, ratios.f_clamp_max(c_clip)?);
                let errors = reverse_scan(steps, rho.f_mul(&deltas)?, c.f_mul(&decays)?)?;
                let advantages = deltas.f_addcmul(&decays, &errors.f_roll([-1], [0])?)?;
                (errors, advantages, Some(rho))
            }
        };
        Ok(Estimates { targets: steps.values.f_add(&errors)?, errors, advantages, weights })
    }
}

/// Solves `x[t] = a[t] + b[t] x[t + 1]` in `log₂ unroll_length` passes over all steps at once. `b` is 0 at the end of each
/// unroll, so the values that a roll brings round from the front have no effect.
fn reverse_scan(steps: &Trajectory, mut a: Tensor, mut b: Tensor) -> Result<Tensor> {
    if steps.backend.uses(Kernel::ReverseScan) {
        return vectors::reverse_scan(&a, &b);
    }
    for span in (0..steps.unroll_length.next_power_of_two().ilog2()).map(|pass| 1 << pass) {
        a = a.f_addcmul(&b, &a.f_roll([-span], [0])?)?;
        b = b.f_mul(&b.f_roll([-span], [0])?)?;
    }
    Ok(a)
}

#[cfg(test)]
mod tests {
    use rljob_kernels::returns::Step;
    use serde::Deserialize;

    use super::*;

    /// Made by `fixtures/make_returns.py`.
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Case {
        discount: f64,
        lambda: f64,
        rho_clip: f64,
        reward: Vec<f64>,
        value: Vec<f64>,
        next_value: Vec<f64>,
        continues: Vec<bool>,
        ratio: Vec<f64>,
        vtrace_error: Vec<f64>,
        vtrace_advantage: Vec<f64>,
        gae: Vec<f64>,
    }

    #[test]
    fn vtrace_and_gae_match_rlax() {
        let cases: [Case; 4] = serde_json::from_str(include_str!("../../../fixtures/returns.json")).unwrap();
        for case in cases {
            let unroll_length = case.continues.split(|continues| !continues).map(|run| run.len() + 1).max().unwrap();
            let Case { discount, lambda, rho_clip, .. } = case;
            let [mut corrected, mut plain] =
                [Some([rho_clip, 1.]), None].map(|clips| AdvantageScan::new(discount, lambda, clips));
            for index in (0..case.reward.len()).rev() {
                let [reward, value, next_value, ratio] =
                    [&case.reward, &case.value, &case.next_value, &case.ratio].map(|column| column[index]);
                let step = Step { reward, value, next_value, continues: case.continues[index], ratio };
                let (vtrace, gae) = (corrected.step(step), plain.step(step));
                let pairs = [
                    (vtrace[0], case.vtrace_error[index]),
                    (vtrace[1] * vtrace[2], case.vtrace_advantage[index]),
                    (gae[1] * gae[2], case.gae[index]),
                ];
                assert!(pairs.iter().all(|(ours, theirs)| (ours - theirs).abs() < 1e-12), "{pairs:?}");
            }
            for backend in [Backend::new, Backend::without_kernels].map(|new| new(tch::Device::Cpu)) {
                let steps = Trajectory {
                    rewards: Tensor::from_slice(&case.reward),
                    values: Tensor::from_slice(&case.value),
                    next_values: Tensor::from_slice(&case.next_value),
                    continues: Tensor::from_slice(&case.continues).to_kind(tch::Kind::Double),
                    log_ratios: Tensor::from_slice(&case.ratio).log(),
                    unroll_length,
                    backend,
                };
                let corrected = Estimator::VTrace { discount, lambda, rho_clip, c_clip: 1. }.estimate(&steps).unwrap();
                let plain = Estimator::Gae { discount, lambda }.estimate(&steps).unwrap();
                let pairs = [
                    (corrected.targets - &steps.values, &case.vtrace_error),
                    (corrected.weights.unwrap() * corrected.advantages, &case.vtrace_advantage),
                    (plain.advantages, &case.gae),
                    (plain.targets - &steps.values, &case.gae),
                ];
                for (ours, theirs) in pairs {
                    assert!(
                        ours.allclose(&Tensor::from_slice(theirs), 0., 1e-12, false),
                        "{backend:?}: {ours} {theirs:?}; if you edited reverse_scan, see Kernel::ReverseScan in Backend::uses"
                    );
                }
            }
        }
    }
}
