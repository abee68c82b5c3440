//! How a network's outputs map to the parts of an action.

use std::ops::Range;

use rljob_config::Settings;
use rljob_core::{
    actions::{ActionLayout, Head},
    space::Space,
};

/// A log standard deviation is `B tanh(parameter / B)`. Unlike a clamp, that never cuts off its gradient.
pub const LOG_STD_BOUND: f64 = 5.;

pub fn bounded_log_std(parameter: f32) -> f32 {
    (LOG_STD_BOUND * (f64::from(parameter) / LOG_STD_BOUND).tanh()) as f32
}

/// The parameter behind each of a new policy's `count` standard deviations. By default they add up to about 3: a few
/// numbers must be explored to their bounds, while many at their bounds at once lead to poor, jerky policies.
pub fn first_log_std(settings: &Settings, count: usize) -> f32 {
    let by_rule = if settings.has_first_defaults() { 1. } else { (3. / count as f64).clamp(0.3, 1.) };
    let std = settings.training.initial_action_std.unwrap_or(by_rule);
    (LOG_STD_BOUND * (std.ln() / LOG_STD_BOUND).atanh()) as f32
}

/// One independent part of an action, and its places.
#[derive(Clone, Debug)]
pub struct Part {
    pub head: Head,
    /// Its logits or means among the network's outputs.
    pub outputs: Range<usize>,
    /// Its values in a row of actions.
    pub actions: Range<usize>,
    /// Its log standard deviations, which are parameters that no observation affects.
    pub log_stds: Range<usize>,
}

#[derive(Debug)]
pub struct Heads {
    pub layout: ActionLayout,
    pub parts: Vec<Part>,
}

impl Heads {
    pub fn new(space: &Space) -> Self {
        let layout = ActionLayout::new(space);
        let mut ends = [0; 3];
        let place = |&head: &Head| {
            let log_stds = if let Head::Gaussian(size) = head { size } else { 0 };
            let sizes = [head.parameters() - log_stds, head.width(), log_stds];
            let [outputs, actions, log_stds] = std::array::from_fn(|kind| {
                ends[kind] += sizes[kind];
                ends[kind] - sizes[kind]..ends[kind]
            });
            Part { head, outputs, actions, log_stds }
        };
        let parts = layout.heads().iter().map(place).collect();
        Self { layout, parts }
    }

    pub fn outputs(&self) -> usize {
        self.parts.last().map_or(0, |part| part.outputs.end)
    }

    pub fn log_stds(&self) -> usize {
        self.parts.last().map_or(0, |part| part.log_stds.end)
    }

    /// The outputs that are logits.
    pub fn logits(&self) -> Vec<usize> {
        self.parts.iter().filter(|part| part.log_stds.is_empty()).flat_map(|part| part.outputs.clone()).collect()
    }
}
