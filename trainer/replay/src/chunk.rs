//! Encodes segments as the named arrays of one file, and decodes them again.
//!
//! `headers` has one row for each segment. Every other array holds the values of all segments, one after another.

use std::sync::{Arc, OnceLock};

use rljob_core::{
    arrays::{Array, Arrays, Element, Values},
    env::Ending,
};

use crate::{frames::Observations, items::ReplayLayout, segment::Segment};

/// The unroll's id, whether the segment begins its episode, its ending, its steps and its distinct frames.
type Header = [u64; 5];

pub fn encode(segments: &[Arc<Segment>]) -> Arrays {
    fn column<'a, T: Element>(name: &str, parts: impl Iterator<Item = &'a [T]>) -> (String, Array) {
        let values = Values::from_slice(&parts.collect::<Vec<_>>().concat());
        (name.into(), Array { shape: vec![values.count()], values })
    }
    let header = |it: &Arc<Segment>| -> Header {
        [it.unroll_id, it.is_first.into(), it.ending as u64, it.steps() as u64, it.observations.frames.len() as u64]
    };
    let headers: Vec<_> = segments.iter().map(header).collect();
    let frames = || segments.iter().flat_map(|it| &it.observations.frames);
    let frame_sizes: Vec<_> = frames().map(|frame| frame.len() as u32).collect();
    Arrays::from([
        column("headers", headers.iter().map(|header| &header[..])),
        column("actions", segments.iter().map(|it| &*it.actions)),
        column("rewards", segments.iter().map(|it| &*it.rewards)),
        column("states", segments.iter().map(|it| &*it.states)),
        column("stored", segments.iter().map(|it| &*it.stored)),
        column("small_leaves", segments.iter().map(|it| &*it.observations.small)),
        column("frame_indices", segments.iter().map(|it| &*it.observations.indices)),
        column("frame_sizes", [&frame_sizes[..]].into_iter()),
        column("frames", frames().map(|frame| &**frame)),
    ])
}

/// Returns `None` unless the arrays hold whole segments of this layout.
pub fn decode(layout: &ReplayLayout, arrays: &Arrays) -> Option<Vec<Segment>> {
    fn column<'a, T: Element>(arrays: &'a Arrays, name: &str) -> Option<&'a [T]> {
        arrays.get(name)?.values.as_slice()
    }
    let [mut actions, mut rewards, mut states] =
        ["actions", "rewards", "states"].map(|name| column::<f32>(arrays, name));
    let [mut small, mut frame_bytes] = ["small_leaves", "frames"].map(|name| column::<u8>(arrays, name));
    let [mut indices, mut sizes] = ["frame_indices", "frame_sizes"].map(|name| column::<u32>(arrays, name));
    let mut stored = Some(column::<u8>(arrays, "stored").unwrap_or_default());
    fn take<'a, T>(column: &mut Option<&'a [T]>, count: usize) -> Option<&'a [T]> {
        column.as_mut()?.split_off(..count)
    }

    let mut segments = Vec::new();
    for &[unroll_id, is_first, ending, steps, frame_count] in column::<u64>(arrays, "headers")?.as_chunks().0 {
        let rows = Some(steps as usize).filter(|steps| (1..=layout.schema.length).contains(steps))? + 1;
        let frames = take(&mut sizes, frame_count as usize)?.iter();
        let frames: Vec<Arc<[u8]>> =
            frames.map(|&size| take(&mut frame_bytes, size as usize).map(Arc::from)).collect::<Option<_>>()?;
        let indices = take(&mut indices, rows * layout.frames.frames.len())?;
        let mut slots = indices.iter().zip(layout.frames.frames.iter().cycle());
        if !slots.all(|(&index, slot)| frames.get(index as usize).is_some_and(|frame| frame.len() == slot.len())) {
            return None;
        }
        let small = take(&mut small, rows * layout.frames.small_bytes())?.into();
        segments.push(Segment {
            unroll_id,
            is_first: is_first != 0,
            ending: Ending::from_byte(ending.try_into().ok()?)?,
            observations: Observations { small, frames, indices: indices.into() },
            actions: take(&mut actions, rows * layout.schema.action_width)?.into(),
            rewards: take(&mut rewards, rows)?.into(),
            states: take(&mut states, 2 * layout.schema.state_size)?.into(),
            stored: take(&mut stored, (rows - 1) * layout.stored_bytes())?.into(),
            stored_at: OnceLock::new(),
        });
    }
    Some(segments)
}
