//! Delta encoding of frame stacks: the actor sends only a stack's new frames, and the learner rebuilds the stack.
//!
//! The encoder finds the new frames by comparing bytes, so it works for any environment and any way of filling a stack
//! at a reset.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use bytes::Bytes;
use rljob_core::{
    frames::{FrameBlock, FrameStack},
    space::Space,
};

use crate::{
    MAX_MESSAGE_BYTES, ProtocolError,
    chunks::MAX_ASSEMBLED_BYTES,
    packing::{pack, unpack},
    v1::{Stacking, Step},
};

/// Smaller observations are sent whole, since comparing them would cost more than it saves.
const MIN_OBSERVATION_BYTES: usize = 1024;
/// Smaller frames, such as the rows of a single image, are not worth a reference each.
const MIN_SHARED_FRAME_BYTES: usize = 1024;
/// A group's stacks are copied once they keep this many times their own size in memory. That happens where some
/// environments go on showing the frames of old messages.
const MAX_RETENTION: usize = 2;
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
        let &[frames @ (1..), _, ..] = &shape[..] else { return None };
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
    /// The observations of each group's previous step, and their size.
    previous: HashMap<u32, (Vec<FrameStack>, usize)>,
    /// The total size of `previous`.
    stored_bytes: usize,
}

fn mismatch() -> ProtocolError {
    ProtocolError::new("the frames do not add up to whole stacks")
}

impl FrameDecoder {
    /// Takes the frames out of `step`, and returns its whole stacks. Returns `None` for a step that is not encoded.
    pub fn decode(&mut self, step: &mut Step) -> Result<Option<Vec<FrameStack>>, ProtocolError> {
        let Some(Stacking { group, frames, frame_bytes, fresh }) = step.stacking.take() else { return Ok(None) };
        let counts: Vec<_> = unpack::<u32>(&fresh)?.into_iter().map(|count| count.min(frames) as usize).collect();
        let (depth, frame_bytes) = (frames as usize, frame_bytes as usize);
        let stack_bytes = depth * frame_bytes;
        let (previous, previous_bytes) = self.previous.remove(&group).unwrap_or_default();
        self.stored_bytes -= previous_bytes;
        let total_bytes = stack_bytes.saturating_mul(counts.len());
        if group >= MAX_GROUPS
            || total_bytes > MAX_MESSAGE_BYTES
            || self.stored_bytes + total_bytes > MAX_ASSEMBLED_BYTES
        {
            return Err(ProtocolError::new("the stacked observations are over the limit"));
        }
        let new_frames = std::mem::take(&mut step.observations);
        if stack_bytes < MIN_OBSERVATION_BYTES || new_frames.len() != counts.iter().sum::<usize>() * frame_bytes {
            return Err(mismatch());
        }
        let stacks = match frame_bytes >= MIN_SHARED_FRAME_BYTES {
            true => share_frames(&previous, &FrameBlock::new(new_frames, frame_bytes), &counts, depth)?,
            false => copy_frames(&previous, new_frames, &counts, [frame_bytes, stack_bytes])?,
        };
        self.stored_bytes += total_bytes;
        self.previous.insert(group, (stacks.clone(), total_bytes));
        Ok(Some(stacks))
    }
}

/// Returns stacks that refer to the frames of `previous` and of `new`. Row `i` has `counts[i]` new frames.
fn share_frames(
    previous: &[FrameStack],
    new: &Arc<FrameBlock>,
    counts: &[usize],
    depth: usize,
) -> Result<Vec<FrameStack>, ProtocolError> {
    let (mut new_frames, mut stacks) = (new.frames(), Vec::with_capacity(counts.len()));
    for (row, &count) in counts.iter().enumerate() {
        let fits =
            |old: &&FrameStack| old.frames().len() == depth && old.frames()[0].block.frame_bytes() == new.frame_bytes();
        let kept =
            if count < depth { &previous.get(row).filter(fits).ok_or_else(mismatch)?.frames()[count..] } else { &[] };
        stacks.push(kept.iter().cloned().chain(new_frames.by_ref().take(count)).collect());
    }
    let mut seen = HashSet::new();
    let blocks = stacks.iter().flat_map(FrameStack::frames).map(|frame| &frame.block);
    let retained: usize = blocks.filter(|block| seen.insert(Arc::as_ptr(block))).map(|block| block.count()).sum();
    if retained <= MAX_RETENTION * depth * stacks.len() {
        return Ok(stacks);
    }
    Ok(FrameStack::split(&FrameBlock::new(FrameStack::pack(&stacks).into(), new.frame_bytes()), depth))
}

/// Like [`share_frames`], but each stack is one piece of a new block.
fn copy_frames(
    previous: &[FrameStack],
    mut new_frames: Bytes,
    counts: &[usize],
    [frame_bytes, stack_bytes]: [usize; 2],
) -> Result<Vec<FrameStack>, ProtocolError> {
    if new_frames.len() == counts.len() * stack_bytes {
        return Ok(FrameStack::split(&FrameBlock::new(new_frames, stack_bytes), 1));
    }
    let mut packed = Vec::new();
    for (row, new_bytes) in counts.iter().map(|count| count * frame_bytes).enumerate() {
        if new_bytes < stack_bytes {
            let Some([old]) = previous.get(row).map(FrameStack::frames) else { return Err(mismatch()) };
            packed.extend_from_slice(old.read().get(new_bytes..stack_bytes).ok_or_else(mismatch)?);
        }
        packed.extend_from_slice(&new_frames.split_to(new_bytes));
    }
    Ok(FrameStack::split(&FrameBlock::new(packed.into(), stack_bytes), 1))
}

#[cfg(test)]
mod tests {
    use rljob_core::space::Dtype;

    use super::*;

    /// Returns the two sides for stacks of four square frames.
    fn codec(side: usize) -> (FrameEncoder, FrameDecoder) {
        let space = Space::Box { dtype: Dtype::U8, shape: vec![4, side, side], low: vec![0.], high: vec![255.] };
        (FrameEncoder::new(&space, 7).unwrap(), FrameDecoder::default())
    }

    /// Returns a step in which each frame is filled with one of `values`.
    fn step_of(values: &[u8], side: usize) -> Step {
        Step { observations: values.iter().flat_map(|&value| vec![value; side * side]).collect(), ..Step::default() }
    }

    #[test]
    fn only_new_frames_are_sent_and_every_stack_is_restored() {
        let steps: [(&[u8], usize); 6] = [
            (&[1, 2, 3, 4, 9, 9, 9, 9], 8),
            (&[2, 3, 4, 5, 9, 9, 9, 8], 2),
            // An unroll begins where the last one ended.
            (&[2, 3, 4, 5, 9, 9, 9, 8], 0),
            (&[7, 7, 7, 7, 9, 9, 8, 6], 5),
            (&[7, 7, 7, 1], 1),
            (&[7, 7, 1, 2, 9, 9, 8, 6], 5),
        ];
        // Frames of the first size are copied, and those of the second are shared.
        for side in [16, 32] {
            let (mut encoder, mut decoder) = codec(side);
            for (frames, sent) in steps {
                let whole = step_of(frames, side);
                let mut step = whole.clone();
                encoder.encode(&mut step);
                assert_eq!(step.observations.len(), sent * side * side);
                assert_eq!(FrameDecoder::default().decode(&mut step.clone()).is_ok(), sent == frames.len());
                assert!(FrameStack::pack(&decoder.decode(&mut step).unwrap().unwrap()) == whole.observations);
            }
        }
    }

    #[test]
    fn environments_that_stand_still_do_not_keep_old_messages_in_memory() {
        let (mut encoder, mut decoder) = codec(32);
        for time in 0..32u8 {
            // Environment `row` stops changing at the step `row`.
            let values: Vec<_> = (0..32).flat_map(|row| (0..4).map(move |frame| time.min(row) + frame)).collect();
            let mut step = step_of(&values, 32);
            encoder.encode(&mut step);
            let stacks = decoder.decode(&mut step).unwrap().unwrap();
            assert!(FrameStack::pack(&stacks) == step_of(&values, 32).observations);
            let blocks = stacks.iter().flat_map(FrameStack::frames).map(|frame| &frame.block);
            let sizes: HashMap<_, _> = blocks.map(|block| (Arc::as_ptr(block), block.count())).collect();
            assert!(sizes.values().sum::<usize>() <= 2 * values.len());
        }
    }
}
