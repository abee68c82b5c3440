//! Returns and advantages, in one loop from the last step to the first.

/// Replaces `a` by the solution of `x[t] = a[t] + b[t] x[t + 1]`.
pub fn reverse_scan(a: &mut [f64], b: &[f64]) {
    let mut next = 0.;
    for (a, b) in a.iter_mut().zip(b).rev() {
        next = *a + b * next;
        *a = next;
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Step {
    pub reward: f64,
    pub value: f64,
    pub next_value: f64,
    /// Whether the next step follows this one in the same episode and unroll.
    pub continues: bool,
    /// The importance ratio `π / μ`.
    pub ratio: f64,
}

/// V-trace or GAE. Give it the steps from the last to the first.
#[derive(Clone, Copy, Debug)]
pub struct AdvantageScan {
    discount: f64,
    lambda: f64,
    clips: Option<[f64; 2]>,
    next_error: f64,
}

impl AdvantageScan {
    /// `clips` are V-trace's `ρ̄` and `c̄`. Without them, this is GAE.
    pub fn new(discount: f64, lambda: f64, clips: Option<[f64; 2]>) -> Self {
        Self { discount, lambda, clips, next_error: 0. }
    }

    /// Returns the target minus the value, the advantage, and its importance weight.
    pub fn step(&mut self, Step { reward, value, next_value, continues, ratio }: Step) -> [f64; 3] {
        let [rho, c] = self.clips.map_or([1., 1.], |clips| clips.map(|clip| ratio.min(clip)));
        let delta = reward + self.discount * next_value - value;
        let future = if continues { self.discount * self.lambda * self.next_error } else { 0. };
        self.next_error = rho * delta + c * future;
        [self.next_error, delta + future, rho]
    }
}
