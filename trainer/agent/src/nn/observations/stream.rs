//! The input of one encoder.

use rljob_core::space::Dtype;
use tch::{Device, Kind, Tensor};

use super::{
    field::Field,
    kind::{Image, StreamKind},
};
use crate::{
    backend::{Backend, Kernel},
    error::Result,
    host,
    kernels::frames,
    nn::normalizer::{OBSERVATION_CLIP, Scale},
};

/// An image, a series, a raw leaf, or all flattened leaves side by side.
#[derive(Debug)]
pub struct Stream {
    pub kind: StreamKind,
    pub fields: Vec<Field>,
}

impl Stream {
    pub fn width(&self) -> usize {
        self.fields.iter().map(|field| field.width).sum()
    }

    /// Fills `row` with the normalized values of one observation.
    pub fn read(&self, observation: &[u8], scales: &[Scale], mut row: &mut [f32]) {
        for field in &self.fields {
            let values;
            (values, row) = row.split_at_mut(field.width);
            field.read(observation, values);
            field.normalize(values, scales);
        }
    }

    /// Returns the stream's only field if it is uploaded as bytes, and converted on the device.
    pub fn byte_field(&self) -> Option<&Field> {
        let stays_bytes = self.kind == StreamKind::Raw || self.kind.image().is_some();
        self.fields.first().filter(|field| stays_bytes && field.dtype == Dtype::U8)
    }

    /// Copies this stream's part of each observation to the device, as `[n, width]`.
    pub fn upload(&self, observations: &[&[u8]], scales: &[Scale], device: Device) -> Result<Tensor> {
        let width = self.width();
        match self.byte_field() {
            Some(field) => {
                host::matrix(observations, width, device, |from, row| row.copy_from_slice(&from[field.bytes.clone()]))
            }
            None => host::matrix(observations, width, device, |from, row| self.read(from, scales, row)),
        }
    }

    /// Returns the `[channels, 2]` means and deviations of a [byte field](Self::byte_field) that is normalized.
    pub fn upload_scales(&self, scales: &[Scale], device: Device) -> Result<Option<Tensor>> {
        let Some(field) = self.byte_field().filter(|field| !field.channels.is_empty()) else { return Ok(None) };
        Ok(Some(host::vector(&Scale::flatten(&scales[field.channels.clone()]), device)?.f_view([-1, 2])?))
    }

    /// Turns [uploaded](Self::upload) rows into the encoder's input. An image becomes `[n, depth, height, width]`, with
    /// its channels last in memory, where convolutions are fastest.
    pub fn prepare(&self, rows: &Tensor, scales: Option<&Tensor>, backend: Backend) -> Result<Tensor> {
        let Some(image) = self.kind.image() else { return self.convert(rows, scales, backend.kind) };
        if let Some(field) = self.byte_field().filter(|field| field.channels.is_empty())
            && backend.uses(Kernel::Frames)
        {
            return frames::interleave(rows, [image.frames, image.height, image.width, image.channels], field.factor);
        }
        Ok(self.convert(&channels_last(rows, image)?, scales, backend.kind)?.f_permute([0, 3, 1, 2])?)
    }

    /// Converts to `kind`. A [byte field](Self::byte_field), with its channels last, is also scaled and normalized.
    fn convert(&self, values: &Tensor, scales: Option<&Tensor>, kind: Kind) -> Result<Tensor> {
        let mut values = values.f_to_kind(kind)?;
        let Some(field) = self.byte_field() else { return Ok(values) };
        if field.factor != 1. {
            values = values.f_mul_scalar_(f64::from(field.factor))?;
        }
        let Some(scales) = scales else { return Ok(values) };
        let clip = f64::from(OBSERVATION_CLIP);
        Ok(values.f_sub_(&scales.f_select(1, 0)?)?.f_div_(&scales.f_select(1, 1)?)?.f_clamp_(-clip, clip)?)
    }

    /// [`upload`](Self::upload) and [`prepare`](Self::prepare) for a trace.
    pub fn prepare_traced(&self, leaves: &[Tensor], scales: &[Scale]) -> Result<Tensor> {
        let fields = self.fields.iter().map(|field| field.read_traced(leaves, scales)).collect::<Result<Vec<_>>>()?;
        let rows = Tensor::f_cat(&fields, 1)?;
        match self.kind.image() {
            Some(image) => Ok(channels_last(&rows, image)?.f_permute([0, 3, 1, 2])?),
            None => Ok(rows),
        }
    }
}

/// Rearranges `[n, frames * height * width * channels]` as `[n, height, width, depth]`.
fn channels_last(rows: &Tensor, image: Image) -> Result<Tensor> {
    let [frames, height, width, channels] = [image.frames, image.height, image.width, image.channels].map(|n| n as i64);
    let pixels = rows.f_view([-1, frames, height, width, channels])?.f_permute([0, 2, 3, 1, 4])?;
    Ok(pixels.f_contiguous()?.f_view([-1, height, width, frames * channels])?)
}

#[cfg(test)]
mod tests {
    use rljob_core::space::Space;

    use super::*;

    #[test]
    fn the_frames_kernel_matches_its_definition() {
        for (frames, channels) in [(1, 3), (4, 1), (2, 3), (3, 1)] {
            let space =
                Space::Box { dtype: Dtype::U8, shape: vec![frames, 5, 7, channels], low: vec![0.], high: vec![255.] };
            let kind = StreamKind::Nature(Image { frames, height: 5, width: 7, channels });
            let stream = Stream { kind, fields: vec![Field::new(0, &space.leaves()[0], kind, None)] };
            let bytes = Tensor::arange(2 * stream.width() as i64, (Kind::Int64, Device::Cpu)).remainder(251);
            let rows = bytes.to_kind(Kind::Uint8).view([2, -1]);
            let [kernel, definition] = [Backend::new, Backend::without_kernels]
                .map(|new| stream.prepare(&rows, None, new(Device::Cpu)).unwrap());
            assert!(
                kernel.equal(&definition),
                "edit rljob_kernels::frames too, or turn off Kernel::Frames in Backend::uses"
            );
            let expected =
                rows.view([2, frames as i64, 5, 7, channels as i64]).permute([0, 1, 4, 2, 3]).reshape([2, -1, 5, 7]);
            assert!((kernel * 255.).round().equal(&expected.to_kind(Kind::Float)));
        }
    }
}
