//! Converts stacks of frames from bytes to floats with their channels last, in one pass where libtorch takes three.

/// Converts `[n, frames, pixels, channels]` bytes to `[n, pixels, frames, channels]` floats, times `factor`.
pub fn interleave(stacks: &[u8], [frames, pixels, channels]: [usize; 3], factor: f32, images: &mut [f32]) {
    let frame_size = pixels * channels;
    let scaled = |byte: &u8| f32::from(*byte) * factor;
    for (stack, image) in stacks.chunks_exact(frames * frame_size).zip(images.chunks_exact_mut(frames * frame_size)) {
        match (frames, channels) {
            (1, _) => image.iter_mut().zip(stack).for_each(|(value, byte)| *value = scaled(byte)),
            // This is the usual stack. With its sizes known, the loop is vectorized.
            (4, 1) => {
                let [a, b, c, d] = std::array::from_fn(|frame| &stack[frame * frame_size..][..frame_size]);
                for (index, pixel) in image.as_chunks_mut::<4>().0[..frame_size].iter_mut().enumerate() {
                    *pixel = [&a[index], &b[index], &c[index], &d[index]].map(scaled);
                }
            }
            _ => {
                for (frame, bytes) in stack.chunks_exact(frame_size).enumerate() {
                    for (pixel, bytes) in image.chunks_exact_mut(frames * channels).zip(bytes.chunks_exact(channels)) {
                        pixel[frame * channels..].iter_mut().zip(bytes).for_each(|(value, byte)| *value = scaled(byte));
                    }
                }
            }
        }
    }
}
