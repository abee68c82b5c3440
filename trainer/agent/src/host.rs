//! Moving numbers between slices and tensors.

use std::ops::Range;

use rljob_torch::{
    device::{staging, upload},
    host_slice_mut,
};
use tch::{Device, Tensor, kind::Element};

use crate::{census, error::Result};

/// `[sources, width]` on the device, each row of which `fill` writes in full from its source.
pub fn matrix<T: Element>(
    sources: &[&[u8]],
    width: usize,
    device: Device,
    mut fill: impl FnMut(&[u8], &mut [T]),
) -> Result<Tensor> {
    let mut matrix = staging([sources.len() as i64, width as i64], T::KIND, device)?;
    host_slice_mut(&mut matrix).chunks_mut(width).zip(sources).for_each(|(row, source)| fill(source, row));
    Ok(upload(matrix, device)?)
}

pub fn vector<T: Element>(values: &[T], device: Device) -> Result<Tensor> {
    Ok(upload(Tensor::f_from_slice(values)?, device)?)
}

/// All of a tensor's values, in row-major order. On a GPU this waits for them, as nothing else does.
pub fn read<T: Element + Copy>(tensor: &Tensor) -> Result<Vec<T>> {
    census::count_read();
    let mut values = vec![T::ZERO; tensor.numel()];
    tensor.f_detach()?.f_to_kind(T::KIND)?.f_copy_data(&mut values, tensor.numel())?;
    Ok(values)
}

pub fn index(positions: impl Iterator<Item = usize>, device: Device) -> Result<Tensor> {
    vector(&positions.map(|at| at as i64).collect::<Vec<_>>(), device)
}

/// A view of part of the first axis. The whole of it needs no view, and so no work in the backward pass.
pub fn rows(tensor: &Tensor, range: Range<usize>) -> Result<Tensor> {
    if range == (0..tensor.size()[0] as usize) {
        return Ok(tensor.shallow_clone());
    }
    Ok(tensor.f_narrow(0, range.start as i64, range.len() as i64)?)
}
