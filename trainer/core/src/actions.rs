//! Action distributions on the host: how a network's outputs are laid out, and sampling from them.

use std::{f32::consts::TAU, ops::Range};

use crate::{
    seed::{Key, Rng},
    space::Space,
};

/// The logit of a masked action. It is finite, so that entropies and gradients stay finite.
pub const MASKED_LOGIT: f32 = -1e9;

/// A log standard deviation is `B tanh(parameter / B)` with this `B`. Unlike a clamp, that never cuts off its gradient.
pub const LOG_STD_BOUND: f64 = 5.;

pub fn bounded_log_std(parameter: f32) -> f32 {
    (LOG_STD_BOUND * (f64::from(parameter) / LOG_STD_BOUND).tanh()) as f32
}

/// One independent part of an action.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Head {
    /// This many logits, for one action value: the index.
    Categorical(usize),
    /// This many logits, each for an action value of 0 or 1.
    Bernoulli(usize),
    /// This many means and then as many log standard deviations, for as many action values.
    Gaussian(usize),
}

impl Head {
    /// Returns the number of the distribution's parameters in a row of network outputs.
    pub fn parameters(self) -> usize {
        match self {
            Self::Categorical(size) | Self::Bernoulli(size) => size,
            Self::Gaussian(size) => 2 * size,
        }
    }

    /// Returns the number of values in a row of actions.
    pub fn width(self) -> usize {
        match self {
            Self::Categorical(_) => 1,
            Self::Bernoulli(size) | Self::Gaussian(size) => size,
        }
    }

    /// Appends an action and returns its log-probability.
    fn sample(self, parameters: &[f32], rng: &mut Rng, actions: &mut Vec<f32>) -> f32 {
        match self {
            Self::Categorical(_) => {
                let (choice, log_prob) = sample_categorical(parameters, rng);
                actions.push(choice as f32);
                log_prob
            }
            Self::Bernoulli(_) => {
                parameters.iter().map(|&logit| Self::Categorical(2).sample(&[0., logit], rng, actions)).sum()
            }
            Self::Gaussian(size) => {
                let (means, log_stds) = parameters.split_at(size);
                let draw = |(mean, log_std): (&f32, &f32)| {
                    let noise = rng.normal() as f32;
                    actions.push(mean + noise * log_std.exp());
                    -0.5 * (noise * noise + TAU.ln()) - log_std
                };
                means.iter().zip(log_stds).map(draw).sum()
            }
        }
    }

    /// Appends the most likely action and returns its log-probability. The first of equal logits wins.
    fn mode(self, parameters: &[f32], actions: &mut Vec<f32>) -> f32 {
        match self {
            Self::Categorical(size) => {
                let best =
                    (1..size).fold(0, |best, index| if parameters[index] > parameters[best] { index } else { best });
                actions.push(best as f32);
                -parameters.iter().map(|logit| (logit - parameters[best]).exp()).sum::<f32>().ln()
            }
            Self::Bernoulli(_) => {
                parameters.iter().map(|&logit| Self::Categorical(2).mode(&[0., logit], actions)).sum()
            }
            Self::Gaussian(size) => {
                let (means, log_stds) = parameters.split_at(size);
                actions.extend_from_slice(means);
                log_stds.iter().map(|log_std| -0.5 * TAU.ln() - log_std).sum()
            }
        }
    }
}

/// Where the values of one head lie, in a network whose standard deviations do not depend on the observation.
#[derive(Clone, Debug)]
pub struct HeadSlots {
    pub head: Head,
    /// Its logits or means among the network's outputs.
    pub outputs: Range<usize>,
    /// Its values in a row of actions.
    pub actions: Range<usize>,
    /// Its log standard deviations among those of all heads.
    pub log_stds: Range<usize>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SampledActions {
    /// `[rows, width]`.
    pub actions: Vec<f32>,
    /// The log-probability of each row's action.
    pub log_probs: Vec<f32>,
}

/// Returns a choice and its log-probability, by weighted reservoir sampling in one pass.
fn sample_categorical(logits: &[f32], rng: &mut Rng) -> (usize, f32) {
    let max = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    let (mut choice, mut total) = (0, 0.);
    for (index, logit) in logits.iter().enumerate() {
        let mass = (logit - max).exp();
        total += mass;
        if rng.uniform() * f64::from(total) < f64::from(mass) {
            choice = index;
        }
    }
    (choice, logits[choice] - max - total.ln())
}

/// The heads of an action space, in the order of its leaves.
#[derive(Clone, Debug, PartialEq)]
pub struct ActionLayout {
    heads: Vec<Head>,
    bounds: Vec<Bounds>,
}

/// The units in which a policy gives Box actions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ActionUnits {
    /// -1 to 1 spans the bounds.
    Normalized,
    /// The environment's own units.
    Environment,
}

/// Bounds that are further apart than this are treated as infinite.
const MAX_RANGE: f64 = 1e6;

/// Maps one sampled value of an action to the environment's range.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bounds {
    pub low: f32,
    pub high: f32,
    /// A sampled value `x` becomes `center + radius * x`.
    pub center: f32,
    pub radius: f32,
    pub is_integer: bool,
    /// Whether sampled values from -1 to 1 span `low` to `high`.
    pub is_bounded: bool,
}

impl Bounds {
    fn choices(count: usize) -> Self {
        Self { low: 0., high: (count - 1) as f32, center: 0., radius: 1., is_integer: false, is_bounded: false }
    }

    /// A new policy draws around 0, and would learn nothing if that were far outside the bounds or deep within them.
    fn real(low: f64, high: f64, is_integer: bool) -> Self {
        let (center, radius) = match high - low {
            range @ ..=MAX_RANGE => (low + range / 2., range / 2.),
            _ => (0f64.max(low).min(high), 1.),
        };
        let is_bounded = high - low <= MAX_RANGE;
        Self {
            low: low as f32,
            high: high as f32,
            center: center as f32,
            radius: radius as f32,
            is_integer,
            is_bounded,
        }
    }
}

impl ActionLayout {
    pub fn new(space: &Space) -> Self {
        let (mut heads, mut bounds) = (Vec::new(), Vec::new());
        for leaf in space.leaves() {
            match leaf.space {
                Space::Box { dtype, low, high, .. } => {
                    heads.push(Head::Gaussian(leaf.elements()));
                    let pairs = low.iter().cycle().zip(high.iter().cycle()).take(leaf.elements());
                    let is_integer = !dtype.name().starts_with("float");
                    bounds.extend(pairs.map(|(&low, &high)| Bounds::real(low, high, is_integer)));
                }
                Space::Discrete(size) => {
                    heads.push(Head::Categorical(*size));
                    bounds.push(Bounds::choices(*size));
                }
                Space::MultiDiscrete(sizes) => {
                    heads.extend(sizes.iter().map(|&size| Head::Categorical(size)));
                    bounds.extend(sizes.iter().map(|&size| Bounds::choices(size)));
                }
                Space::MultiBinary(count) => {
                    heads.push(Head::Bernoulli(*count));
                    bounds.extend(std::iter::repeat_n(Bounds::choices(2), *count));
                }
                Space::Tuple(_) | Space::Dict(_) => unreachable!("a leaf has no children"),
            }
        }
        Self { heads, bounds }
    }

    /// Returns the layout for a policy that gives actions in these units.
    pub fn in_units(mut self, units: ActionUnits) -> Self {
        if units == ActionUnits::Environment {
            self.bounds.iter_mut().for_each(|bounds| (bounds.center, bounds.radius) = (0., 1.));
        }
        self
    }

    pub fn heads(&self) -> &[Head] {
        &self.heads
    }

    /// Returns the bounds of each value of an action.
    pub fn bounds(&self) -> &[Bounds] {
        &self.bounds
    }

    /// Returns the number of values in one row of distribution parameters.
    pub fn parameters(&self) -> usize {
        self.heads.iter().map(|head| head.parameters()).sum()
    }

    /// Returns the number of values in one row of actions.
    pub fn width(&self) -> usize {
        self.bounds.len()
    }

    /// Samples an action for each row of `parameters`. A row's action depends only on the row and its key.
    pub fn sample(&self, parameters: &[f32], keys: &[Key]) -> SampledActions {
        assert_eq!(parameters.len(), keys.len() * self.parameters(), "there is one row of parameters for each key");
        let mut sampled = SampledActions {
            actions: Vec::with_capacity(keys.len() * self.width()),
            log_probs: Vec::with_capacity(keys.len()),
        };
        let mut rest = parameters;
        for key in keys {
            let mut rng = key.rng();
            let mut log_prob = 0.;
            for head in &self.heads {
                let head_parameters;
                (head_parameters, rest) = rest.split_at(head.parameters());
                log_prob += head.sample(head_parameters, &mut rng, &mut sampled.actions);
            }
            sampled.log_probs.push(log_prob);
        }
        sampled
    }

    /// Returns the most likely action for each row of `parameters`.
    pub fn mode(&self, parameters: &[f32]) -> SampledActions {
        let mut sampled = SampledActions::default();
        for mut rest in parameters.chunks(self.parameters()) {
            let mut log_prob = 0.;
            for head in &self.heads {
                let head_parameters;
                (head_parameters, rest) = rest.split_at(head.parameters());
                log_prob += head.mode(head_parameters, &mut sampled.actions);
            }
            sampled.log_probs.push(log_prob);
        }
        sampled
    }

    /// Returns true if every discrete choice in these rows of actions exists. Call it on actions from another process.
    pub fn allows(&self, actions: &[f32]) -> bool {
        let choices = self.heads.iter().flat_map(|head| {
            let choices = if let Head::Categorical(size) = head { Some(*size as f32) } else { None };
            std::iter::repeat_n(choices, head.width())
        });
        actions.iter().zip(choices.cycle()).all(|(action, size)| size.is_none_or(|size| (0.0..size).contains(action)))
    }

    /// Turns rows of sampled actions into the environment's: for a Box, -1 to 1 spans its bounds.
    pub fn scale_to_bounds(&self, actions: &mut [f32]) {
        for (action, Bounds { low, high, center, radius, is_integer, .. }) in
            actions.iter_mut().zip(self.bounds.iter().cycle())
        {
            let value = center + radius * *action;
            // Unlike `clamp`, these turn a NaN into a bound.
            *action = if *is_integer { value.round() } else { value }.max(*low).min(*high);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::space::Dtype;

    const DRAWS: usize = 20_000;

    fn draw(space: Space, row: &[f32]) -> SampledActions {
        let keys: Vec<_> = (0..DRAWS as u64).map(|index| Key(7).child(index)).collect();
        ActionLayout::new(&space).sample(&row.repeat(DRAWS), &keys)
    }

    #[test]
    fn categorical_draws_follow_the_softmax_and_skip_masked_actions() {
        let expected = [0., 0.2, 0.5, 0.3, 0.];
        let drawn = draw(Space::Discrete(5), &expected.map(|p: f32| (p.ln() + 50.).max(MASKED_LOGIT)));
        for (index, p) in expected.into_iter().enumerate() {
            let share = drawn.actions.iter().filter(|&&action| action == index as f32).count() as f32 / DRAWS as f32;
            assert!((share - p).abs() <= p * 0.05, "action {index} had a share of {share}");
        }
        for (action, log_prob) in drawn.actions.iter().zip(&drawn.log_probs) {
            assert!((log_prob.exp() - expected[*action as usize]).abs() < 1e-5);
        }
    }

    #[test]
    fn a_tuple_draws_each_part_from_its_own_parameters() {
        let space = Space::Tuple(vec![Space::MultiBinary(1), Space::symmetric(&[9.])]);
        let drawn = draw(space, &[3f32.ln(), 2., 0.5f32.ln()]);
        let mean = |of: &dyn Fn(&[f32]) -> f32| drawn.actions.chunks(2).map(of).sum::<f32>() / DRAWS as f32;
        assert!((mean(&|row| row[0]) - 0.75).abs() < 0.01);
        assert!((mean(&|row| row[1]) - 2.).abs() < 0.01);
        assert!((mean(&|row| (row[1] - 2.).powi(2)) - 0.25).abs() < 0.01);
    }

    #[test]
    fn a_box_action_spans_its_bounds_stays_within_them_and_is_rounded_if_integer() {
        let range = |dtype, low: f64, high: f64| Space::Box { dtype, shape: vec![1], low: vec![low], high: vec![high] };
        let cases = [
            (range(Dtype::F32, -1., 1.), [-1., 0., 0.25, 1.]),
            (range(Dtype::F32, 16., 32.), [16., 24., 26., 32.]),
            (range(Dtype::I32, 0., 6.), [0., 3., 4., 6.]),
            (range(Dtype::F64, 10., f64::INFINITY), [10., 10., 10.25, 13.]),
            (range(Dtype::F32, f32::MIN.into(), f32::MAX.into()), [-3., 0., 0.25, 3.]),
        ];
        for (space, expected) in cases {
            let mut actions = [-3., 0., 0.25, 3.];
            ActionLayout::new(&space).scale_to_bounds(&mut actions);
            assert_eq!(actions, expected);
        }
    }
}
