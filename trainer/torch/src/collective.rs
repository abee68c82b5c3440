//! What ranks do together.

use tch::Tensor;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct CollectiveError(pub String);

/// Every rank must make the same calls in the same order, with contiguous tensors of the same size and kind.
/// A tensor may be on the host or on the rank's training device. After an error its contents are garbage.
pub trait Collective {
    fn rank(&self) -> usize;

    fn size(&self) -> usize;

    /// Replaces `tensor` with the sum over all ranks, which is the same on each to the last bit.
    fn all_reduce(&mut self, tensor: &mut Tensor) -> Result<(), CollectiveError>;

    /// Replaces `tensor` with rank 0's.
    fn broadcast(&mut self, tensor: &mut Tensor) -> Result<(), CollectiveError>;

    /// [`all_reduce`](Self::all_reduce) for a few numbers on the host.
    fn sum(&mut self, values: &mut [f64]) -> Result<(), CollectiveError> {
        if self.size() > 1 {
            let mut tensor = Tensor::from_slice(values);
            self.all_reduce(&mut tensor)?;
            tensor.copy_data(values, values.len());
        }
        Ok(())
    }

    /// Every rank's last call. Closing a connection can discard what a slower peer has yet to read, so this
    /// waits until all have finished the call before. Its own failure is that very race, and means nothing.
    fn part(&mut self) {
        self.sum(&mut [0.]).ok();
    }
}

/// The collective of a job with one rank.
#[derive(Clone, Copy, Debug)]
pub struct Alone;

impl Collective for Alone {
    fn rank(&self) -> usize {
        0
    }

    fn size(&self) -> usize {
        1
    }

    fn all_reduce(&mut self, _: &mut Tensor) -> Result<(), CollectiveError> {
        Ok(())
    }

    fn broadcast(&mut self, _: &mut Tensor) -> Result<(), CollectiveError> {
        Ok(())
    }
}
