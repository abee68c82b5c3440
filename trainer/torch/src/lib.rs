//! What tch lacks: c10d's collectives, loading CUDA on demand, streams, graphs, and borrowing a tensor's memory.
//! Every call into libtorch's C++ or into CUDA that tch does not make is here.

#![allow(unsafe_code)]

mod backend;
mod collective;
mod cuda;
pub mod device;
mod driver;
mod error;
mod gloo;
mod gpu;
pub mod graph;
mod group;
mod host;
pub mod linear;
mod listener;
mod member;
mod nccl;
mod optimizations;
mod process;
mod shim;
mod store;
mod watchdog;

pub use collective::{Collective, CollectiveError, SingleRank};
pub use cuda::{cuda_support, loaded_file, nccl_version};
pub use driver::gpus;
pub use error::{GpuError, GpuFailure};
pub use gpu::{check_gpu, check_gpus, claim_gpus, has_spare_memory, limit_memory, take_peak_memory};
pub use group::{ProcessGroup, loopback};
pub use host::{host_slice, host_slice_mut};
pub use member::Member;
pub use optimizations::Optimization;
pub use process::{exit, limit_heaps, on_fatal_error, release_free_memory, reuse_all_memory, reuse_memory, warn_once};
pub use store::{MemoryStore, Store};

/// The release of libtorch that this crate was compiled for.
pub const TORCH_RELEASE: &str = env!("TORCH_RELEASE");
