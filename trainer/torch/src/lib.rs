//! What tch lacks: c10d's collectives, loading CUDA on demand, streams, and borrowing a tensor's memory.
//! Every call into libtorch's C++ or into CUDA that tch does not make is here.

#![allow(unsafe_code)]

mod backend;
mod collective;
mod cuda;
pub mod device;
mod driver;
mod group;
mod host;
mod shim;
mod store;

pub use collective::{Alone, Collective, CollectiveError};
pub use cuda::{GpuError, claim_gpus, limit_memory, loaded_file, nccl_version};
pub use driver::gpus;
pub use group::{Group, Member, loopback};
pub use host::{host_slice, host_slice_mut};
pub use store::{MemoryStore, Store};

/// The release of libtorch that this was compiled for.
pub const TORCH_RELEASE: &str = env!("TORCH_RELEASE");

/// Has the C library keep freed memory for the next tensor. Otherwise each large one is mapped anew, and the kernel
/// clears it page by page.
pub fn reuse_memory() {
    #[cfg(target_env = "gnu")]
    for (setting, bytes) in [(libc::M_MMAP_THRESHOLD, 32 << 20), (libc::M_TRIM_THRESHOLD, 256 << 20)] {
        // SAFETY: `mallopt` has no preconditions.
        unsafe { libc::mallopt(setting, bytes) };
    }
}

/// Ends the process without running libtorch's static destructors, which crash if another thread is inside it.
pub fn exit(code: i32) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(code) }
}
