//! The settings with which a rank joins a process group.

use std::{net::IpAddr, time::Duration};

use tch::Device;

#[derive(Clone, Copy, Debug)]
pub struct Member {
    pub rank: usize,
    /// The number of ranks in the group.
    pub size: usize,
    /// The address on which Gloo listens.
    pub address: IpAddr,
    /// The training device. If it is a GPU, the group uses NCCL as well as Gloo.
    pub device: Device,
    /// The timeout for forming the group, and for each operation.
    pub timeout: Duration,
}
