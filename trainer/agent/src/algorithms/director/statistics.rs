//! Director's running moments and adaptive scales. All ranks compute them from sums over the whole batch.

use rljob_torch::Collective;

use super::goals::CODE;
use crate::error::Result;

/// An adaptive scale moves by this factor once its quantity is off its target by this factor.
const FACTOR: f64 = 1.1;
const MIN_SCALE: f64 = 1e-5;

/// The running means of 1, of a value and of its square. Dividing by the first corrects for their start at 0.
#[derive(Clone, Copy, Debug, Default)]
pub struct Moments([f64; 3]);

impl Moments {
    /// Moves each of `moments` towards those of a batch, of which this rank has the corresponding `values`.
    pub fn update<const N: usize>(
        moments: &mut [Self; N],
        values: [&[f64]; N],
        decay: f64,
        ranks: &mut dyn Collective,
    ) -> Result<()> {
        let mut sums = values.map(|it| [it.len() as f64, it.iter().sum(), it.iter().map(|value| value * value).sum()]);
        ranks.sum(sums.as_flattened_mut())?;
        for (Self(running), sums) in moments.iter_mut().zip(sums) {
            *running = [0, 1, 2].map(|power| decay * running[power] + (1. - decay) * sums[power] / sums[0]);
        }
        Ok(())
    }

    pub fn mean(self) -> f64 {
        self.0[1] / self.0[0]
    }

    pub fn deviation(self, floor: f64) -> f64 {
        (self.0[2] / self.0[0] - self.mean().powi(2)).max(floor * floor).sqrt()
    }
}

/// Returns the next value of a scale that rises while `ratio` is above 1.
pub fn adapt(scale: f64, ratio: f64, max: f64) -> f64 {
    match ratio {
        _ if ratio > FACTOR => (scale * FACTOR).min(max),
        _ if ratio < 1. / FACTOR => (scale / FACTOR).max(MIN_SCALE),
        _ => scale,
    }
}

#[derive(Clone, Debug)]
pub struct Statistics {
    /// Those of the worker's, the task's and exploration's returns.
    pub returns: [Moments; 3],
    /// Those of the worker's and the manager's advantages.
    pub advantages: [Moments; 2],
    /// The weight of the goal autoencoder's divergence.
    pub divergence_scale: f64,
    /// The weight of the entropy of each variable of the manager's code, and then of each value of an action.
    pub entropy_scales: Vec<f64>,
}

impl Statistics {
    pub fn new(action_width: usize) -> Self {
        let entropy_scales = vec![1.; CODE.variables + action_width];
        Self { returns: Default::default(), advantages: Default::default(), divergence_scale: 1., entropy_scales }
    }

    pub fn to_numbers(&self) -> Vec<f64> {
        let moments = self.returns.iter().chain(&self.advantages).flat_map(|moments| moments.0);
        moments.chain([self.divergence_scale]).chain(self.entropy_scales.iter().copied()).collect()
    }

    pub fn from_numbers(numbers: &[f64]) -> Self {
        let moments = |index: usize| Moments(numbers.as_chunks().0[index]);
        Self {
            returns: [0, 1, 2].map(moments),
            advantages: [3, 4].map(moments),
            divergence_scale: numbers[15],
            entropy_scales: numbers[16..].into(),
        }
    }
}
