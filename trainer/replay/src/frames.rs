//! Stores consecutive observations so that a frame that several of them share is kept once.
//!
//! Shared frames are found by comparing bytes, so this works for any environment and any way of filling a stack.

use std::{ops::Range, sync::Arc};

use rljob_config::settings::ObservationSize;
use rljob_core::{env::Ending, space::Space, unrolls::Unrolls};

/// A smaller frame is not worth its bookkeeping.
const MIN_FRAME_BYTES: usize = 256;
/// A longer first axis is taken for the rows of one image.
const MAX_STACK: usize = 16;

/// Divides a packed observation into frames, which can be shared, and small leaves, which are copied.
#[derive(Clone, Debug)]
pub struct FrameLayout {
    pub bytes: usize,
    pub frames: Vec<Range<usize>>,
    small: Vec<Range<usize>>,
    /// The indices in `frames` of each large leaf.
    stacks: Vec<Range<usize>>,
}

impl FrameLayout {
    pub fn new(space: &Space) -> Self {
        let mut layout = Self { bytes: space.bytes(), frames: Vec::new(), small: Vec::new(), stacks: Vec::new() };
        for leaf in space.leaves() {
            let bytes = leaf.elements() * leaf.dtype.bytes();
            if bytes < MIN_FRAME_BYTES {
                layout.small.push(leaf.offset..leaf.offset + bytes);
                continue;
            }
            let count = match leaf.shape[..] {
                [count @ ..=MAX_STACK, _, ..] if bytes / count >= MIN_FRAME_BYTES => count,
                _ => 1,
            };
            layout.stacks.push(layout.frames.len()..layout.frames.len() + count);
            let start = |index: usize| leaf.offset + index * (bytes / count);
            layout.frames.extend((0..count).map(|index| start(index)..start(index + 1)));
        }
        layout
    }

    pub fn small_bytes(&self) -> usize {
        self.small.iter().map(Range::len).sum()
    }
}

/// Consecutive observations of one episode.
#[derive(Debug, Default)]
pub struct Observations {
    /// The small leaves of each observation.
    pub small: Vec<u8>,
    pub frames: Vec<Arc<[u8]>>,
    /// For each observation, the index in `frames` of each of its frames.
    pub indices: Vec<u32>,
}

impl Observations {
    pub fn new<'a>(layout: &FrameLayout, observations: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let mut stored = Self::default();
        observations.into_iter().for_each(|observation| stored.push(layout, observation));
        stored.small.shrink_to_fit();
        stored.frames.shrink_to_fit();
        stored.indices.shrink_to_fit();
        stored
    }

    fn push(&mut self, layout: &FrameLayout, observation: &[u8]) {
        layout.small.iter().for_each(|range| self.small.extend_from_slice(&observation[range.clone()]));
        let count = layout.frames.len();
        for range in &layout.frames {
            let frame = &observation[range.clone()];
            // In turn: a stack that moved on, one that stood still, one whose newest frame is first, and a repeat.
            let earlier = [count - 1, count, count + 1, 1].map(|distance| self.indices.len().checked_sub(distance));
            let mut candidates = earlier.into_iter().flatten().filter_map(|at| self.indices.get(at).copied());
            let index = candidates.find(|&index| *self.frames[index as usize] == *frame).unwrap_or_else(|| {
                self.frames.push(frame.into());
                self.frames.len() as u32 - 1
            });
            self.indices.push(index);
        }
    }

    /// Replaces the frames of the first observation by equal ones of the last observation of `previous`.
    pub fn share_with(&mut self, layout: &FrameLayout, previous: &Self) {
        let count = layout.frames.len();
        for (&own, &other) in self.indices.iter().zip(&previous.indices[previous.indices.len() - count..]) {
            let (own, other) = (&mut self.frames[own as usize], &previous.frames[other as usize]);
            if own == other {
                own.clone_from(other);
            }
        }
    }

    /// Writes the packed observation with this index.
    pub fn read(&self, layout: &FrameLayout, index: usize, observation: &mut [u8]) {
        let mut small = &self.small[index * layout.small_bytes()..];
        for range in &layout.small {
            observation[range.clone()].copy_from_slice(small.split_off(..range.len()).expect("every leaf is stored"));
        }
        for (range, &frame) in layout.frames.iter().zip(&self.indices[index * layout.frames.len()..]) {
            observation[range.clone()].copy_from_slice(&self.frames[frame as usize]);
        }
    }
}

/// Returns how many bytes each step adds, as far as these unrolls show which leaves are stacks. Without unrolls, every
/// leaf that could be a stack counts as one.
pub fn observation_size(space: &Space, unrolls: Option<&Unrolls>) -> ObservationSize {
    let layout = FrameLayout::new(space);
    let mut new_frames = vec![1; layout.stacks.len()];
    let steps = unrolls.iter().flat_map(|unrolls| unrolls.endings.iter().enumerate().map(move |step| (*unrolls, step)));
    for (unrolls, (step, _)) in steps.filter(|(_, (_, ending))| **ending == Ending::Continues) {
        let pair = &unrolls.observations[(step + step / unrolls.schema.length) * layout.bytes..][..2 * layout.bytes];
        let stored = Observations::new(&layout, pair.chunks(layout.bytes));
        let (first, second) = stored.indices.split_at(layout.frames.len());
        for (most, stack) in new_frames.iter_mut().zip(&layout.stacks) {
            let mut new: Vec<_> = second[stack.clone()].iter().filter(|index| !first.contains(index)).collect();
            new.dedup();
            *most = new.len().max(*most);
        }
    }
    let frames = new_frames.iter().zip(&layout.stacks).map(|(count, stack)| count * layout.frames[stack.start].len());
    ObservationSize { whole: layout.bytes as u64, new: (layout.small_bytes() + frames.sum::<usize>()) as u64 }
}
