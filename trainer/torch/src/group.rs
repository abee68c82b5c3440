//! The process group: the ranks of a job as one [`Collective`].

use std::{net::Ipv4Addr, sync::Arc, thread, time::Duration};

use tch::{Device, Tensor};

use crate::{
    collective::{Collective, CollectiveError},
    gloo::Gloo,
    member::Member,
    nccl::Nccl,
    store::{MemoryStore, Store},
};

/// One rank's end of a process group. Tensors on a GPU go through NCCL and host tensors go through Gloo, so that
/// exchanging a few numbers never stalls a GPU.
pub struct ProcessGroup {
    member: Member,
    nccl: Option<Nccl>,
    gloo: Gloo,
    /// Whether NCCL has run since the last confirmation.
    unconfirmed: bool,
}

impl ProcessGroup {
    /// Blocks until every rank has joined, the store is closed or the member's timeout has passed.
    pub fn join(store: Arc<dyn Store>, member: Member) -> Result<Self, CollectiveError> {
        let gloo = Gloo::connect(store.clone(), member)?;
        let nccl = member.device.is_cuda().then(|| Nccl::connect(store, member)).transpose()?;
        Ok(Self { member, nccl, gloo, unconfirmed: false })
    }

    /// Broadcasts from `root`, or all-reduces if `root` is `None`.
    fn run(&mut self, tensor: &mut Tensor, root: Option<usize>) -> Result<(), CollectiveError> {
        match (tensor.device(), &mut self.nccl) {
            (Device::Cpu, _) => {
                // Confirm NCCL's results first. Ranks with different results may go on to operations of different
                // sizes, which crash Gloo.
                self.confirm()?;
                self.gloo.run(tensor, root)
            }
            (device, Some(nccl)) if device == self.member.device => {
                self.unconfirmed = true;
                nccl.run(tensor, root)
            }
            (device, _) => {
                Err(CollectiveError(format!("a rank on {:?} got a tensor on {device:?}", self.member.device)))
            }
        }
    }
}

impl Collective for ProcessGroup {
    fn rank(&self) -> usize {
        self.member.rank
    }

    fn size(&self) -> usize {
        self.member.size
    }

    fn all_reduce(&mut self, tensor: &mut Tensor) -> Result<(), CollectiveError> {
        self.run(tensor, None)
    }

    fn broadcast(&mut self, tensor: &mut Tensor, root: usize) -> Result<(), CollectiveError> {
        self.run(tensor, Some(root))
    }

    /// Runs a Gloo barrier if NCCL has been used. An aborted NCCL kernel keeps telling its neighbours that data has
    /// arrived, so they can finish with a partial sum, but the rank that aborted never reaches this barrier. Gloo's
    /// results need no confirmation.
    fn confirm(&mut self) -> Result<(), CollectiveError> {
        if self.unconfirmed {
            self.gloo.run(&mut Tensor::from_slice(&[0u8]), None)?;
            self.unconfirmed = false;
        }
        Ok(())
    }
}

fn loopback_member(rank: usize, size: usize) -> Member {
    Member { rank, size, address: Ipv4Addr::LOCALHOST.into(), device: Device::Cpu, timeout: Duration::from_secs(120) }
}

/// Returns `size` real Gloo ranks in this process, for tests. Each rank must be driven by a separate thread.
pub fn loopback(size: usize) -> Vec<ProcessGroup> {
    let store = Arc::new(MemoryStore::default());
    let start = |rank| {
        let store = store.clone();
        thread::spawn(move || ProcessGroup::join(store, loopback_member(rank, size)))
    };
    let joining: Vec<_> = (0..size).map(start).collect();
    joining.into_iter().map(|thread| thread.join().expect("no panic").expect("Gloo forms on loopback")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn three_ranks_sum_and_broadcast() {
        thread::scope(|scope| {
            for mut group in loopback(3) {
                scope.spawn(move || {
                    let value = group.rank() as f64 + 1.;
                    let mut values = [value, 10. * value];
                    group.sum(&mut values).unwrap();
                    assert_eq!(values, [6., 60.]);
                    assert_eq!(group.broadcast_bytes(&vec![value as u8; 1000 * group.rank()], 1).unwrap(), [2; 1000]);
                    let gathered = group.all_gather(u64::MAX - group.rank() as u64).unwrap();
                    assert_eq!(gathered, [u64::MAX, u64::MAX - 1, u64::MAX - 2]);
                    group.final_barrier();
                });
            }
        });
    }

    #[test]
    fn a_lost_peer_is_an_error() {
        let mut groups = loopback(2);
        groups.pop();
        let error = groups[0].sum(&mut [1.]).unwrap_err().to_string();
        assert!(error.contains("by peer") || error.contains("Broken pipe"), "{error}");
    }

    #[test]
    fn a_peer_that_never_comes_is_an_error() {
        let member = Member { timeout: Duration::from_millis(50), ..loopback_member(0, 2) };
        let error = ProcessGroup::join(Arc::new(MemoryStore::default()), member).err().unwrap().to_string();
        assert!(error.contains("no rank published"), "{error}");
    }

    /// With no GPU, the error comes from inside ProcessGroupNCCL, which shows that the shim loads and links.
    #[test]
    #[cfg(nccl)]
    fn nccl_reduces_on_a_gpu_or_says_that_there_is_none() {
        crate::nccl_version().unwrap();
        let member = Member { device: Device::Cuda(0), ..loopback_member(0, 1) };
        match ProcessGroup::join(Arc::new(MemoryStore::default()), member) {
            Ok(mut group) => {
                let mut tensor = Tensor::from_slice(&[2f32]).to(member.device);
                group.all_reduce(&mut tensor).unwrap();
                assert_eq!(tensor.double_value(&[0]), 2.);
            }
            Err(error) => assert!(!tch::Cuda::is_available() && error.0.contains("no GPUs found"), "{error}"),
        }
    }
}
