//! Uploads packed observations in a form that any agent can compute on.

use std::ops::Range;

use rljob_agent::{error::Result, host};
use rljob_core::space::{ACTION_MASK, Space};
use tch::{Device, Tensor};

pub struct ObservationUploader {
    /// An observation that the space contains, and whose action mask allows everything.
    pub example: Vec<u8>,
    /// The bytes of the action mask. The range is empty without one.
    mask: Range<usize>,
}

impl ObservationUploader {
    pub fn new(space: &Space, example: Vec<u8>) -> Self {
        let leaves = space.leaves().into_iter().filter(|leaf| leaf.path.split('.').next() == Some(ACTION_MASK));
        let ranges = leaves.map(|leaf| leaf.offset..leaf.offset + leaf.bytes());
        Self { example, mask: ranges.reduce(|first, last| first.start..last.end).unwrap_or_default() }
    }

    /// Returns `[rows, bytes]` on the device. A mask that allows nothing, as that of an absent agent or of a terminal
    /// state may, is replaced by one that allows everything. A masked distribution or maximum would not be finite.
    pub fn upload(&self, rows: &[&[u8]], device: Device) -> Result<Tensor> {
        host::matrix(rows, self.example.len(), device, |source, target| {
            target.copy_from_slice(source);
            let mask = &mut target[self.mask.clone()];
            if mask.iter().all(|&byte| byte == 0) {
                mask.copy_from_slice(&self.example[self.mask.clone()]);
            }
        })
    }
}
