//! One leaf of a packed observation, read on the host.

use std::ops::Range;

use rljob_core::space::{Dtype, Leaf, Space};

use super::{form::Form, numbers};
use crate::normaliser::{Scale, Sums};

#[derive(Debug)]
pub struct Field {
    pub bytes: Range<usize>,
    pub dtype: Dtype,
    /// The values that it becomes.
    pub width: usize,
    /// What its numbers are multiplied by: a uint8 box is brought to between 0 and 1.
    pub factor: f32,
    /// The sizes of its one-hot blocks, if it is discrete.
    pub choices: Option<Vec<usize>>,
    /// Its place among the normaliser's channels. Empty if it is not normalised.
    pub channels: Range<usize>,
    /// Its values lie as `[frames, positions, depth]`, and all positions share their statistics.
    pub positions: usize,
    pub depth: usize,
}

impl Field {
    /// `first_channel` is `None` when observations are not normalised.
    pub fn new(leaf: &Leaf<'_>, form: Form, first_channel: Option<usize>) -> Self {
        let choices = match leaf.space {
            _ if form == Form::Raw => None,
            Space::Discrete(size) => Some(vec![*size]),
            Space::MultiDiscrete(sizes) => Some(sizes.clone()),
            _ => None,
        };
        let factor = match leaf.space {
            _ if form == Form::Raw => 1.,
            Space::Box { dtype: Dtype::U8, high, .. } => 1. / high.iter().copied().fold(1., f64::max).min(255.) as f32,
            _ => 1.,
        };
        let (positions, depth) = match form {
            Form::Flat | Form::Raw => (1, leaf.elements()),
            Form::Nature(image) | Form::Resnet(image) => (image.height * image.width, image.channels),
            Form::Causal(series) => (series.steps, series.channels),
        };
        let channels = match (leaf.space, first_channel) {
            (Space::Box { .. }, Some(first)) => first..first + leaf.elements() / positions,
            _ => 0..0,
        };
        let width = choices.as_ref().map_or(leaf.elements(), |sizes| sizes.iter().sum());
        let bytes = leaf.offset..leaf.offset + leaf.bytes();
        Self { bytes, dtype: leaf.dtype, width, factor, choices, channels, positions, depth }
    }

    /// Fills `values`, which is [`width`](Self::width) long.
    pub fn read(&self, observation: &[u8], values: &mut [f32]) {
        let bytes = &observation[self.bytes.clone()];
        match &self.choices {
            Some(sizes) => numbers::one_hot(sizes, bytes, values),
            None => numbers::read(self.dtype, bytes, values),
        }
        if self.factor != 1. {
            values.iter_mut().for_each(|value| *value *= self.factor);
        }
    }

    /// `scales` has all of the normaliser's channels.
    pub fn normalise(&self, values: &mut [f32], scales: &[Scale]) {
        if self.channels.is_empty() {
            return;
        }
        let frames = values.chunks_mut(self.positions * self.depth);
        for (frame, scales) in frames.zip(scales[self.channels.clone()].chunks(self.depth)) {
            for position in frame.chunks_mut(self.depth) {
                position.iter_mut().zip(scales).for_each(|(value, scale)| *value = scale.observation(*value));
            }
        }
    }

    /// Adds `observations` to this field's part of `sums`, which has all of the normaliser's channels.
    pub fn measure(&self, observations: &[&[u8]], sums: &mut [Sums]) {
        if self.channels.is_empty() {
            return;
        }
        let mut values = vec![0.; self.width];
        for observation in observations {
            self.read(observation, &mut values);
            let frames = values.chunks(self.positions * self.depth);
            for (frame, sums) in frames.zip(sums[self.channels.clone()].chunks_mut(self.depth)) {
                for position in frame.chunks(self.depth) {
                    sums.iter_mut().zip(position).for_each(|(sums, &value)| sums.add(value.into()));
                }
            }
        }
    }
}
