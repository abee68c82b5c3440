//! From packed observations to the inputs of encoders.

mod field;
mod form;
mod numbers;
mod planes;

use field::Field;
pub use form::{Form, Image, Series};
use rljob_config::settings::Encoder;
use rljob_core::space::{ACTION_MASK, Dtype, Leaf, Space};
use tch::{Device, Kind, Tensor};

use crate::{
    error::Result,
    heads::Heads,
    host,
    normaliser::{OBSERVATION_CLIP, Scale, Sums},
};

/// The input of one encoder: an image, a series, a raw leaf, or all the flattened leaves side by side.
#[derive(Debug)]
pub struct Stream {
    pub form: Form,
    pub fields: Vec<Field>,
}

impl Stream {
    pub fn width(&self) -> usize {
        self.fields.iter().map(|field| field.width).sum()
    }

    /// Fills `row` with the normalised values of one observation.
    pub fn read(&self, observation: &[u8], scales: &[Scale], mut row: &mut [f32]) {
        for field in &self.fields {
            let values;
            (values, row) = row.split_at_mut(field.width);
            field.read(observation, values);
            field.normalise(values, scales);
        }
    }

    /// The stream's one field, if that stays bytes until it is on the device.
    fn pixels(&self) -> Option<&Field> {
        self.fields
            .first()
            .filter(|field| field.dtype == Dtype::U8 && (self.form == Form::Raw || self.form.image().is_some()))
    }

    fn gather(&self, observations: &[&[u8]], scales: &[Scale], device: Device) -> Result<Tensor> {
        let width = self.width();
        match self.pixels() {
            Some(field) => {
                host::matrix(observations, width, device, |from, row| row.copy_from_slice(&from[field.bytes.clone()]))
            }
            None => host::matrix(observations, width, device, |from, row| self.read(from, scales, row)),
        }
    }

    /// Finishes what [`gather`](Self::gather) began. An image comes out as `[n, depth, height, width]`, with its
    /// channels last in memory, where convolutions are fastest.
    fn prepare(&self, rows: &Tensor, scales: &[Scale], kind: Kind) -> Result<Tensor> {
        let Some(image) = self.form.image() else { return self.convert(rows, scales, kind) };
        let plain = self.pixels().filter(|field| field.channels.is_empty() && kind == Kind::Float);
        if let Some(field) = plain.filter(|_| rows.device() == Device::Cpu) {
            return planes::interleave(rows, image, field.factor);
        }
        let [frames, height, width, channels] =
            [image.frames, image.height, image.width, image.channels].map(|side| side as i64);
        let planes = rows.f_view([-1, frames, height, width, channels])?.f_permute([0, 2, 3, 1, 4])?;
        let values = planes.f_contiguous()?.f_view([-1, height, width, frames * channels])?;
        Ok(self.convert(&values, scales, kind)?.f_permute([0, 3, 1, 2])?)
    }

    /// Does for [`pixels`](Self::pixels), with their channels last, what [`read`](Self::read) does for the rest.
    fn convert(&self, values: &Tensor, scales: &[Scale], kind: Kind) -> Result<Tensor> {
        let mut values = values.f_to_kind(kind)?;
        let Some(field) = self.pixels() else { return Ok(values) };
        if field.factor != 1. {
            values = values.f_mul_scalar_(f64::from(field.factor))?;
        }
        if field.channels.is_empty() {
            return Ok(values);
        }
        let scales = host::vector(&Scale::flatten(&scales[field.channels.clone()]), values.device())?;
        let (scales, clip) = (scales.f_view([-1, 2])?, f64::from(OBSERVATION_CLIP));
        Ok(values.f_sub_(&scales.f_select(1, 0)?)?.f_div_(&scales.f_select(1, 1)?)?.f_clamp_(-clip, clip)?)
    }
}

/// Images of bytes have a known scale, and a user's encoder is promised the values as they are.
fn needs_statistics(leaf: &Leaf<'_>, form: Form) -> bool {
    form != Form::Raw && (leaf.dtype != Dtype::U8 || form.image().is_none())
}

/// Observations on a device, a row each.
#[derive(Debug)]
pub struct Observations {
    streams: Vec<Tensor>,
    /// `[n, outputs]`: the logits that the action mask rules out.
    pub forbidden: Option<Tensor>,
}

impl Observations {
    /// The rows that `pick` takes from each tensor.
    pub fn select(&self, pick: impl Fn(&Tensor) -> Result<Tensor>) -> Result<Self> {
        let streams = self.streams.iter().map(&pick).collect::<Result<_>>()?;
        Ok(Self { streams, forbidden: self.forbidden.as_ref().map(pick).transpose()? })
    }
}

/// The leaves under [`ACTION_MASK`].
#[derive(Debug)]
pub struct Mask {
    pub values: Stream,
    /// For each value, the network output that it governs.
    pub outputs: Vec<usize>,
}

impl Mask {
    fn new(leaves: &[Leaf<'_>], heads: &Heads) -> Result<Self, String> {
        let fields = leaves.iter().map(|leaf| Field::new(leaf, Form::Flat, None)).collect();
        let (values, outputs) = (Stream { form: Form::Flat, fields }, heads.logits());
        let arrays = leaves.iter().all(|leaf| matches!(leaf.space, Space::Box { .. } | Space::MultiBinary(_)));
        if !arrays || values.width() != outputs.len() {
            return Err(format!(
                "{ACTION_MASK} must be a Box or MultiBinary with one value for each of the {} discrete choices; \
                 change its space, or rename the key if it is not a mask",
                outputs.len()
            ));
        }
        Ok(Self { values, outputs })
    }

    /// Writes `mark` over each forbidden output in `row`. `scratch` is only there to be reused.
    pub fn apply<T: Copy>(&self, observation: &[u8], scratch: &mut Vec<f32>, row: &mut [T], mark: T) {
        scratch.resize(self.outputs.len(), 0.);
        self.values.read(observation, &[], scratch);
        self.outputs.iter().zip(scratch).filter(|(_, allowed)| **allowed == 0.).for_each(|(&at, _)| row[at] = mark);
    }
}

/// How a model reads its observation space.
#[derive(Debug)]
pub struct Inputs {
    /// The size of one packed observation.
    pub bytes: usize,
    /// Those that have an encoder, in the order of their leaves, and then the flat one.
    pub streams: Vec<Stream>,
    pub mask: Option<Mask>,
    /// How many of the normaliser's channels observations take.
    pub channels: usize,
    outputs: usize,
}

impl Inputs {
    /// With no `encoder`, a user's own takes every leaf, the mask's too. An error says what does not fit, and the fix.
    pub fn new(
        space: &Space,
        encoder: Option<Encoder>,
        normalise: Option<bool>,
        heads: &Heads,
    ) -> Result<Self, String> {
        let is_mask = |leaf: &Leaf<'_>| leaf.path.split('.').next() == Some(ACTION_MASK);
        let leaves = space.leaves();
        let masks: Vec<_> = leaves.iter().filter(|leaf| is_mask(leaf)).cloned().collect();
        let (mut streams, mut flat, mut channels) = (Vec::new(), Vec::new(), 0);
        for leaf in leaves.iter().filter(|leaf| encoder.is_none() || !is_mask(leaf)) {
            let form = encoder.map_or(Form::Raw, |encoder| Form::of(leaf, encoder));
            let field = Field::new(
                leaf,
                form,
                (normalise.unwrap_or(needs_statistics(leaf, form)) && !is_mask(leaf)).then_some(channels),
            );
            channels += field.channels.len();
            match form {
                Form::Flat => flat.push(field),
                _ => streams.push(Stream { form, fields: vec![field] }),
            }
        }
        if let (true, Some(requirement)) = (streams.is_empty(), encoder.and_then(form::requirement)) {
            return Err(format!("{requirement}; set model.encoder to auto or mlp"));
        }
        if !flat.is_empty() {
            streams.push(Stream { form: Form::Flat, fields: flat });
        }
        if streams.is_empty() {
            return Err(format!("there is nothing to observe but {ACTION_MASK}; add another key"));
        }
        let mask = (!masks.is_empty()).then(|| Mask::new(&masks, heads)).transpose()?;
        Ok(Self { bytes: space.bytes(), streams, mask, channels, outputs: heads.outputs() })
    }

    pub fn upload(&self, observations: &[&[u8]], scales: &[Scale], device: Device) -> Result<Observations> {
        let streams =
            self.streams.iter().map(|stream| stream.gather(observations, scales, device)).collect::<Result<_>>()?;
        let forbidden = self.mask.as_ref().map(|mask| {
            let marks = host::matrix(observations, self.outputs, device, |from, row| {
                row.fill(0u8);
                mask.apply(from, &mut Vec::new(), row, 1);
            });
            Result::<_>::Ok(marks?.f_to_kind(Kind::Bool)?)
        });
        Ok(Observations { streams, forbidden: forbidden.transpose()? })
    }

    /// The input of each stream's encoder.
    pub fn prepare(&self, observations: &Observations, scales: &[Scale], kind: Kind) -> Result<Vec<Tensor>> {
        self.streams
            .iter()
            .zip(&observations.streams)
            .map(|(stream, rows)| stream.prepare(rows, scales, kind))
            .collect()
    }

    /// The sums of each normalised channel.
    pub fn measure(&self, observations: &[&[u8]]) -> Vec<Sums> {
        let mut sums = vec![Sums::default(); self.channels];
        self.streams.iter().flat_map(|stream| &stream.fields).for_each(|field| field.measure(observations, &mut sums));
        sums
    }
}
