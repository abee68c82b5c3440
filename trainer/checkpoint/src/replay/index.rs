//! The file that lists one shard's segments, oldest first, with their priorities.

use std::{collections::HashMap, sync::Arc};

use bytes::Bytes;
use rljob_core::arrays::{Array, Arrays, Element, Values};
use rljob_replay::StoredAt;

use crate::{error::Error, tensors};

/// The version of the format of indexes and chunks that this release writes and reads.
const VERSION: u64 = 1;

#[derive(Clone, Debug, PartialEq)]
pub struct IndexEntry {
    pub at: StoredAt,
    pub steps: usize,
    /// One for each of the segment's items.
    pub priorities: Vec<f32>,
}

/// Writes safetensors. `chunks` has the chunks' names, one on each line. `segments` has four numbers for each segment:
/// its chunk, its index there, its steps and its items.
pub fn encode(entries: &[IndexEntry]) -> Bytes {
    fn array<T: Element>(name: &str, values: &[T]) -> (String, Array) {
        (name.into(), Array { shape: vec![values.len()], values: Values::from_slice(values) })
    }
    let (mut names, mut numbers, mut rows) = (Vec::new(), HashMap::new(), Vec::new());
    for IndexEntry { at, steps, priorities } in entries {
        let number = *numbers.entry(&at.chunk).or_insert_with(|| {
            names.push(&*at.chunk);
            names.len() - 1
        });
        rows.extend([number, at.index, *steps, priorities.len()].map(|value| value as u32));
    }
    let priorities: Vec<_> = entries.iter().flat_map(|entry| entry.priorities.iter().copied()).collect();
    let arrays = Arrays::from([
        array("version", &[VERSION]),
        array("chunks", names.join("\n").as_bytes()),
        array("segments", &rows),
        array("priorities", &priorities),
    ]);
    tensors::encode(&arrays).into()
}

pub fn decode(bytes: &[u8]) -> Result<Vec<IndexEntry>, Error> {
    let arrays = tensors::decode(bytes).map_err(Error::Damaged)?;
    if let Some(&[found]) = column::<u64>(&arrays, "version").filter(|found| *found != [VERSION]) {
        return Err(Error::TooNew { found, supported: VERSION });
    }
    entries(&arrays).ok_or_else(|| Error::Damaged("its lists do not agree".into()))
}

fn column<'a, T: Element>(arrays: &'a Arrays, name: &str) -> Option<&'a [T]> {
    arrays.get(name)?.values.as_slice()
}

fn entries(arrays: &Arrays) -> Option<Vec<IndexEntry>> {
    let names: Vec<Arc<str>> = str::from_utf8(column(arrays, "chunks")?).ok()?.lines().map(Arc::from).collect();
    let mut priorities = column::<f32>(arrays, "priorities")?;
    let entry = |row: &[u32; 4]| {
        let [chunk, index, steps, items] = row.map(|value| value as usize);
        let chunk = names.get(chunk).filter(|name| name.bytes().all(|byte| byte.is_ascii_hexdigit()))?.clone();
        Some(IndexEntry { at: StoredAt { chunk, index }, steps, priorities: priorities.split_off(..items)?.into() })
    };
    column::<u32>(arrays, "segments")?.as_chunks().0.iter().map(entry).collect()
}
