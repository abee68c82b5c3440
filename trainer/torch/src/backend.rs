//! One c10d backend, over the C interface of `shim/collective.cpp`.

use std::{
    ffi::{CStr, CString, c_char, c_int, c_void},
    ptr, slice,
    sync::Arc,
    thread,
    time::Duration,
};

use tch::Tensor;

use crate::{
    CollectiveError, Member, Store,
    shim::{checked, index},
};

/// The address of a C++ `BackendFactory`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Factory(pub unsafe extern "C" fn());

#[repr(C)]
struct RawMember {
    rank: c_int,
    size: c_int,
    timeout_ms: i64,
    address: *const c_char,
    device: c_int,
}

type Sink = unsafe extern "C" fn(*mut c_void, *const u8, usize);

#[repr(C)]
struct RawStore {
    context: *const c_void,
    set: unsafe extern "C" fn(*const c_void, *const c_char, *const u8, usize) -> bool,
    get: unsafe extern "C" fn(*const c_void, *const c_char, i64, Sink, *mut c_void) -> bool,
    release: unsafe extern "C" fn(*const c_void),
}

#[repr(C)]
struct RawWatch {
    context: *const c_void,
    abandoned: unsafe extern "C" fn(*const c_void) -> bool,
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
        watch: RawWatch,
        timeout_ms: i64,
    ) -> *mut c_char;
    fn rljob_backend_free(backend: *mut c_void, broken: bool) -> *mut c_char;
}

/// The context of a [`RawStore`]. The prefix keeps two backends' keys apart.
struct Prefixed {
    prefix: &'static str,
    store: Arc<dyn Store>,
}

/// # Safety
/// `context` is a live [`Prefixed`], and `key` a C string.
unsafe fn open<'a>(context: *const c_void, key: *const c_char) -> (&'a dyn Store, String) {
    // SAFETY: the caller's promise.
    let (context, key) = unsafe { (&*context.cast::<Prefixed>(), CStr::from_ptr(key)) };
    (&*context.store, format!("{}/{}", context.prefix, key.to_string_lossy()))
}

unsafe extern "C" fn set(context: *const c_void, key: *const c_char, data: *const u8, size: usize) -> bool {
    // SAFETY: the shim passes our context, a C string, and a vector's data, which is null only when empty.
    let ((store, key), value) =
        unsafe { (open(context, key), if size == 0 { &[] } else { slice::from_raw_parts(data, size) }) };
    store.set(&key, value)
}

unsafe extern "C" fn get(context: *const c_void, key: *const c_char, ms: i64, sink: Sink, target: *mut c_void) -> bool {
    // SAFETY: the shim passes our context and a C string.
    let (store, key) = unsafe { open(context, key) };
    let value = store.get(&key, Duration::from_millis(ms.max(0).cast_unsigned()));
    // SAFETY: the sink copies the bytes into the target that came with it.
    value.map(|value| unsafe { sink(target, value.as_ptr(), value.len()) }).is_some()
}

unsafe extern "C" fn release(context: *const c_void) {
    // SAFETY: the box was leaked in `Backend::new`, and the shim releases it once.
    drop(unsafe { Box::from_raw(context.cast::<Prefixed>().cast_mut()) });
}

unsafe extern "C" fn abandoned(store: *const c_void) -> bool {
    // SAFETY: `Backend::run` passes its store, which outlives the call.
    unsafe { &*store.cast::<Arc<dyn Store>>() }.is_closed()
}

pub struct Backend {
    raw: Raw,
    store: Arc<dyn Store>,
    timeout_ms: i64,
    broken: bool,
}

#[derive(Clone, Copy)]
struct Raw(*mut c_void);

// SAFETY: c10d backends have no thread affinity, and `&mut self` keeps calls in order.
unsafe impl Send for Raw {}

impl Backend {
    /// Blocks until all ranks have joined. No factory means Gloo.
    pub fn new(factory: Option<Factory>, store: Arc<dyn Store>, member: &Member) -> Result<Self, CollectiveError> {
        let address = CString::new(member.address.to_string()).expect("an IP address has no NUL");
        let member = RawMember {
            rank: member.rank as c_int,
            size: member.size as c_int,
            timeout_ms: member.timeout.as_millis() as i64,
            address: address.as_ptr(),
            device: index(member.device),
        };
        let prefix = if factory.is_some() { "nccl" } else { "gloo" };
        let context = Box::into_raw(Box::new(Prefixed { prefix, store: store.clone() })).cast();
        let mut raw = ptr::null_mut();
        // SAFETY: the arguments outlive the call, but for the context, which the shim owns from here on.
        unsafe { checked(rljob_backend_new(factory, RawStore { context, set, get, release }, &member, &mut raw)) }
            .map_err(CollectiveError)?;
        Ok(Self { raw: Raw(raw), store, timeout_ms: member.timeout_ms, broken: false })
    }

    /// Broadcasts from `root`, or else all-reduces.
    pub fn run(&mut self, tensor: &mut Tensor, root: Option<usize>) -> Result<(), CollectiveError> {
        let watch = RawWatch { context: ptr::from_ref(&self.store).cast(), abandoned };
        let root = root.map_or(-1, |root| root as c_int);
        // SAFETY: the backend is live, and tch's pointer is an `at::Tensor*`.
        unsafe { checked(rljob_backend_run(self.raw.0, tensor.as_ptr().cast(), root, watch, self.timeout_ms)) }
            .map_err(CollectiveError)
            .inspect_err(|_| self.broken = true)
    }
}

impl Raw {
    fn free(self, broken: bool) {
        // SAFETY: this gives up the one reference that `new` took. A group that fails to close is gone all the same.
        let _ = unsafe { checked(rljob_backend_free(self.0, broken)) };
    }
}

impl Drop for Backend {
    fn drop(&mut self) {
        let raw = self.raw;
        if self.broken || self.store.is_closed() {
            // Gloo first waits for an abandoned operation to end. With no thread to be had, the backend leaks.
            thread::Builder::new().name("teardown".into()).spawn(move || raw.free(true)).ok();
        } else {
            raw.free(false);
        }
    }
}
