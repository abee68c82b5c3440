//! One c10d backend, over the C interface of `shim/collective.cpp`.

use std::{
    ffi::{CStr, CString, c_char, c_int, c_void},
    ptr, slice,
    sync::Arc,
    time::Duration,
};

use tch::Tensor;

use crate::{
    collective::CollectiveError,
    member::Member,
    shim::{device_index, into_result},
    store::Store,
};

/// The address of a C++ `BackendFactory`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Factory(pub unsafe extern "C" fn());

/// Mirrors `Member` in `shim/backend.h`.
#[repr(C)]
struct RawMember {
    rank: c_int,
    size: c_int,
    timeout_ms: i64,
    connect_timeout_ms: i64,
    address: *const c_char,
    device: c_int,
}

/// A C++ callback that copies a value's bytes into its first argument.
type Sink = unsafe extern "C" fn(*mut c_void, *const u8, usize);

/// Mirrors `StoreCallbacks` in `shim/collective.cpp`.
#[repr(C)]
struct RawStore {
    context: *const c_void,
    set: unsafe extern "C" fn(*const c_void, *const c_char, *const u8, usize) -> bool,
    get: unsafe extern "C" fn(*const c_void, *const c_char, i64, Sink, *mut c_void) -> bool,
    release: unsafe extern "C" fn(*const c_void),
}

/// Mirrors `Cancellation` in `shim/collective.cpp`.
#[repr(C)]
struct RawCancellation {
    context: *const c_void,
    is_cancelled: unsafe extern "C" fn(*const c_void) -> bool,
}

unsafe extern "C" {
    fn rljob_backend_new(
        factory: Option<Factory>,
        store: RawStore,
        member: &RawMember,
        backend: &mut *mut c_void,
    ) -> *mut c_char;
    fn rljob_backend_run(
        backend: *mut c_void,
        tensor: *const c_void,
        root: c_int,
        cancellation: RawCancellation,
        timeout_ms: i64,
    ) -> *mut c_char;
    pub fn rljob_backend_interrupt(backend: *const c_void) -> *mut c_char;
    fn rljob_backend_abort(backend: *mut c_void) -> *mut c_char;
}

/// The context of a [`RawStore`]. The prefix keeps the keys of the Gloo and NCCL backends apart.
struct PrefixStore {
    prefix: &'static str,
    store: Arc<dyn Store>,
}

/// Returns the store behind `context`, and `key` with that store's prefix.
///
/// # Safety
/// `context` points to a live [`PrefixStore`], and `key` to a C string.
unsafe fn resolve<'a>(context: *const c_void, key: *const c_char) -> (&'a dyn Store, String) {
    // SAFETY: the caller guarantees that both pointers are valid.
    let (context, key) = unsafe { (&*context.cast::<PrefixStore>(), CStr::from_ptr(key)) };
    (&*context.store, format!("{}/{}", context.prefix, key.to_string_lossy()))
}

unsafe extern "C" fn set(context: *const c_void, key: *const c_char, data: *const u8, size: usize) -> bool {
    // SAFETY: the shim passes the context from `Backend::new` and a C string.
    let (store, key) = unsafe { resolve(context, key) };
    // SAFETY: the shim passes a vector's data, which is null only when the vector is empty.
    let value = if size == 0 { &[] } else { unsafe { slice::from_raw_parts(data, size) } };
    store.set(&key, value)
}

unsafe extern "C" fn get(
    context: *const c_void,
    key: *const c_char,
    timeout_ms: i64,
    sink: Sink,
    target: *mut c_void,
) -> bool {
    // SAFETY: the shim passes the context from `Backend::new` and a C string.
    let (store, key) = unsafe { resolve(context, key) };
    let Some(value) = store.get(&key, Duration::from_millis(timeout_ms.max(0).cast_unsigned())) else { return false };
    // SAFETY: the sink only copies the bytes into `target`, which the shim passed along with it.
    unsafe { sink(target, value.as_ptr(), value.len()) };
    true
}

unsafe extern "C" fn release(context: *const c_void) {
    // SAFETY: the box was leaked in `Backend::new`, and the shim releases it once.
    drop(unsafe { Box::from_raw(context.cast::<PrefixStore>().cast_mut()) });
}

unsafe extern "C" fn is_cancelled(store: *const c_void) -> bool {
    // SAFETY: `Backend::run` passes its store, which outlives the call.
    unsafe { &*store.cast::<Arc<dyn Store>>() }.is_closed()
}

/// A Gloo or NCCL backend. Dropping aborts it, which can block: NCCL waits for its GPU, and Gloo for its event loop.
pub struct Backend {
    handle: *mut c_void,
    store: Arc<dyn Store>,
    timeout_ms: i64,
    failed: bool,
}

// SAFETY: c10d backends have no thread affinity, and `&mut self` keeps calls in order.
unsafe impl Send for Backend {}

impl Backend {
    /// Creates a backend with `factory`. Without one it creates a Gloo backend, and blocks until all ranks have
    /// connected.
    pub fn new(
        factory: Option<Factory>,
        store: Arc<dyn Store>,
        member: &Member,
        connect_timeout: Duration,
    ) -> Result<Self, CollectiveError> {
        let address = CString::new(member.address.to_string()).expect("an IP address has no NUL");
        let member = RawMember {
            rank: member.rank as c_int,
            size: member.size as c_int,
            timeout_ms: member.timeout.as_millis() as i64,
            connect_timeout_ms: connect_timeout.as_millis() as i64,
            address: address.as_ptr(),
            device: device_index(member.device),
        };
        let prefix = if factory.is_some() { "nccl" } else { "gloo" };
        let context = Box::into_raw(Box::new(PrefixStore { prefix, store: store.clone() })).cast();
        let callbacks = RawStore { context, set, get, release };
        let mut backend = Self { handle: ptr::null_mut(), store, timeout_ms: member.timeout_ms, failed: false };
        // SAFETY: the arguments outlive the call. The shim keeps only the context, and takes ownership of it.
        unsafe { into_result(rljob_backend_new(factory, callbacks, &member, &mut backend.handle)) }
            .map_err(CollectiveError)?;
        Ok(backend)
    }

    /// Returns the pointer to the shim's `Handle`.
    pub fn handle(&self) -> *const c_void {
        self.handle
    }

    /// Returns whether an operation has failed. A failed NCCL operation may still be running.
    pub fn has_failed(&self) -> bool {
        self.failed
    }

    /// Broadcasts from `root`, or all-reduces if `root` is `None`.
    pub fn run(&mut self, tensor: &mut Tensor, root: Option<usize>) -> Result<(), CollectiveError> {
        let cancellation = RawCancellation { context: ptr::from_ref(&self.store).cast(), is_cancelled };
        let root = root.map_or(-1, |root| root as c_int);
        // SAFETY: the backend is live, and tch's pointer is an `at::Tensor*`.
        unsafe {
            into_result(rljob_backend_run(self.handle, tensor.as_ptr().cast(), root, cancellation, self.timeout_ms))
        }
        .map_err(CollectiveError)
        .inspect_err(|_| self.failed = true)
    }
}

impl Drop for Backend {
    fn drop(&mut self) {
        // An abort fails only when the GPU has failed, which `check_gpu` reports.
        // SAFETY: the handle came from `rljob_backend_new`, and is not used again.
        let _ = unsafe { into_result(rljob_backend_abort(self.handle)) };
    }
}
