//! Turns packed observations into the inputs of encoders.

mod field;
mod frame_cache;
mod kind;
mod mask;
mod numbers;
mod rows;
mod stream;

use field::Field;
pub use kind::{Image, Series, StreamKind};
use mask::Mask;
use rljob_config::settings::Encoder;
use rljob_core::{
    frames::FrameStack,
    space::{ACTION_MASK, Dtype, Leaf, Space},
};
pub use rows::Row;
use stream::Stream;
use tch::{Device, Kind, Tensor};

use super::{
    heads::Heads,
    normalizer::{MomentSums, Scale},
};
use crate::{backend::Backend, error::Result, graphs::share, host, interface::Warning, tensors};

/// Images of bytes have a known scale, and a user's encoder gets the values as they are. All other leaves are normalized.
fn is_normalized_by_default(leaf: &Leaf<'_>, kind: StreamKind) -> bool {
    kind != StreamKind::Raw && (leaf.dtype != Dtype::U8 || kind.image().is_none())
}

fn with_packed<T>(rows: &[Row<'_>], work: impl FnOnce(&[&[u8]]) -> T) -> T {
    let packed: Vec<_> = rows.iter().map(|row| row.packed()).collect();
    work(&packed.iter().map(AsRef::as_ref).collect::<Vec<_>>())
}

/// Observations on a device, with one row for each.
#[derive(Debug)]
pub struct Observations {
    streams: Vec<Tensor>,
    /// For each stream that is normalized on the device, its [scales](Stream::upload_scales).
    scales: Vec<Option<Tensor>>,
    /// `[n, outputs]`: the logits that the action mask forbids.
    pub forbidden: Option<Tensor>,
}

tensors!(Observations { streams, scales, forbidden });

impl Observations {
    /// Returns the rows that `select` takes from each tensor.
    pub fn select(&self, select: impl Fn(&Tensor) -> Result<Tensor>) -> Result<Self> {
        let streams = self.streams.iter().map(&select).collect::<Result<_>>()?;
        Ok(Self { streams, scales: share(&self.scales)?, forbidden: self.forbidden.as_ref().map(select).transpose()? })
    }
}

/// Assigns each leaf of an observation to a stream or to the action mask.
#[derive(Debug)]
pub struct InputLayout {
    /// The size of one packed observation.
    pub bytes: usize,
    /// The streams of images, series and raw leaves come in the order of their leaves. The flat stream comes last.
    pub streams: Vec<Stream>,
    pub mask: Option<Mask>,
    /// The number of the normalizer's channels that belong to observations.
    pub channels: usize,
    /// The number of the policy's outputs.
    outputs: usize,
}

impl InputLayout {
    /// With no `encoder`, a user's encoder takes every leaf, including the mask. An error names the fix.
    pub fn new(
        space: &Space,
        encoder: Option<Encoder>,
        normalize: Option<bool>,
        heads: &Heads,
    ) -> Result<Self, String> {
        Self::with_kinds(space, encoder, normalize, heads, StreamKind::of)
    }

    /// Takes each uint8 Box whose sides are at least `min_side` as an image. All other values are flattened, and are
    /// neither scaled nor normalized.
    pub fn unscaled(space: &Space, min_side: usize, heads: &Heads) -> Result<Self, String> {
        let mut layout = Self::with_kinds(space, Some(Encoder::Mlp), Some(false), heads, |leaf, _| {
            let kind = StreamKind::of(leaf, Encoder::ImpalaResnet);
            let is_large = kind.image().is_some_and(|image| image.height.min(image.width) >= min_side);
            if is_large && leaf.dtype == Dtype::U8 { kind } else { StreamKind::Flat }
        })?;
        let flat = layout.streams.iter_mut().filter(|stream| stream.kind == StreamKind::Flat);
        flat.flat_map(|stream| &mut stream.fields).for_each(|field| field.factor = 1.);
        Ok(layout)
    }

    fn with_kinds(
        space: &Space,
        encoder: Option<Encoder>,
        normalize: Option<bool>,
        heads: &Heads,
        kind_of: impl Fn(&Leaf<'_>, Encoder) -> StreamKind,
    ) -> Result<Self, String> {
        let leaves = space.leaves();
        let (mut streams, mut flat, mut masks) = (Vec::new(), Vec::new(), Vec::new());
        let mut channels = 0;
        for (index, leaf) in leaves.iter().enumerate() {
            let is_mask = leaf.path.split('.').next() == Some(ACTION_MASK);
            if is_mask {
                masks.push((index, leaf));
            }
            let kind = match encoder {
                Some(_) if is_mask => continue,
                Some(encoder) => kind_of(leaf, encoder),
                None => StreamKind::Raw,
            };
            let is_normalized = !is_mask && normalize.unwrap_or(is_normalized_by_default(leaf, kind));
            let field = Field::new(index, leaf, kind, is_normalized.then_some(channels));
            channels += field.channels.len();
            match kind {
                StreamKind::Flat => flat.push(field),
                _ => streams.push(Stream { kind, fields: vec![field] }),
            }
        }
        if let Some(requirement) = encoder.and_then(kind::requirement).filter(|_| streams.is_empty()) {
            return Err(format!("{requirement}; set model.encoder to auto or mlp"));
        }
        if !flat.is_empty() {
            streams.push(Stream { kind: StreamKind::Flat, fields: flat });
        }
        if streams.is_empty() {
            return Err(format!("there is nothing to observe but {ACTION_MASK}; add another key"));
        }
        let mask = (!masks.is_empty()).then(|| Mask::new(&masks, heads)).transpose()?;
        Ok(Self { bytes: space.bytes(), streams, mask, channels, outputs: heads.outputs() })
    }

    /// Copies packed observations to the device. `scales` are the normalizer's.
    pub fn upload(&self, observations: &[&[u8]], scales: &[Scale], device: Device) -> Result<Observations> {
        let streams =
            self.streams.iter().map(|stream| stream.upload(observations, scales, device)).collect::<Result<_>>()?;
        let upload_mask = |mask: &Mask| -> Result<Tensor> {
            let forbidden = host::matrix(observations, self.outputs, device, |from, row| {
                row.fill(0u8);
                mask.apply(from, &mut Vec::new(), row, 1);
            });
            Ok(forbidden?.f_to_kind(Kind::Bool)?)
        };
        let forbidden = self.mask.as_ref().map(upload_mask).transpose()?;
        Ok(Observations { streams, scales: self.upload_scales(scales, device)?, forbidden })
    }

    /// Like [`upload`](Self::upload), for observations of either form.
    pub fn upload_rows(&self, rows: &[Row<'_>], scales: &[Scale], device: Device) -> Result<Observations> {
        let stays_bytes = self.streams[0].byte_field().is_some_and(|field| field.bytes.len() == self.bytes);
        if !stays_bytes || self.mask.is_some() {
            return with_packed(rows, |packed| self.upload(packed, scales, device));
        }
        let bytes = match FrameStack::frame_bytes(rows.iter().filter_map(|row| row.stack())) {
            Some(frame_bytes) if frame_cache::is_usable(device) => frame_cache::upload(rows, frame_bytes, device)?,
            _ => host::matrix(rows, self.bytes, device, Row::copy_to)?,
        };
        Ok(Observations { streams: vec![bytes], scales: self.upload_scales(scales, device)?, forbidden: None })
    }

    fn upload_scales(&self, scales: &[Scale], device: Device) -> Result<Vec<Option<Tensor>>> {
        self.streams.iter().map(|stream| stream.upload_scales(scales, device)).collect()
    }

    /// Returns the input of each stream's encoder. It copies nothing from the host.
    pub fn prepare(&self, observations: &Observations, backend: Backend) -> Result<Vec<Tensor>> {
        let uploaded = observations.streams.iter().zip(&observations.scales);
        let prepare =
            |(stream, (rows, scales)): (&Stream, (_, &Option<_>))| stream.prepare(rows, scales.as_ref(), backend);
        self.streams.iter().zip(uploaded).map(prepare).collect()
    }

    /// [`upload`](Self::upload) and [`prepare`](Self::prepare) for a trace, whose `leaves` are f32 tensors.
    pub fn prepare_traced(&self, leaves: &[Tensor], scales: &[Scale]) -> Result<Vec<Tensor>> {
        self.streams.iter().map(|stream| stream.prepare_traced(leaves, scales)).collect()
    }

    /// Returns [`Observations::forbidden`] for a trace.
    pub fn forbidden_traced(&self, leaves: &[Tensor]) -> Result<Option<Tensor>> {
        self.mask.as_ref().map(|mask| mask.forbidden_traced(leaves, self.outputs)).transpose()
    }

    /// Returns the sums of each normalized channel over `observations`.
    pub fn moment_sums(&self, observations: &[&[u8]]) -> Vec<MomentSums> {
        let mut sums = vec![MomentSums::default(); self.channels];
        self.streams
            .iter()
            .flat_map(|stream| &stream.fields)
            .for_each(|field| field.add_moments(observations, &mut sums));
        sums
    }

    /// Like [`moment_sums`](Self::moment_sums), for observations of either form.
    pub fn moment_sums_of_rows(&self, rows: &[Row<'_>]) -> Vec<MomentSums> {
        if self.channels == 0 { Vec::new() } else { with_packed(rows, |packed| self.moment_sums(packed)) }
    }

    /// Returns warnings about a job's first observations.
    pub fn warnings(&self, packed_observations: &[u8]) -> Vec<Warning> {
        let message = "an image of bytes uses under a tenth of its range, which makes learning slow; give its Box its true \
                       upper bound, or set this to true";
        let warning = || Warning { field: "training.normalizeObservations".into(), message: message.into() };
        self.has_dim_image(packed_observations).then(warning).into_iter().collect()
    }

    /// Returns true if an image of bytes is only divided by its upper bound, and stays below a tenth of that bound.
    pub fn has_dim_image(&self, packed_observations: &[u8]) -> bool {
        let images = self.streams.iter().filter(|stream| stream.kind.image().is_some()).map(|stream| &stream.fields[0]);
        images.filter(|field| field.dtype == Dtype::U8 && field.channels.is_empty()).any(|field| {
            let observations = packed_observations.chunks(self.bytes);
            let brightest = observations.filter_map(|bytes| bytes[field.bytes.clone()].iter().max()).max();
            brightest.is_some_and(|&value| value > 0 && f32::from(value) * field.factor < 0.1)
        })
    }
}
