//! Value targets and advantages. They are made on the device, so that the host need not wait for it.

use rljob_torch::{host_slice, host_slice_mut};
use tch::Tensor;

use crate::error::Result;

/// Steps of whole unrolls under the learner's present weights. Each tensor is `[n]`, in f64.
#[derive(Debug)]
pub struct Steps {
    pub rewards: Tensor,
    pub values: Tensor,
    /// The value of what followed: 0 after a terminal state, and the final observation's after a time limit.
    pub next_values: Tensor,
    /// 1 if the next step in the list follows this one, in the same episode and unroll, and otherwise 0.
    pub continues: Tensor,
    /// Of the action's probability now, over its probability when it was chosen: `ln (π / μ)`.
    pub log_ratios: Tensor,
    pub scan: Scan,
}

/// Each tensor is `[n]`, in f64.
#[derive(Debug)]
pub struct Estimates {
    pub targets: Tensor,
    /// The targets less the values.
    pub errors: Tensor,
    pub advantages: Tensor,
    /// The importance weight of each step's policy gradient. `None` is 1.
    pub weights: Option<Tensor>,
}

#[derive(Clone, Copy, Debug)]
pub struct Trace {
    pub discount: f64,
    pub lambda: f64,
}

/// The ceilings on importance weights: `ρ̄` and `c̄`.
#[derive(Clone, Copy, Debug)]
pub struct Ceilings {
    pub rho: f64,
    pub c: f64,
}

/// V-trace (Espeholt et al., 2018), with `ρ = min(ρ̄, π/μ)`, `c = min(c̄, π/μ)` and `δ = r + γ V' - V`:
///
/// ```text
/// v - V = ρ δ + γ λ c (v' - V')        A = δ + γ λ (v' - V')
/// ```
pub fn vtrace(steps: &Steps, trace: Trace, ceilings: Ceilings) -> Result<Estimates> {
    let (deltas, links) = differences(steps, trace)?;
    let ratios = steps.log_ratios.f_exp()?;
    let (rho, c) = (ratios.f_clamp_max(ceilings.rho)?, ratios.f_clamp_max(ceilings.c)?);
    let errors = steps.scan.backwards(rho.f_mul(&deltas)?, c.f_mul(&links)?)?;
    let advantages = deltas.f_addcmul(&links, &errors.f_roll([-1], [0])?)?;
    Ok(Estimates { targets: steps.values.f_add(&errors)?, errors, advantages, weights: Some(rho) })
}

/// Generalised advantage estimation (Schulman et al., 2016): `A = δ + γ λ A'`, with `V + A` as the target.
pub fn gae(steps: &Steps, trace: Trace) -> Result<Estimates> {
    let (deltas, links) = differences(steps, trace)?;
    let errors = steps.scan.backwards(deltas, links)?;
    Ok(Estimates { targets: steps.values.f_add(&errors)?, advantages: errors.shallow_clone(), errors, weights: None })
}

/// `δ`, and `γ λ` where the next step follows.
fn differences(steps: &Steps, Trace { discount, lambda }: Trace) -> Result<(Tensor, Tensor)> {
    let deltas = steps.next_values.f_mul_scalar(discount)?.f_add_(&steps.rewards)?.f_sub_(&steps.values)?;
    Ok((deltas, steps.continues.f_mul_scalar(discount * lambda)?))
}

/// One of [`Steps`], on the host.
#[derive(Clone, Copy, Debug)]
pub struct Step {
    pub reward: f64,
    pub value: f64,
    pub next_value: f64,
    pub continues: bool,
    /// `π / μ`.
    pub ratio: f64,
}

/// [`vtrace`] or, with no ceilings, [`gae`], as one loop from the last step to the first.
pub struct Backwards {
    trace: Trace,
    ceilings: Option<Ceilings>,
    later_error: f64,
}

impl Backwards {
    pub fn new(trace: Trace, ceilings: Option<Ceilings>) -> Self {
        Self { trace, ceilings, later_error: 0. }
    }

    /// Gives the target less the value, and the advantage times its importance weight.
    pub fn estimate(&mut self, Step { reward, value, next_value, continues, ratio }: Step) -> (f64, f64) {
        let Trace { discount, lambda } = self.trace;
        let (rho, c) = self.ceilings.map_or((1., 1.), |most| (ratio.min(most.rho), ratio.min(most.c)));
        let (delta, later) =
            (reward + discount * next_value - value, if continues { discount * lambda * self.later_error } else { 0. });
        self.later_error = rho * delta + c * later;
        (self.later_error, rho * (delta + later))
    }
}

/// How to solve `x = a + b x'` from the last step to the first.
#[derive(Clone, Copy, Debug)]
pub enum Scan {
    Loop,
    /// In `log₂ reach` passes over all steps at once, where `b` is 0 at least once in any `reach` steps.
    Doubling {
        reach: usize,
    },
}

impl Scan {
    /// The last `b` is 0, so what a roll brings round from the front counts for nothing.
    fn backwards(self, mut a: Tensor, mut b: Tensor) -> Result<Tensor> {
        match self {
            Self::Loop => {
                let mut next = 0.;
                for (a, b) in host_slice_mut::<f64>(&mut a).iter_mut().zip(host_slice::<f64>(&b)).rev() {
                    next = *a + b * next;
                    *a = next;
                }
            }
            Self::Doubling { reach } => {
                for span in (0..reach.next_power_of_two().ilog2()).map(|pass| 1 << pass) {
                    (a, b) = (a.f_addcmul(&b, &a.f_roll([-span], [0])?)?, b.f_mul(&b.f_roll([-span], [0])?)?);
                }
            }
        }
        Ok(a)
    }
}

#[cfg(test)]
mod tests {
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
        let cases: [Case; 4] = serde_json::from_str(include_str!("../fixtures/returns.json")).unwrap();
        for case in cases {
            let reach = case.continues.split(|continues| !continues).map(|run| run.len() + 1).max().unwrap();
            let (trace, ceilings) =
                (Trace { discount: case.discount, lambda: case.lambda }, Ceilings { rho: case.rho_clip, c: 1. });
            let [mut corrected, mut plain] = [Some(ceilings), None].map(|ceilings| Backwards::new(trace, ceilings));
            for at in (0..case.reward.len()).rev() {
                let [reward, value, next_value, ratio] =
                    [&case.reward, &case.value, &case.next_value, &case.ratio].map(|it| it[at]);
                let step = Step { reward, value, next_value, continues: case.continues[at], ratio };
                let (ours, gae) = (corrected.estimate(step), plain.estimate(step));
                let pairs =
                    [(ours.0, case.vtrace_error[at]), (ours.1, case.vtrace_advantage[at]), (gae.1, case.gae[at])];
                assert!(pairs.iter().all(|(ours, theirs)| (ours - theirs).abs() < 1e-12), "{pairs:?}");
            }
            for scan in [Scan::Loop, Scan::Doubling { reach }] {
                let steps = Steps {
                    rewards: Tensor::from_slice(&case.reward),
                    values: Tensor::from_slice(&case.value),
                    next_values: Tensor::from_slice(&case.next_value),
                    continues: Tensor::from_slice(&case.continues).to_kind(tch::Kind::Double),
                    log_ratios: Tensor::from_slice(&case.ratio).log(),
                    scan,
                };
                let corrected = vtrace(&steps, trace, ceilings).unwrap();
                let plain = gae(&steps, trace).unwrap();
                let pairs = [
                    (corrected.targets - &steps.values, &case.vtrace_error),
                    (corrected.weights.unwrap() * corrected.advantages, &case.vtrace_advantage),
                    (plain.advantages, &case.gae),
                    (plain.targets - &steps.values, &case.gae),
                ];
                for (ours, theirs) in pairs {
                    assert!(
                        ours.allclose(&Tensor::from_slice(theirs), 0., 1e-12, false),
                        "{scan:?}: {ours} {theirs:?}"
                    );
                }
            }
        }
    }
}
