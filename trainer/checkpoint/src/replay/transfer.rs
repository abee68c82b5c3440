//! Encodes segments that one rank hands to another.

use std::sync::Arc;

use rljob_core::arrays::{Array, Values};
use rljob_replay::{ReplayLayout, SavedSegment, chunk};

use super::LoadedSegments;
use crate::tensors;

const PRIORITIES: &str = "priorities";
/// The array of the number of priorities that each segment has.
const ITEMS: &str = "items";

/// None of the segments may have been evicted.
pub fn encode_segments(saved: &[SavedSegment]) -> Vec<u8> {
    let segments: Vec<Arc<_>> = saved.iter().filter_map(|it| it.segment.upgrade()).collect();
    let priorities: Vec<f32> = saved.iter().flat_map(|it| it.priorities.iter().copied()).collect();
    let items: Vec<u32> = saved.iter().map(|it| it.priorities.len() as u32).collect();
    let mut arrays = chunk::encode(&segments);
    for (name, values) in [(PRIORITIES, Values::from_slice(&priorities)), (ITEMS, Values::from_slice(&items))] {
        arrays.insert(name.into(), Array { shape: vec![values.count()], values });
    }
    tensors::encode(&arrays)
}

pub fn decode_segments(bytes: &[u8], layout: &ReplayLayout) -> Option<LoadedSegments> {
    let arrays = tensors::decode(bytes).ok()?;
    let mut priorities: &[f32] = arrays.get(PRIORITIES)?.values.as_slice()?;
    let items: &[u32] = arrays.get(ITEMS)?.values.as_slice()?;
    let segments = chunk::decode(layout, &arrays)?.into_iter().zip(items);
    segments.map(|(segment, &items)| Some((segment, priorities.split_off(..items as usize)?.into()))).collect()
}
