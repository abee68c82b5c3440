//! Running means and variances of observations and returns.

use crate::{
    error::Result,
    state_dict::{NamedTensors, StateLoader, numbers},
};

/// The names of the normalizer's arrays in a state dict.
const MOMENTS: &str = "normalizer.moments";
const SCALES: &str = "normalizer.scales";

/// Normalized observations are clipped to plus or minus this.
pub const OBSERVATION_CLIP: f32 = 10.;
/// An observation's deviation is at least this share of its mean, since smaller changes are only rounding in f32.
const OBSERVATION_RESOLUTION: f64 = 1e-6;
/// See [`Normalizer::only_shrink`].
const MAX_ROOT_MEAN_SQUARE: f32 = 2.;
/// Runs of the first release add this to an observation's variance instead, which hides observations that are small.
const FIRST_OBSERVATION_EPSILON: f64 = 1e-8;
/// Added to the variance of returns. It is larger, since returns can be all but zero until the first reward.
const RETURN_EPSILON: f64 = 1e-4;

/// The sums that ranks all-reduce to get the mean and variance of a whole batch.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct MomentSums {
    pub count: f64,
    pub values: f64,
    pub squares: f64,
}

impl MomentSums {
    pub const SIZE: usize = 3;

    pub fn add(&mut self, value: f64) {
        self.count += 1.;
        self.values += value;
        self.squares += value * value;
    }

    pub fn mean(self) -> f64 {
        self.values / self.count
    }

    pub fn variance(self) -> f64 {
        (self.squares / self.count - self.mean() * self.mean()).clamp(0., f64::INFINITY)
    }

    pub fn flatten(sums: &[Self]) -> Vec<f64> {
        sums.iter().flat_map(|sums| [sums.count, sums.values, sums.squares]).collect()
    }

    pub fn unflatten(flat: &[f64]) -> impl Iterator<Item = Self> {
        flat.as_chunks().0.iter().map(|&[count, values, squares]| Self { count, values, squares })
    }
}

/// One channel's statistics as a model uses them. They are f32 on learners too, so that training sees what the policy saw.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scale {
    pub mean: f32,
    pub deviation: f32,
}

impl Scale {
    pub const SIZE: usize = 2;
    pub const IDENTITY: Self = Self { mean: 0., deviation: 1. };
    /// Until a channel has statistics, it reads as 0. Its raw values could be of any size.
    pub const UNKNOWN: Self = Self { mean: 0., deviation: f32::INFINITY };

    /// Normalizes and clips one value of an observation.
    pub fn observation(self, value: f32) -> f32 {
        ((value - self.mean) / self.deviation).clamp(-OBSERVATION_CLIP, OBSERVATION_CLIP)
    }

    pub fn normalize(self, value: f64) -> f64 {
        (value - f64::from(self.mean)) / f64::from(self.deviation)
    }

    pub fn flatten(scales: &[Self]) -> Vec<f32> {
        scales.iter().flat_map(|scale| [scale.mean, scale.deviation]).collect()
    }

    pub fn unflatten(flat: &[f32]) -> impl Iterator<Item = Self> {
        flat.as_chunks().0.iter().map(|&[mean, deviation]| Self { mean, deviation })
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct Moments {
    count: f64,
    mean: f64,
    variance: f64,
}

impl Moments {
    /// Adds a batch, by Chan, Golub and LeVeque's pairwise update.
    fn merge(self, batch: MomentSums) -> Self {
        let count = self.count + batch.count;
        let (old, new, shift) = (self.count / count, batch.count / count, batch.mean() - self.mean);
        let variance = old * self.variance + new * batch.variance() + old * new * shift * shift;
        Self { count, mean: self.mean + new * shift, variance }
    }
}

/// The moments of everything trained on so far: the channels of observations, and then returns.
#[derive(Debug)]
pub struct Normalizer {
    channels: Vec<Moments>,
    /// One for each channel. A policy loads only these.
    pub scales: Vec<Scale>,
    /// The number of channels that belong to observations.
    observations: usize,
    has_first_defaults: bool,
    only_shrinks: bool,
}

impl Normalizer {
    pub fn new(observations: usize, returns: bool, has_first_defaults: bool) -> Self {
        let channels = observations + usize::from(returns);
        let mut scales = vec![if has_first_defaults { Scale::IDENTITY } else { Scale::UNKNOWN }; observations];
        scales.resize(channels, Scale::IDENTITY);
        let channels = vec![Moments::default(); channels];
        Self { channels, scales, observations, has_first_defaults, only_shrinks: false }
    }

    /// Makes it divide large channels down to [`MAX_ROOT_MEAN_SQUARE`], and neither center nor magnify any.
    pub fn only_shrink(&mut self) {
        self.only_shrinks = true;
    }

    /// Returns the units in which a value head predicts.
    pub fn return_scale(&self) -> Scale {
        self.scales.get(self.observations).copied().unwrap_or(Scale::IDENTITY)
    }

    /// Adds the flattened [`MomentSums`] of a whole batch, and returns the new scales. If any scale would not be finite,
    /// it changes nothing and returns `None`.
    pub fn merge(&mut self, sums: &[f64]) -> Option<&[Scale]> {
        let merged: Vec<_> =
            self.channels.iter().zip(MomentSums::unflatten(sums)).map(|(old, new)| old.merge(new)).collect();
        let scale = |(channel, moments): (usize, &Moments)| {
            let epsilon = match channel < self.observations {
                false => RETURN_EPSILON,
                true if self.has_first_defaults => FIRST_OBSERVATION_EPSILON,
                true => (OBSERVATION_RESOLUTION * moments.mean).powi(2),
            };
            let deviation = ((moments.variance + epsilon).sqrt() as f32).clamp(f32::MIN_POSITIVE, f32::INFINITY);
            let mut scale = Scale { mean: moments.mean as f32, deviation };
            if self.only_shrinks {
                let divisor = scale.mean.hypot(deviation) / MAX_ROOT_MEAN_SQUARE;
                scale = Scale { mean: 0., deviation: divisor.clamp(1., f32::INFINITY) };
            }
            (scale.mean.is_finite() && scale.deviation.is_finite()).then_some(scale)
        };
        self.scales = merged.iter().enumerate().map(scale).collect::<Option<_>>()?;
        self.channels = merged;
        Some(&self.scales)
    }

    /// Returns the count, mean and variance of each channel.
    pub fn moments(&self) -> Vec<f64> {
        self.channels.iter().flat_map(|moments| [moments.count, moments.mean, moments.variance]).collect()
    }

    pub fn state_dict(&self) -> NamedTensors {
        let scales: Vec<_> = Scale::flatten(&self.scales).into_iter().map(f64::from).collect();
        numbers(MOMENTS, &self.moments()).into_iter().chain(numbers(SCALES, &scales)).collect()
    }

    pub fn load_state_dict(&mut self, loader: &mut StateLoader<'_>) -> Result<()> {
        let moments = loader.numbers(MOMENTS, self.moments().len())?;
        self.channels =
            moments.as_chunks().0.iter().map(|&[count, mean, variance]| Moments { count, mean, variance }).collect();
        let scales = loader.numbers(SCALES, Scale::SIZE * self.scales.len())?;
        self.scales = Scale::unflatten(&scales.into_iter().map(|value| value as f32).collect::<Vec<_>>()).collect();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sums(values: &[f64]) -> Vec<f64> {
        let mut sums = MomentSums::default();
        values.iter().for_each(|&value| sums.add(value));
        MomentSums::flatten(&[sums])
    }

    #[test]
    fn uneven_batches_merge_to_the_moments_of_all_their_values_and_infinity_is_left_out() {
        let mut normalizer = Normalizer::new(1, false, true);
        normalizer.merge(&sums(&[1002., 1004., 1004.])).unwrap();
        assert_eq!(normalizer.merge(&sums(&[1., f64::INFINITY])), None);
        let scales = normalizer.merge(&sums(&[1004., 1005., 1005., 1007., 1009.]));
        assert_eq!(scales, Some(&[Scale { mean: 1005., deviation: 2. }][..]));
    }

    #[test]
    fn shrinking_leaves_small_observations_as_they_are() {
        let scale = |values: [f64; 2]| {
            let mut normalizer = Normalizer::new(1, false, false);
            normalizer.only_shrink();
            normalizer.merge(&sums(&values)).map(|scales| scales[0])
        };
        assert_eq!(scale([0.99, 1.]), Some(Scale::IDENTITY));
        assert_eq!(scale([-100., 700.]), Some(Scale { mean: 0., deviation: 250. }));
        assert_eq!(scale([1., f64::NAN]), None);
    }

    #[test]
    fn observations_of_any_scale_come_out_alike_and_constant_ones_as_zero() {
        for unit in [1e-20, 1., 1e20] {
            let scale = |values: [f64; 2]| Normalizer::new(1, false, false).merge(&sums(&values)).unwrap()[0];
            assert!((scale([unit, 3. * unit]).observation((4. * unit) as f32) - 2.).abs() < 1e-5, "{unit}");
            assert_eq!(scale([unit; 2]).observation(unit as f32), 0.);
            assert_eq!([0., unit as f32].map(|value| scale([0.; 2]).observation(value)), [0., OBSERVATION_CLIP]);
        }
    }
}
