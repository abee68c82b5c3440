//! Builds stacks of frames on a GPU. A block of frames is uploaded when it is first needed, and stays there until the
//! host drops it, so that later steps and training find it.

use std::{
    collections::HashMap,
    sync::{Arc, PoisonError},
    thread::{self, ThreadId},
};

use rljob_core::frames::FrameBlock;
use rljob_torch::{
    Optimization,
    device::{Fence, record_use},
};
use tch::{Device, Tensor};

use super::rows::Row;
use crate::{error::Result, fallbacks, host};

struct DeviceCopy {
    /// `[frames, frame_bytes]`.
    frames: Tensor,
    /// The thread that uploaded it, and the point in that thread's stream after the upload.
    thread: ThreadId,
    uploaded: Arc<Fence>,
}

/// Returns the block's frames if `device` has them, for use on this thread.
fn cached(block: &FrameBlock, device: Device) -> Result<Option<Tensor>> {
    let copies = block.device_copies.lock().unwrap_or_else(PoisonError::into_inner);
    let mut copies = copies.iter().filter_map(|copy| copy.downcast_ref::<DeviceCopy>());
    let Some(copy) = copies.find(|copy| copy.frames.device() == device) else { return Ok(None) };
    if copy.thread != thread::current().id() {
        copy.uploaded.wait()?;
        record_use(&copy.frames)?;
    }
    Ok(Some(copy.frames.shallow_clone()))
}

/// A block from which a batch takes frames.
struct UsedBlock<'a> {
    block: &'a FrameBlock,
    /// For each frame that is needed, its row in the table of all frames on the device, once that is known.
    rows: Vec<Option<usize>>,
}

/// Returns whether to [`upload`] by frames, which holds them twice for a moment, and keeps them.
pub fn is_usable(device: Device) -> bool {
    device.is_cuda() && Optimization::FrameCache.is_enabled() && fallbacks::has_spare_memory(device)
}

/// Returns `[rows, observation bytes]` on a GPU. The stacks among `rows` all have frames of `frame_bytes`.
pub fn upload(rows: &[Row<'_>], frame_bytes: usize, device: Device) -> Result<Tensor> {
    let (mut blocks, mut positions) = (Vec::new(), HashMap::new());
    for frame in rows.iter().filter_map(|row| row.stack()).flat_map(|stack| stack.frames()) {
        let position = *positions.entry(Arc::as_ptr(&frame.block)).or_insert_with(|| {
            blocks.push(UsedBlock { block: &frame.block, rows: vec![None; frame.block.count()] });
            blocks.len() - 1
        });
        blocks[position].rows[frame.index] = Some(0);
    }

    // The table has the cached blocks, and then the frames that are uploaded now.
    let (mut table, mut cached_rows, mut missing) = (Vec::new(), 0, Vec::new());
    for used in &mut blocks {
        let Some(frames) = cached(used.block, device)? else {
            missing.push(used);
            continue;
        };
        used.rows = (cached_rows..).take(used.block.count()).map(Some).collect();
        cached_rows += used.block.count();
        table.push(frames);
    }
    let (mut new_frames, mut to_cache) = (Vec::new(), Vec::new());
    for UsedBlock { block, rows } in missing {
        // A block is cached whole, so it is not worth it for a few of its frames.
        let is_cached = 2 * rows.iter().flatten().count() >= rows.len();
        to_cache.extend(is_cached.then_some((*block, new_frames.len())));
        for (index, row) in rows.iter_mut().enumerate().filter(|(_, row)| is_cached || row.is_some()) {
            *row = Some(cached_rows + new_frames.len());
            new_frames.push(block.read(index));
        }
    }
    let mut index = Vec::new();
    for row in rows {
        match row {
            Row::Stack(stack) => index.extend(stack.frames().iter().map(|frame| {
                blocks[positions[&Arc::as_ptr(&frame.block)]].rows[frame.index].expect("each needed frame has a row")
            })),
            Row::Packed(bytes) => bytes.chunks(frame_bytes).for_each(|frame| {
                index.push(cached_rows + new_frames.len());
                new_frames.push(frame);
            }),
        }
    }

    if !new_frames.is_empty() {
        let frames = host::matrix(&new_frames, frame_bytes, device, |frame, row| row.copy_from_slice(frame))?;
        let (uploaded, thread) = (Arc::new(Fence::new(device)?), thread::current().id());
        for (block, first) in to_cache {
            let copy = DeviceCopy {
                frames: host::rows(&frames, first..first + block.count())?,
                thread,
                uploaded: uploaded.clone(),
            };
            block.device_copies.lock().unwrap_or_else(PoisonError::into_inner).push(Box::new(copy));
        }
        table.push(frames);
    }
    let table = if table.len() == 1 { table.swap_remove(0) } else { Tensor::f_cat(&table, 0)? };
    Ok(table.f_index_select(0, &host::index(index.into_iter(), device)?)?.f_view([rows.len() as i64, -1])?)
}
