//! Delta encoding of frame stacks: the actor sends only a stack's new frames, and the learner rebuilds the stack.
//!
//! The encoder finds the new frames by comparing bytes, so it works for any environment and any way of filling a stack
//! at a reset.

use std::collections::HashMap;

use bytes::Bytes;
use rljob_core::space::Space;

use crate::{
    MAX_MESSAGE_BYTES, ProtocolError,
    chunks::MAX_ASSEMBLED_BYTES,
    packing::{pack, unpack},
    v1::{Stacking, Step},
};

/// Smaller observations are sent whole, since comparing them would cost more than it saves.
const MIN_OBSERVATION_BYTES: usize = 1024;
const MAX_GROUPS: u32 = 4096;

/// The actor's side of the encoding, for one group.
#[derive(Debug)]
pub struct FrameEncoder {
    /// The fields that are the same in every step. `fresh` is empty.
    header: Stacking,
    /// The whole observations of the previous step.
    previous: Bytes,
}

impl FrameEncoder {
    /// Returns `None` if observations of `space` cannot be stacks of frames, or are too small to be worth encoding.
    pub fn new(space: &Space, group: u32) -> Option<Self> {
        let Space::Box { shape, .. } = space else { return None };
        let &[frames @ (2..), _, ..] = &shape[..] else { return None };
        let frame_bytes = (space.bytes() / frames) as u32;
        let header = Stacking { group, frames: frames as u32, frame_bytes, fresh: Bytes::new() };
        (space.bytes() >= MIN_OBSERVATION_BYTES).then(|| Self { header, previous: Bytes::new() })
    }

    /// Makes the next step carry whole stacks. Call this when that step goes to another session than the previous one.
    pub fn reset(&mut self) {
        self.previous = Bytes::new();
    }

    /// Removes from `step` the frames that the previous step already had.
    pub fn encode(&mut self, step: &mut Step) {
        let frames = self.header.frames;
        let frame_bytes = self.header.frame_bytes as usize;
        let stack_bytes = frames as usize * frame_bytes;
        let previous = std::mem::replace(&mut self.previous, step.observations.clone());
        let mut new_frame_counts = Vec::new();
        let mut new_frames = Vec::with_capacity(step.observations.len() / frames as usize);
        for (row, stack) in step.observations.chunks(stack_bytes).enumerate() {
            // Whether `stack` is the row's previous stack, shifted by `count` frames.
            let is_shifted_by = |count: &u32| {
                let kept = previous.get(row * stack_bytes + *count as usize * frame_bytes..(row + 1) * stack_bytes);
                kept.is_some_and(|kept| stack.starts_with(kept))
            };
            let count = [1, 0].into_iter().find(is_shifted_by).unwrap_or(frames);
            new_frame_counts.push(count);
            new_frames.extend_from_slice(&stack[stack_bytes - count as usize * frame_bytes..]);
        }
        step.observations = new_frames.into();
        step.stacking = Some(Stacking { fresh: pack(&new_frame_counts), ..self.header.clone() });
    }
}

/// The learner's side of the encoding, for one session.
#[derive(Debug, Default)]
pub struct FrameDecoder {
    /// The whole observations of each group's previous step.
    previous: HashMap<u32, Bytes>,
    /// The total size of `previous`.
    stored_bytes: usize,
}

impl FrameDecoder {
    /// Restores the whole stacks in `step`. A step that is not encoded is left as it is.
    pub fn decode(&mut self, step: &mut Step) -> Result<(), ProtocolError> {
        let Some(Stacking { group, frames, frame_bytes, fresh }) = step.stacking.take() else { return Ok(()) };
        let new_frame_counts = unpack::<u32>(&fresh)?;
        let frame_bytes = frame_bytes as usize;
        let stack_bytes = frames as usize * frame_bytes;
        let previous = self.previous.remove(&group).unwrap_or_default();
        self.stored_bytes -= previous.len();
        let total_bytes = stack_bytes.saturating_mul(new_frame_counts.len());
        if group >= MAX_GROUPS
            || total_bytes > MAX_MESSAGE_BYTES
            || self.stored_bytes + total_bytes > MAX_ASSEMBLED_BYTES
        {
            return Err(ProtocolError::new("the stacked observations are over the limit"));
        }
        let mismatch = || ProtocolError::new("the frames do not add up to whole stacks");
        let mut stacks = Vec::with_capacity(total_bytes.min(previous.len() + step.observations.len()));
        let mut new_frames = &step.observations[..];
        for (row, count) in new_frame_counts.into_iter().enumerate() {
            let new_bytes = count.min(frames) as usize * frame_bytes;
            if new_bytes < stack_bytes {
                let kept = previous.get(row * stack_bytes + new_bytes..(row + 1) * stack_bytes);
                stacks.extend_from_slice(kept.ok_or_else(mismatch)?);
            }
            stacks.extend_from_slice(new_frames.split_off(..new_bytes).ok_or_else(mismatch)?);
        }
        if !new_frames.is_empty() {
            return Err(mismatch());
        }
        step.observations = stacks.into();
        self.stored_bytes += total_bytes;
        self.previous.insert(group, step.observations.clone());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use rljob_core::space::Dtype;

    use super::*;

    #[test]
    fn only_new_frames_are_sent_and_every_stack_is_restored() {
        let space = Space::Box { dtype: Dtype::U8, shape: vec![4, 16, 16], low: vec![0.], high: vec![255.] };
        let (mut encoder, mut decoder) = (FrameEncoder::new(&space, 7).unwrap(), FrameDecoder::default());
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
            encoder.encode(&mut step);
            assert_eq!(step.observations.len(), sent * 256);
            assert_eq!(FrameDecoder::default().decode(&mut step.clone()).is_ok(), sent == frames.len());
            decoder.decode(&mut step).unwrap();
            assert!(step == whole);
        }
    }
}
