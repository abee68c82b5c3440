//! Observations that are stacks of frames, held by reference to the messages in which their frames arrived.
//!
//! Consecutive observations of an environment share all but their newest frame. A learner therefore copies a frame
//! only when a network needs it, and a GPU builds the stacks from frames that it already has.

use std::{
    any::Any,
    collections::HashMap,
    fmt,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use bytes::Bytes;

static COPIED_BYTES: AtomicU64 = AtomicU64::new(0);

/// Returns the number of bytes that this process has copied out of frames.
pub fn copied_bytes() -> u64 {
    COPIED_BYTES.load(Relaxed)
}

/// Frames of one size that arrived together.
pub struct FrameBlock {
    bytes: Bytes,
    frame_bytes: usize,
    /// The block's copies on GPUs, which are freed with it. Only the code that uploads frames knows their type.
    pub device_copies: Mutex<Vec<Box<dyn Any + Send>>>,
}

impl FrameBlock {
    /// `bytes` must hold a whole number of frames.
    pub fn new(bytes: Bytes, frame_bytes: usize) -> Arc<Self> {
        assert!(frame_bytes > 0 && bytes.len().is_multiple_of(frame_bytes), "a block has whole frames");
        Arc::new(Self { bytes, frame_bytes, device_copies: Mutex::default() })
    }

    pub fn frames(self: &Arc<Self>) -> impl ExactSizeIterator<Item = Frame> {
        (0..self.count()).map(|index| Frame { block: self.clone(), index })
    }

    pub fn count(&self) -> usize {
        self.bytes.len() / self.frame_bytes
    }

    pub fn frame_bytes(&self) -> usize {
        self.frame_bytes
    }

    /// Returns one frame, for the caller to copy.
    pub fn read(&self, index: usize) -> &[u8] {
        COPIED_BYTES.fetch_add(self.frame_bytes as u64, Relaxed);
        &self.bytes[index * self.frame_bytes..][..self.frame_bytes]
    }
}

#[derive(Clone)]
pub struct Frame {
    pub block: Arc<FrameBlock>,
    pub index: usize,
}

impl Frame {
    /// Returns the frame's bytes, for the caller to copy.
    pub fn read(&self) -> &[u8] {
        self.block.read(self.index)
    }
}

/// One packed observation, as its frames from the oldest to the newest. A clone copies no frame.
#[derive(Clone)]
pub struct FrameStack(Arc<[Frame]>);

impl FromIterator<Frame> for FrameStack {
    fn from_iter<I: IntoIterator<Item = Frame>>(frames: I) -> Self {
        Self(frames.into_iter().collect())
    }
}

impl FrameStack {
    /// Returns a stack for each `depth` frames of `block`.
    pub fn split(block: &Arc<FrameBlock>, depth: usize) -> Vec<Self> {
        let mut frames = block.frames();
        (0..block.count() / depth).map(|_| frames.by_ref().take(depth).collect()).collect()
    }

    pub fn frames(&self) -> &[Frame] {
        &self.0
    }

    pub fn byte_count(&self) -> usize {
        self.0.iter().map(|frame| frame.block.frame_bytes).sum()
    }

    /// Appends the packed observations of `stacks` to `packed`.
    pub fn pack_into(stacks: &[Self], packed: &mut Vec<u8>) {
        packed.reserve(stacks.iter().map(Self::byte_count).sum());
        stacks.iter().flat_map(Self::frames).for_each(|frame| packed.extend_from_slice(frame.read()));
    }

    pub fn pack(stacks: &[Self]) -> Vec<u8> {
        let mut packed = Vec::new();
        Self::pack_into(stacks, &mut packed);
        packed
    }

    /// Returns the size that all frames of `stacks` have, or `None` if they differ or there are none.
    pub fn frame_bytes<'a>(stacks: impl IntoIterator<Item = &'a Self>) -> Option<usize> {
        let mut sizes = stacks.into_iter().flat_map(Self::frames).map(|frame| frame.block.frame_bytes);
        sizes.next().filter(|&first| sizes.all(|size| size == first))
    }

    /// Returns each frame of `stacks` once, and for each frame of each stack its position in that list.
    pub fn distinct_frames(stacks: &[Self]) -> (Vec<&Frame>, Vec<u32>) {
        let (mut distinct, mut known) = (Vec::new(), HashMap::new());
        let positions = stacks.iter().flat_map(Self::frames).map(|frame| {
            *known.entry((Arc::as_ptr(&frame.block), frame.index)).or_insert_with(|| {
                distinct.push(frame);
                distinct.len() as u32 - 1
            })
        });
        let positions = positions.collect();
        (distinct, positions)
    }
}

impl PartialEq for FrameStack {
    fn eq(&self, other: &Self) -> bool {
        Self::pack(std::slice::from_ref(self)) == Self::pack(std::slice::from_ref(other))
    }
}

impl fmt::Debug for FrameStack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} frames", self.0.len())
    }
}
