//! Value targets and advantages, as plain loops on the host.

/// One step of an unroll, under the learner's present weights.
#[derive(Clone, Copy, Debug)]
pub struct Step {
    pub reward: f64,
    pub value: f64,
    /// The value of what followed: 0 after a terminal state, and the final observation's after a time limit.
    pub next_value: f64,
    /// Whether the next step in the list follows this one, in the same episode and unroll.
    pub continues: bool,
    /// The action's probability now, over its probability when it was chosen: `π / μ`.
    pub ratio: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Estimate {
    pub target: f64,
    pub advantage: f64,
    /// The importance weight of this step's policy gradient.
    pub weight: f64,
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
pub fn vtrace(steps: &[Step], trace: Trace, ceilings: Ceilings) -> Vec<Estimate> {
    // Unlike `min`, `clamp` lets a NaN through to the loss, where it is noticed.
    backwards(steps, trace, |step| (step.ratio.clamp(0., ceilings.rho), step.ratio.clamp(0., ceilings.c)))
}

/// Generalised advantage estimation (Schulman et al., 2016): `A = δ + γ λ A'`, with `V + A` as the target.
pub fn gae(steps: &[Step], trace: Trace) -> Vec<Estimate> {
    backwards(steps, trace, |_| (1., 1.))
}

fn backwards(
    steps: &[Step],
    Trace { discount, lambda }: Trace,
    weights: impl Fn(&Step) -> (f64, f64),
) -> Vec<Estimate> {
    let mut estimates = vec![Estimate::default(); steps.len()];
    let mut correction = 0.;
    for (step, estimate) in steps.iter().zip(&mut estimates).rev() {
        let (rho, c) = weights(step);
        let error = step.reward + discount * step.next_value - step.value;
        let later = if step.continues { discount * lambda * correction } else { 0. };
        correction = rho * error + c * later;
        *estimate = Estimate { target: step.value + correction, advantage: error + later, weight: rho };
    }
    estimates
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
            let step = |at: usize| Step {
                reward: case.reward[at],
                value: case.value[at],
                next_value: case.next_value[at],
                continues: case.continues[at],
                ratio: case.ratio[at],
            };
            let steps: Vec<_> = (0..case.reward.len()).map(step).collect();
            let trace = Trace { discount: case.discount, lambda: case.lambda };
            let corrected = vtrace(&steps, trace, Ceilings { rho: case.rho_clip, c: 1. });
            for (at, (corrected, plain)) in corrected.iter().zip(gae(&steps, trace)).enumerate() {
                let pairs = [
                    (corrected.target - case.value[at], case.vtrace_error[at]),
                    (corrected.weight * corrected.advantage, case.vtrace_advantage[at]),
                    (plain.weight * plain.advantage, case.gae[at]),
                    (plain.target - case.value[at], case.gae[at]),
                ];
                assert!(pairs.iter().all(|(ours, theirs)| (ours - theirs).abs() < 1e-12), "step {at}: {pairs:?}");
            }
        }
    }
}
