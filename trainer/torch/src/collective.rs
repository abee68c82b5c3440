//! The collective operations between ranks.

use tch::{Device, Kind, Tensor};

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct CollectiveError(pub String);

impl CollectiveError {
    /// The group's store was closed.
    pub fn dissolved() -> Self {
        Self("the group was dissolved".into())
    }

    pub(crate) fn no_thread(error: std::io::Error) -> Self {
        Self(format!("could not start a thread: {error}"))
    }
}

/// Every rank must make the same calls in the same order, with contiguous tensors of the same size and kind.
/// A tensor may be on the host or on the rank's training device. After an error its contents are garbage, and
/// on a GPU an operation that was abandoned may still write to it: never use it again.
///
/// A result on a GPU may be wrong even with no error. Keep, publish and report nothing that depends on one until
/// [`confirm`](Self::confirm) has succeeded.
pub trait Collective {
    fn rank(&self) -> usize;

    fn size(&self) -> usize;

    /// Replaces `tensor` with the sum over all ranks, which is the same on each to the last bit.
    fn all_reduce(&mut self, tensor: &mut Tensor) -> Result<(), CollectiveError>;

    /// Replaces `tensor` with that of the rank `root`.
    fn broadcast(&mut self, tensor: &mut Tensor, root: usize) -> Result<(), CollectiveError>;

    /// Succeeds only if every rank has completed all earlier operations, which proves their results right.
    fn confirm(&mut self) -> Result<(), CollectiveError>;

    /// Like [`all_reduce`](Self::all_reduce), for a few numbers on the host.
    fn sum(&mut self, values: &mut [f64]) -> Result<(), CollectiveError> {
        if self.size() > 1 {
            let mut tensor = Tensor::from_slice(values);
            self.all_reduce(&mut tensor)?;
            tensor.copy_data(values, values.len());
        }
        Ok(())
    }

    /// Returns every rank's `value`, in order of rank.
    fn all_gather(&mut self, value: u64) -> Result<Vec<u64>, CollectiveError> {
        // Each value is sent in two halves, since an f64 holds 32 bits exactly, but not 64.
        let mut halves = vec![[0.; 2]; self.size()];
        halves[self.rank()] = [(value >> 32) as u32, value as u32].map(f64::from);
        self.sum(halves.as_flattened_mut())?;
        Ok(halves.iter().map(|&[high, low]| (high as u64) << 32 | low as u64).collect())
    }

    /// Returns the `bytes` of the rank `root` on every rank.
    fn broadcast_bytes(&mut self, bytes: &[u8], root: usize) -> Result<Vec<u8>, CollectiveError> {
        let size = self.all_gather(bytes.len() as u64)?[root] as i64;
        let allocated = match self.rank() == root {
            true => Tensor::f_from_slice(bytes),
            false => Tensor::f_empty([size], (Kind::Uint8, Device::Cpu)),
        };
        let mut tensor = allocated.map_err(|error| CollectiveError(format!("no room for {size} bytes: {error}")))?;
        self.broadcast(&mut tensor, root)?;
        Vec::<u8>::try_from(tensor).map_err(|error| CollectiveError(error.to_string()))
    }

    /// Every rank must make this its last call. Closing a connection can discard what a slower peer has yet to read, so this
    /// waits until all have finished the previous collective call. A failure here is only that race, so it is ignored.
    fn final_barrier(&mut self) {
        self.sum(&mut [0.]).ok();
    }
}

/// The collective of a job with one rank.
#[derive(Clone, Copy, Debug)]
pub struct SingleRank;

impl Collective for SingleRank {
    fn rank(&self) -> usize {
        0
    }

    fn size(&self) -> usize {
        1
    }

    fn all_reduce(&mut self, _: &mut Tensor) -> Result<(), CollectiveError> {
        Ok(())
    }

    fn broadcast(&mut self, _: &mut Tensor, _: usize) -> Result<(), CollectiveError> {
        Ok(())
    }

    fn confirm(&mut self) -> Result<(), CollectiveError> {
        Ok(())
    }
}
