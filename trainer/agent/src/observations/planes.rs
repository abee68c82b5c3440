//! Brings frames of bytes to floats with their channels last in one pass, where libtorch on a CPU takes three.

use rljob_torch::{host_slice, host_slice_mut};
use tch::{Device, Kind, Tensor};

use super::Image;
use crate::error::Result;

/// From `[n, bytes]` to `[n, depth, height, width]`, times `factor`.
pub fn interleave(rows: &Tensor, image: Image, factor: f32) -> Result<Tensor> {
    let (Image { frames, height, width, channels }, depth) = (image, image.depth());
    let shape = [rows.size2()?.0, height as i64, width as i64, depth as i64];
    let (mut values, plane) = (Tensor::f_empty(shape, (Kind::Float, Device::Cpu))?, height * width * channels);
    let stacks = host_slice::<u8>(rows).chunks_exact(frames * plane);
    let scaled = |byte: &u8| f32::from(*byte) * factor;
    for (stack, values) in stacks.zip(host_slice_mut::<f32>(&mut values).chunks_exact_mut(frames * plane)) {
        match (frames, channels) {
            (1, _) => values.iter_mut().zip(stack).for_each(|(value, byte)| *value = scaled(byte)),
            // The usual stack, with its sizes known so that the loop is vectorised.
            (4, 1) => {
                let [a, b, c, d] = std::array::from_fn(|frame| &stack[frame * plane..][..plane]);
                for (at, pixel) in values.as_chunks_mut::<4>().0[..plane].iter_mut().enumerate() {
                    *pixel = [&a[at], &b[at], &c[at], &d[at]].map(scaled);
                }
            }
            _ => {
                for (frame, bytes) in stack.chunks_exact(plane).enumerate() {
                    for (pixel, bytes) in values.chunks_exact_mut(depth).zip(bytes.chunks_exact(channels)) {
                        pixel[frame * channels..].iter_mut().zip(bytes).for_each(|(value, byte)| *value = scaled(byte));
                    }
                }
            }
        }
    }
    Ok(values.f_permute([0, 3, 1, 2])?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_gives_what_libtorchs_permutation_does() {
        for (frames, channels) in [(1, 3), (4, 1), (2, 3), (3, 1)] {
            let bytes = Tensor::arange(2 * frames * 35 * channels, (Kind::Int64, Device::Cpu)).remainder(251);
            let rows = bytes.to_kind(Kind::Uint8).view([2, -1]);
            let image = Image { frames: frames as usize, height: 5, width: 7, channels: channels as usize };
            let expected = rows.view([2, frames, 5, 7, channels]).permute([0, 1, 4, 2, 3]).reshape([2, -1, 5, 7]);
            assert!(interleave(&rows, image, 0.5).unwrap().equal(&(expected.to_kind(Kind::Float) * 0.5)));
        }
    }
}
