//! Each frame of a stack is stored once, and evicted steps give their memory back.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    cell::Cell,
};

use rljob_replay::{ItemKind, ReplayShard, observation_size};

use crate::simulation::{FRAME_BYTES, Simulation, layout, observation_space};

thread_local! {
    /// The number of allocations of about one frame that this thread holds.
    static FRAMES: Cell<isize> = const { Cell::new(0) };
}

struct CountingFrames;

fn count(layout: Layout, change: isize) {
    // A shared frame also holds two counts of references.
    if layout.size() == FRAME_BYTES + 2 * size_of::<usize>() {
        FRAMES.set(FRAMES.get() + change);
    }
}

// SAFETY: every call is passed on to the system's allocator.
#[expect(unsafe_code)]
unsafe impl GlobalAlloc for CountingFrames {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout, 1);
        // SAFETY: the caller's guarantees are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        count(layout, -1);
        // SAFETY: the caller's guarantees are the same.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: CountingFrames = CountingFrames;

#[test]
fn a_full_shard_holds_one_frame_for_each_step_and_one_stack_for_each_environment() {
    for kind in [ItemKind::Transition { n_steps: 3 }, ItemKind::Sequence { burn_in: 6 }] {
        let mut simulation = Simulation::new(1, 2, 0.);
        let batches: Vec<_> = (0..100).map(|_| simulation.collect()).collect();
        let before = FRAMES.get();
        let mut shard = ReplayShard::new(layout(kind), 240, 0.);
        batches.iter().for_each(|unrolls| shard.insert(unrolls, &[], 0.));
        assert_eq!((shard.summary().steps, FRAMES.get() - before), (240, 240 + 2 * 4));
    }
}

#[test]
fn a_step_counts_as_one_frame_only_if_the_frames_really_move_along() {
    let mut unrolls = Simulation::new(1, 2, 0.).collect();
    let new_bytes = |unrolls: &_| observation_size(&observation_space(), Some(unrolls)).new as usize;
    assert_eq!(new_bytes(&unrolls), 4 + FRAME_BYTES);
    (0u32..)
        .zip(unrolls.observations.chunks_mut(4))
        .for_each(|(index, bytes)| bytes.copy_from_slice(&index.to_le_bytes()));
    assert_eq!(new_bytes(&unrolls), 4 + 4 * FRAME_BYTES);
}
