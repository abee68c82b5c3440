//! Settings of the whole process: its allocator, libtorch's warnings, and how it ends.

use std::{ffi::c_char, sync::OnceLock};

use crate::shim::take_string;

unsafe extern "C" {
    safe fn rljob_warn_once();
    safe fn rljob_line_buffer_stdout();
    safe fn rljob_on_terminate(report: unsafe extern "C" fn(*mut c_char));
}

/// Makes libtorch print each of its warnings only once. It applies to the calling thread.
pub fn warn_once() {
    rljob_warn_once();
}

/// Line-buffers the C library's standard output. NCCL writes its warnings there, and [`exit`] would discard the buffer.
pub(crate) fn line_buffer_stdout() {
    rljob_line_buffer_stdout();
}

/// Calls `report` in place of aborting when a C++ exception cannot be caught. libtorch throws such an exception from a
/// destructor if it frees memory on a GPU that has failed.
pub fn on_fatal_error(report: fn(String) -> !) {
    static REPORT: OnceLock<fn(String) -> !> = OnceLock::new();
    unsafe extern "C" fn forward(message: *mut c_char) {
        // SAFETY: the shim passes null, or a message for this function to free.
        REPORT.wait()(unsafe { take_string(message) }.unwrap_or("std::terminate was called".into()))
    }
    REPORT.get_or_init(|| report);
    rljob_on_terminate(forward);
}

/// Makes the C library keep freed memory for the next tensor. Otherwise each large tensor gets a new mapping, which the
/// kernel clears page by page.
pub fn reuse_memory() {
    #[cfg(target_env = "gnu")]
    for (setting, bytes) in [(libc::M_MMAP_THRESHOLD, 32 << 20), (libc::M_TRIM_THRESHOLD, 256 << 20)] {
        // SAFETY: `mallopt` has no preconditions.
        unsafe { libc::mallopt(setting, bytes) };
    }
}

/// Extends [`reuse_memory`] to tensors of any size, for an update that allocates hundreds of megabytes on the CPU. The
/// process then keeps the most memory that it has ever used.
pub fn reuse_all_memory() {
    // A thread's heaps have 64 MiB each, and one that is free is unmapped unless the padding covers it.
    #[cfg(target_env = "gnu")]
    for (setting, value) in [(libc::M_MMAP_MAX, 0), (libc::M_TOP_PAD, 64 << 20)] {
        // SAFETY: `mallopt` has no preconditions.
        unsafe { libc::mallopt(setting, value) };
    }
}

/// Limits the C library to one heap for each core. Each heap keeps its freed memory, and the threads of every new
/// collective would otherwise bring further heaps into use.
pub fn limit_heaps() {
    let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get());
    // SAFETY: `mallopt` has no preconditions.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, cores.max(2) as libc::c_int)
    };
}

/// Gives the memory that [`reuse_memory`] has kept back to the kernel.
pub fn release_free_memory() {
    // SAFETY: `malloc_trim` has no preconditions.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0)
    };
}

/// Ends the process without running libtorch's static destructors, which crash if another thread is inside libtorch.
pub fn exit(code: i32) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(code) }
}
