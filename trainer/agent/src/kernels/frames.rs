//! Converts stacks of frames from bytes to floats with their channels last.

use rljob_kernels::frames;
use rljob_torch::{host_slice, host_slice_mut};
use tch::{Device, Kind, Tensor};

use crate::error::Result;

/// Converts `[n, frames * height * width * channels]` bytes to `[n, depth, height, width]` floats, times `factor`.
pub fn interleave(stacks: &Tensor, [frames, height, width, channels]: [usize; 4], factor: f32) -> Result<Tensor> {
    let shape = [stacks.size2()?.0, height as i64, width as i64, (frames * channels) as i64];
    let mut images = Tensor::f_empty(shape, (Kind::Float, Device::Cpu))?;
    // SAFETY: `images` is new, so it shares no memory with `stacks`, and no other operation runs while the slices live.
    let (bytes, values) = unsafe { (host_slice(stacks), host_slice_mut(&mut images)) };
    frames::interleave(bytes, [frames, height * width, channels], factor, values);
    Ok(images.f_permute([0, 3, 1, 2])?)
}
