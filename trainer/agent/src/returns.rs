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
