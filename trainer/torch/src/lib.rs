//! What tch lacks: c10d's collectives, loading CUDA on demand, and borrowing a tensor's memory.
//! All of the trainer's FFI is here.

#![allow(unsafe_code)]

mod collective;
mod cuda;
mod ffi;
mod group;
mod host;
mod store;

pub use collective::{Alone, Collective, CollectiveError};
pub use cuda::{GpuError, require_gpus};
pub use group::{Group, Member, loopback};
pub use host::{host_slice, host_slice_mut};
pub use store::{MemoryStore, Store};

/// Ends the process without running libtorch's static destructors, which crash if another thread is inside it.
pub fn exit(code: i32) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(code) }
}
