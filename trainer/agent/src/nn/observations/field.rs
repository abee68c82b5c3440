//! Converts one leaf of an observation to the values that a network takes.

use std::ops::Range;

use rljob_core::space::{Dtype, Leaf, Space};
use tch::{Kind, Tensor};

use super::{kind::StreamKind, numbers};
use crate::{
    error::Result,
    export::constant,
    nn::normalizer::{MomentSums, OBSERVATION_CLIP, Scale},
};

#[derive(Debug)]
pub struct Field {
    /// The leaf's index in the observation.
    leaf: usize,
    /// The leaf's position in a packed observation.
    pub bytes: Range<usize>,
    pub dtype: Dtype,
    /// The number of values that the leaf becomes.
    pub width: usize,
    /// Each value is multiplied by this, which scales a uint8 Box to between 0 and 1.
    pub factor: f32,
    /// The sizes of its one-hot blocks, if it is discrete.
    pub choices: Option<Vec<usize>>,
    /// The leaf's channels in the normalizer. The range is empty if the leaf is not normalized.
    pub channels: Range<usize>,
    /// The values are laid out as `[frames, positions, depth]`, and all positions share their statistics.
    pub positions: usize,
    pub depth: usize,
}

impl Field {
    /// `first_channel` is `None` when observations are not normalized.
    pub fn new(index: usize, leaf: &Leaf<'_>, kind: StreamKind, first_channel: Option<usize>) -> Self {
        let choices = match leaf.space {
            _ if kind == StreamKind::Raw => None,
            Space::Discrete(size) => Some(vec![*size]),
            Space::MultiDiscrete(sizes) => Some(sizes.clone()),
            _ => None,
        };
        let factor = match leaf.space {
            _ if kind == StreamKind::Raw => 1.,
            Space::Box { dtype: Dtype::U8, high, .. } => 1. / high.iter().copied().fold(1., f64::max).min(255.) as f32,
            _ => 1.,
        };
        let (positions, depth) = match kind {
            StreamKind::Flat | StreamKind::Raw => (1, leaf.elements()),
            StreamKind::Nature(image) | StreamKind::Resnet(image) => (image.height * image.width, image.channels),
            StreamKind::Causal(series) => (series.steps, series.channels),
        };
        let channels = match (leaf.space, first_channel) {
            (Space::Box { .. }, Some(first)) => first..first + leaf.elements() / positions,
            _ => 0..0,
        };
        let width = choices.as_ref().map_or(leaf.elements(), |sizes| sizes.iter().sum());
        let bytes = leaf.offset..leaf.offset + leaf.bytes();
        Self { leaf: index, bytes, dtype: leaf.dtype, width, factor, choices, channels, positions, depth }
    }

    /// Decodes the leaf into `values`, which has the length [`width`](Self::width).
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

    /// Normalizes decoded values in place. `scales` has all of the normalizer's channels.
    pub fn normalize(&self, values: &mut [f32], scales: &[Scale]) {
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

    /// [`read`](Self::read) and [`normalize`](Self::normalize) for a trace, whose `leaves` are f32 tensors in place of
    /// packed bytes. Returns `[n, width]`.
    pub fn read_traced(&self, leaves: &[Tensor], scales: &[Scale]) -> Result<Tensor> {
        let leaf = &leaves[self.leaf];
        if let Some(sizes) = &self.choices {
            let one_hot = |(index, &size): (usize, &usize)| {
                let choices = constant(&(0..size).map(|choice| choice as f32).collect::<Vec<_>>())?;
                Ok(leaf.f_narrow(1, index as i64, 1)?.f_eq_tensor(&choices)?.f_to_kind(Kind::Float)?)
            };
            return Ok(Tensor::f_cat(&sizes.iter().enumerate().map(one_hot).collect::<Result<Vec<_>>>()?, 1)?);
        }
        let values = leaf.f_mul_scalar(f64::from(self.factor))?;
        if self.channels.is_empty() {
            return Ok(values);
        }
        let [frames, positions, depth] =
            [self.channels.len() / self.depth, self.positions, self.depth].map(|n| n as i64);
        let statistic = |field: fn(&Scale) -> f32| {
            let values: Vec<_> = scales[self.channels.clone()].iter().map(field).collect();
            Result::<_>::Ok(constant(&values)?.f_view([frames, 1, depth])?)
        };
        let centered = values.f_reshape([-1, frames, positions, depth])?.f_sub(&statistic(|scale| scale.mean)?)?;
        let clip = f64::from(OBSERVATION_CLIP);
        Ok(centered
            .f_div(&statistic(|scale| scale.deviation)?)?
            .f_clamp(-clip, clip)?
            .f_reshape([-1, self.width as i64])?)
    }

    /// Adds `observations` to this field's part of `sums`, which has all of the normalizer's channels.
    pub fn add_moments(&self, observations: &[&[u8]], sums: &mut [MomentSums]) {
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
