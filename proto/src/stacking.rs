//! Observations that are stacks of frames travel as their new frames, and are stacked again on arrival.
//!
//! The sender compares the bytes, so it holds for any environment and any way of filling a stack at a reset.

use std::collections::HashMap;

use bytes::Bytes;
use rljob_core::space::Space;

use crate::{
    MAX_MESSAGE_BYTES, ProtocolError,
    chunks::MAX_ASSEMBLED_BYTES,
    packing::{pack, unpack},
    v1::{Stacking, Step},
};

/// Smaller observations are not worth a comparison.
const LEAST_BYTES: usize = 1024;
const MAX_GROUPS: u32 = 4096;

/// One group's end.
#[derive(Debug)]
pub struct FrameEncoder {
    shape: Stacking,
    last: Bytes,
}

impl FrameEncoder {
    /// `None` for a space that cannot be a stack.
    pub fn new(space: &Space, group: u32) -> Option<Self> {
        let Space::Box { shape, .. } = space else { return None };
        let &[frames @ (2..), _, ..] = &shape[..] else { return None };
        let (frames, frame_bytes) = (frames as u32, (space.bytes() / frames) as u32);
        let shape = Stacking { group, frames, frame_bytes, fresh: Bytes::new() };
        (space.bytes() >= LEAST_BYTES).then(|| Self { shape, last: Bytes::new() })
    }

    /// The next step goes to a session that has not seen the last.
    pub fn forget(&mut self) {
        self.last = Bytes::new();
    }

    pub fn trim(&mut self, step: &mut Step) {
        let (frames, frame) = (self.shape.frames, self.shape.frame_bytes as usize);
        let (size, last) = (frames as usize * frame, std::mem::replace(&mut self.last, step.observations.clone()));
        let (mut fresh, mut sent) = (Vec::new(), Vec::with_capacity(self.last.len() / frames as usize));
        for (row, stack) in self.last.chunks(size).enumerate() {
            let follows = |count: &u32| {
                let kept = last.get(row * size + *count as usize * frame..(row + 1) * size);
                kept.is_some_and(|kept| stack.starts_with(kept))
            };
            let count = [1, 0].into_iter().find(follows).unwrap_or(frames);
            fresh.push(count);
            sent.extend_from_slice(&stack[size - count as usize * frame..]);
        }
        (step.observations, step.stacking) =
            (sent.into(), Some(Stacking { fresh: pack(&fresh), ..self.shape.clone() }));
    }
}

/// A session's other end. It holds one step for each group.
#[derive(Debug, Default)]
pub struct FrameDecoder {
    last: HashMap<u32, Bytes>,
    held: usize,
}

impl FrameDecoder {
    pub fn stack(&mut self, step: &mut Step) -> Result<(), ProtocolError> {
        let Some(Stacking { group, frames, frame_bytes, fresh }) = step.stacking.take() else { return Ok(()) };
        let (fresh, frame) = (unpack::<u32>(&fresh)?, frame_bytes as usize);
        let (size, last) = (frames as usize * frame, self.last.remove(&group).unwrap_or_default());
        self.held -= last.len();
        let total = size.saturating_mul(fresh.len());
        if group >= MAX_GROUPS || total > MAX_MESSAGE_BYTES || self.held + total > MAX_ASSEMBLED_BYTES {
            return Err(ProtocolError::new("the stacked observations are over the limit"));
        }
        let misfit = || ProtocolError::new("the frames do not add up to whole stacks");
        let (mut stacks, mut sent) =
            (Vec::with_capacity(total.min(last.len() + step.observations.len())), &step.observations[..]);
        for (row, count) in fresh.into_iter().enumerate() {
            let new = count.min(frames) as usize * frame;
            if new < size {
                stacks.extend_from_slice(last.get(row * size + new..(row + 1) * size).ok_or_else(misfit)?);
            }
            stacks.extend_from_slice(sent.split_off(..new).ok_or_else(misfit)?);
        }
        if !sent.is_empty() {
            return Err(misfit());
        }
        step.observations = stacks.into();
        self.held += total;
        self.last.insert(group, step.observations.clone());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use rljob_core::space::Dtype;

    use super::*;

    #[test]
    fn only_new_frames_travel_and_any_stacks_arrive_whole() {
        let space = Space::Box { dtype: Dtype::U8, shape: vec![4, 16, 16], low: vec![0.], high: vec![255.] };
        let (mut trimmer, mut stacker) = (FrameEncoder::new(&space, 7).unwrap(), FrameDecoder::default());
        let steps: [(&[u8], usize); 6] = [
            (&[1, 2, 3, 4, 9, 9, 9, 9], 8),
            (&[2, 3, 4, 5, 9, 9, 9, 8], 2),
            // An unroll begins where the last one ended.
            (&[2, 3, 4, 5, 9, 9, 9, 8], 0),
            (&[7, 7, 7, 7, 9, 9, 8, 6], 5),
            (&[7, 7, 7, 1], 1),
            (&[7, 7, 1, 2, 9, 9, 8, 6], 5),
        ];
        for (frames, sent) in steps {
            let whole =
                Step { observations: frames.iter().flat_map(|&frame| [frame; 256]).collect(), ..Step::default() };
            let mut step = whole.clone();
            trimmer.trim(&mut step);
            assert_eq!(step.observations.len(), sent * 256);
            assert_eq!(FrameDecoder::default().stack(&mut step.clone()).is_ok(), sent == frames.len());
            stacker.stack(&mut step).unwrap();
            assert!(step == whole);
        }
    }
}
