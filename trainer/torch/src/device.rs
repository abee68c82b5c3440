//! The GPU fast path: streams, pinned memory, copies that do not block, bf16 and fused Adam.
//!
//! Each function accepts any device. On a CPU there is nothing to wait for or to copy, so most of them do nothing.

use std::{
    ffi::{c_char, c_int, c_void},
    ptr,
};

use tch::{Device, Kind, TchError, Tensor};
use torch_sys::C_tensor;

use crate::{
    cuda::shim_function,
    graph::refuse_transfer_in_capture,
    shim::{device_index, into_result},
};

/// Adam's constants. Mirrors `AdamSettings` in `shim/device.cpp`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct AdamSettings {
    pub beta1: f64,
    pub beta2: f64,
    pub epsilon: f64,
}

unsafe extern "C" {
    safe fn rljob_set_thread_stream(index: c_int, high_priority: bool) -> *mut c_char;
    fn rljob_empty_pinned(
        like: *const C_tensor,
        rows: i64,
        columns: i64,
        index: c_int,
        out: &mut *mut C_tensor,
    ) -> *mut c_char;
    fn rljob_upload(host: *const C_tensor, index: c_int, out: &mut *mut C_tensor) -> *mut c_char;
    fn rljob_record_stream(tensor: *const C_tensor) -> *mut c_char;
    fn rljob_to_dlpack(tensor: *const C_tensor, out: &mut *mut c_void) -> *mut c_char;
    fn rljob_from_dlpack(managed: *mut c_void, out: &mut *mut C_tensor) -> *mut c_char;
    safe fn rljob_event_record(index: c_int, out: &mut *mut c_void) -> *mut c_char;
    fn rljob_event_block(event: *const c_void) -> *mut c_char;
    fn rljob_event_free(event: *mut c_void) -> *mut c_char;
    safe fn rljob_set_numerics(tf32: bool, deterministic: bool) -> *mut c_char;
    safe fn rljob_autocast(index: c_int, enabled: bool) -> *mut c_char;
    fn rljob_fused_adam(tensors: &[*const C_tensor; 7], settings: &AdamSettings) -> *mut c_char;
}

pub(crate) type Result<T, E = TchError> = std::result::Result<T, E>;

/// Converts the return value of a shim call into a result.
pub(crate) fn check(message: *mut c_char) -> Result<()> {
    // SAFETY: this crate passes only values that the shim has just returned.
    unsafe { into_result(message) }.map_err(TchError::Torch)
}

/// Runs a shim call that writes a new tensor to its argument, and takes ownership of that tensor.
pub(crate) fn new_tensor(create: impl FnOnce(&mut *mut C_tensor) -> *mut c_char) -> Result<Tensor> {
    let mut raw = ptr::null_mut();
    check(create(&mut raw))?;
    // SAFETY: on success the shim has allocated a tensor with `new`, as tch's functions do.
    Ok(unsafe { Tensor::from_ptr(raw) })
}

/// What a stream is used for, which decides its priority.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StreamPurpose {
    Training,
    /// Has high priority, because environments wait for its results.
    Inference,
}

/// Makes a separate stream current for the calling thread. Call it before the thread creates any tensor on `device`.
pub fn set_thread_stream(device: Device, work: StreamPurpose) -> Result<()> {
    if device.is_cuda() {
        check(rljob_set_thread_stream(device_index(device), work == StreamPurpose::Inference))
    } else {
        Ok(())
    }
}

/// Returns an uninitialized host matrix. It is pinned if `device` is a GPU, so that [`upload`] needs no extra copy.
pub fn staging_buffer([rows, columns]: [i64; 2], kind: Kind, device: Device) -> Result<Tensor> {
    if !device.is_cuda() {
        return Tensor::f_empty([rows, columns], (kind, Device::Cpu));
    }
    let like = Tensor::f_empty([0], (kind, Device::Cpu))?;
    // SAFETY: the tensor outlives the call.
    new_tensor(|out| unsafe { rljob_empty_pinned(like.as_ptr(), rows, columns, device_index(device), out) })
}

/// Copies a host tensor to `device` without blocking. This thread's later work on the device waits for the copy. A
/// large copy overlaps the work that is already queued.
pub fn upload(host: Tensor, device: Device) -> Result<Tensor> {
    if !device.is_cuda() {
        return Ok(host);
    }
    refuse_transfer_in_capture()?;
    // SAFETY: the tensor outlives the call.
    new_tensor(|out| unsafe { rljob_upload(host.as_ptr(), device_index(device), out) })
}

/// Keeps the memory of a tensor that another thread made on a GPU from being reused, once the tensor is dropped, until
/// this thread's stream has finished with it.
pub fn record_use(tensor: &Tensor) -> Result<()> {
    // SAFETY: the tensor outlives the call.
    check(unsafe { rljob_record_stream(tensor.as_ptr()) })
}

/// Copies `source` from any device into `target`. A copy between GPUs runs on this thread's stream for `target`, so
/// keep `source` alive until that stream has been synchronized.
pub fn copy(target: &mut Tensor, source: &Tensor) -> Result<()> {
    if !(target.device().is_cuda() && source.device().is_cuda()) || target.device() == source.device() {
        return target.f_copy_(source);
    }
    type CopyFn = unsafe extern "C" fn(*const C_tensor, *const C_tensor) -> *mut c_char;
    // SAFETY: `CopyFn` is the function's signature in the shim.
    let copy: CopyFn =
        unsafe { shim_function("rljob_copy_between_gpus") }.map_err(|error| TchError::Torch(error.to_string()))?;
    // SAFETY: the tensors outlive the call.
    check(unsafe { copy(target.as_ptr(), source.as_ptr()) })
}

/// Returns a `DLManagedTensor` that shares the tensor's memory. Its receiver must call its deleter.
pub fn to_dlpack(tensor: &Tensor) -> Result<*mut c_void> {
    let mut managed = ptr::null_mut();
    // SAFETY: the tensor outlives the call.
    check(unsafe { rljob_to_dlpack(tensor.as_ptr(), &mut managed) }).map(|()| managed)
}

/// Returns a tensor that shares the memory of a `DLManagedTensor`, and takes ownership of that.
///
/// # Safety
/// `managed` points to a `DLManagedTensor` that has no other owner.
pub unsafe fn from_dlpack(managed: *mut c_void) -> Result<Tensor> {
    // SAFETY: the caller guarantees the pointer.
    new_tensor(|out| unsafe { rljob_from_dlpack(managed, out) })
}

/// A CUDA event that marks a point in one thread's stream, so that other threads can order their work after it.
#[derive(Debug)]
pub struct Fence(*mut c_void);

// SAFETY: a CUDA event may be waited for and destroyed from any thread.
unsafe impl Send for Fence {}
// SAFETY: waiting does not change the event.
unsafe impl Sync for Fence {}

impl Fence {
    /// Records the end of the work that the calling thread has queued on `device` so far.
    pub fn new(device: Device) -> Result<Self> {
        let mut event = ptr::null_mut();
        if device.is_cuda() {
            check(rljob_event_record(device_index(device), &mut event))?;
        }
        Ok(Self(event))
    }

    /// Makes the calling thread's stream on the fence's device wait for the fence. The thread itself does not block.
    pub fn wait(&self) -> Result<()> {
        // SAFETY: the event lives until the fence is dropped.
        if self.0.is_null() { Ok(()) } else { check(unsafe { rljob_event_block(self.0) }) }
    }
}

impl Drop for Fence {
    fn drop(&mut self) {
        if !self.0.is_null() {
            // SAFETY: the event came from `rljob_event_record`, and has no other owner.
            check(unsafe { rljob_event_free(self.0) }).ok();
        }
    }
}

/// Sets TF32 and cuDNN's determinism for all GPUs of the process. Unlike in PyTorch's default, convolutions too use
/// full f32 precision unless `tf32` is set.
pub fn set_numerics(tf32: bool, deterministic: bool) -> Result<()> {
    check(rljob_set_numerics(tf32, deterministic))
}

/// Runs `work` with its matrix products and convolutions in bfloat16, as under `torch.autocast`.
pub fn autocast_bf16<T>(device: Device, work: impl FnOnce() -> T) -> Result<T> {
    check(rljob_autocast(device_index(device), true))?;
    let result = work();
    check(rljob_autocast(device_index(device), false)).map(|()| result)
}

/// The scalars that change from one optimizer step to the next. They are tensors, so that a GPU can decide them.
#[derive(Debug)]
pub struct StepScalars {
    /// The learning rate. It may be on the host.
    pub rate: Tensor,
    /// The number of this step, from 1, in f32.
    pub count: Tensor,
    /// 1 if the step must change nothing, and otherwise 0, in f32.
    pub withheld: Option<Tensor>,
}

/// Takes one step of Adam in one kernel. `m` and `v` are the first and second moments.
pub fn fused_adam(
    parameters: &mut Tensor,
    gradient: &Tensor,
    [m, v]: [&mut Tensor; 2],
    StepScalars { rate, count, withheld }: &StepScalars,
    settings: AdamSettings,
) -> Result<()> {
    let withheld = withheld.as_ref().map_or_else(Tensor::new, Tensor::shallow_clone);
    let tensors = [&*parameters, gradient, m, v, count, rate, &withheld];
    // SAFETY: the tensors outlive the call.
    check(unsafe { rljob_fused_adam(&tensors.map(Tensor::as_ptr), &settings) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gpu_that_is_not_there_is_an_error_and_no_crash() {
        // As in a worker, the CUDA libraries are loaded before libtorch first looks for them.
        crate::nccl_version().ok();
        let absent = Device::Cuda(99);
        assert!(set_thread_stream(absent, StreamPurpose::Inference).is_err() && Fence::new(absent).is_err());
        assert!(staging_buffer([1, 1], Kind::Float, absent).is_err() && upload(Tensor::from(1), absent).is_err());
        set_numerics(true, true).unwrap();
    }

    #[test]
    fn bf16_lasts_only_as_long_as_its_work() {
        let identity = Tensor::eye(2, (Kind::Float, Device::Cpu));
        let product = || identity.mm(&identity).kind();
        assert_eq!((autocast_bf16(Device::Cpu, product).unwrap(), product()), (Kind::BFloat16, Kind::Float));
    }
}
