//! Copies numbers between host slices and tensors.

use std::{ops::Range, thread};

use rljob_torch::{
    device::{staging_buffer, upload},
    graph::refuse_transfer_in_capture,
    host_slice_mut,
};
use tch::{Device, Tensor, kind::Element};

use crate::{debug_counters, error::Result};

/// One thread copies frames more slowly than a GPU trains on them.
const GATHER_THREADS: usize = 4;
const BYTES_PER_THREAD: usize = 4 << 20;

/// Returns a `[sources, width]` matrix on the device. `fill` must write each row in full from its source.
pub fn matrix<S: Copy + Sync, T: Element + Send>(
    sources: &[S],
    width: usize,
    device: Device,
    fill: impl Fn(S, &mut [T]) + Sync,
) -> Result<Tensor> {
    refuse_transfer_in_capture()?;
    let mut matrix = staging_buffer([sources.len() as i64, width as i64], T::KIND, device)?;
    // SAFETY: the tensor is new, so it has no views.
    #[expect(unsafe_code)]
    let values = unsafe { host_slice_mut::<T>(&mut matrix) };
    let fill = |values: &mut [T], sources: &[S]| {
        values.chunks_mut(width).zip(sources).for_each(|(row, &source)| fill(source, row))
    };
    match (size_of_val(values) / BYTES_PER_THREAD).min(GATHER_THREADS) {
        0 | 1 => fill(values, sources),
        threads => thread::scope(|scope| {
            let rows = sources.len().div_ceil(threads);
            for (values, sources) in values.chunks_mut(rows * width).zip(sources.chunks(rows)) {
                scope.spawn(move || fill(values, sources));
            }
        }),
    }
    Ok(upload(matrix, device)?)
}

pub fn vector<T: Element>(values: &[T], device: Device) -> Result<Tensor> {
    Ok(upload(Tensor::f_from_slice(values)?, device)?)
}

/// Returns a tensor's values in row-major order. It waits for a GPU, and is the only way an update reads from one.
pub fn read<T: Element + Copy>(tensor: &Tensor) -> Result<Vec<T>> {
    refuse_transfer_in_capture()?;
    debug_counters::count_read();
    let mut values = vec![T::ZERO; tensor.numel()];
    tensor.f_detach()?.f_to_kind(T::KIND)?.f_copy_data(&mut values, tensor.numel())?;
    Ok(values)
}

/// Returns an index tensor on the device.
pub fn index(positions: impl Iterator<Item = usize>, device: Device) -> Result<Tensor> {
    vector(&positions.map(|at| at as i64).collect::<Vec<_>>(), device)
}

/// Returns a view of part of the first axis. The whole axis is returned as it is, which saves work in the backward pass.
pub fn rows(tensor: &Tensor, range: Range<usize>) -> Result<Tensor> {
    if range == (0..tensor.size()[0] as usize) {
        return Ok(tensor.shallow_clone());
    }
    Ok(tensor.f_narrow(0, range.start as i64, range.len() as i64)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_keep_their_order_when_several_threads_gather_them() {
        let marks: Vec<u8> = (0..37).collect();
        let sources: Vec<_> = marks.chunks(1).collect();
        let gathered = matrix(&sources, 1 << 19, Device::Cpu, |source, row: &mut [u8]| row.fill(source[0])).unwrap();
        assert!(gathered.equal(&Tensor::from_slice(&marks).unsqueeze(1).expand_as(&gathered)));
    }
}
