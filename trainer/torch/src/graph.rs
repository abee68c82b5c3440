//! CUDA graphs: a recording of many operations, which one call launches again on the same addresses.

use std::{
    cell::Cell,
    ffi::{c_char, c_int, c_void},
    ptr,
};

use tch::{Device, TchError};

use crate::{
    cuda::shim_function,
    device::{Result, check},
    shim::device_index,
};

type PoolNew = extern "C" fn(c_int, &mut *mut c_void) -> *mut c_char;
type PoolFree = unsafe extern "C" fn(*mut c_void) -> *mut c_char;
type Work<'a> = &'a mut dyn FnMut();
type Capture =
    unsafe extern "C" fn(*mut c_void, extern "C" fn(&mut Work<'_>), &mut Work<'_>, &mut *mut c_void) -> *mut c_char;
type OnGraph = unsafe extern "C" fn(*mut c_void, c_int) -> *mut c_char;

thread_local! {
    static IS_CAPTURING: Cell<bool> = const { Cell::new(false) };
}

/// Fails if this thread is capturing a graph. A graph would repeat a copy from host memory that has since been freed,
/// and has no values to read until it is launched.
pub fn refuse_transfer_in_capture() -> Result<()> {
    match IS_CAPTURING.get() {
        true => Err(TchError::Torch("the captured work copies between the host and the GPU".into())),
        false => Ok(()),
    }
}

/// # Safety
/// `T` is the function's signature in `shim/graphs.cpp`.
unsafe fn function<T: Copy>(name: &str) -> Result<T> {
    // SAFETY: the caller guarantees the type.
    unsafe { shim_function(name) }.map_err(|error| TchError::Torch(error.to_string()))
}

/// The memory that some graphs share for their intermediate values. No two of those graphs may run at once.
#[derive(Debug)]
pub struct GraphPool {
    raw: *mut c_void,
    device: c_int,
}

// SAFETY: CUDA ties neither a pool nor a graph to a thread.
unsafe impl Send for GraphPool {}

impl GraphPool {
    pub fn new(device: Device) -> Result<Self> {
        let (mut raw, device) = (ptr::null_mut(), device_index(device));
        // SAFETY: the type is the function's signature.
        check(unsafe { function::<PoolNew>("rljob_graph_pool_new") }?(device, &mut raw))?;
        Ok(Self { raw, device })
    }

    /// Records the operations that `work` queues, and runs none of them. Every tensor that they use must either be
    /// made and dropped by `work`, or outlive the graph. So must this pool.
    pub fn capture<E: From<TchError>>(&mut self, work: impl FnOnce() -> Result<(), E>) -> Result<Graph, E> {
        extern "C" fn call(work: &mut Work<'_>) {
            IS_CAPTURING.set(true);
            work();
            IS_CAPTURING.set(false);
        }
        // SAFETY: the types are the functions' signatures.
        let (capture, launch): (Capture, OnGraph) =
            unsafe { (function("rljob_graph_capture")?, function("rljob_graph_launch")?) };
        let (mut work, mut result, mut raw) = (Some(work), Ok(()), ptr::null_mut());
        let mut once: Work<'_> = &mut || result = work.take().map_or(Ok(()), |work| work());
        // SAFETY: the pool is alive, and the shim uses `once` only during the call.
        let captured = check(unsafe { capture(self.raw, call, &mut once, &mut raw) });
        let graph = captured.map(|()| Graph { raw, device: self.device, launch });
        // An error of the work is the cause of any error that ending the capture gives.
        result?;
        Ok(graph?)
    }
}

impl Drop for GraphPool {
    fn drop(&mut self) {
        // SAFETY: the type is the function's signature, and the pool has no other owner.
        unsafe { function::<PoolFree>("rljob_graph_pool_free").and_then(|free| check(free(self.raw))) }.ok();
    }
}

#[derive(Debug)]
pub struct Graph {
    raw: *mut c_void,
    device: c_int,
    launch: OnGraph,
}

// SAFETY: as for `GraphPool`.
unsafe impl Send for Graph {}

impl Graph {
    /// Queues the recorded operations on this thread's stream.
    pub fn launch(&mut self) -> Result<()> {
        // SAFETY: the graph is alive until it is dropped.
        check(unsafe { (self.launch)(self.raw, self.device) })
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: the type is the function's signature, and the graph has no other owner.
        unsafe { function::<OnGraph>("rljob_graph_free").and_then(|free| check(free(self.raw, self.device))) }.ok();
    }
}
