//! An NCCL backend that connects and aborts within deadlines, and leaves no thread behind.

use std::{
    ffi::{c_char, c_void},
    fs, ptr,
    sync::{Arc, Mutex, mpsc},
    thread,
    time::{Duration, Instant},
};

use tch::Tensor;

use crate::{
    backend::{Backend, Factory},
    collective::CollectiveError,
    cuda::shim_function,
    error::GpuError,
    gpu::record_failure,
    member::Member,
    shim::{device_index, into_result},
    store::Store,
    watchdog::Watchdog,
};

/// An abort waits for the GPU. An abort that takes longer than this means that the GPU or its driver hangs.
const ABORT_TIMEOUT: Duration = Duration::from_secs(20);
const POLL_INTERVAL: Duration = Duration::from_millis(5);
const WATCHDOG_INTERVAL: Duration = Duration::from_secs(1);

pub struct Nccl {
    /// `None` only while being dropped. The watchdog comes first, so that it stops before the backend is freed.
    parts: Option<(Watchdog, Backend)>,
    gpu: u32,
}

impl Nccl {
    /// Blocks until every rank has connected, the store is closed or the member's timeout has passed.
    pub fn connect(store: Arc<dyn Store>, member: Member) -> Result<Self, CollectiveError> {
        let store = Arc::new(RecordingStore { inner: store, ids: Mutex::default() });
        let connected = Self::try_connect(store.clone(), member);
        if connected.is_err()
            && let Ok(ids) = store.ids.lock()
        {
            for id in ids.iter() {
                stop_bootstrap_root(id);
            }
        }
        connected
    }

    fn try_connect(store: Arc<dyn Store>, member: Member) -> Result<Self, CollectiveError> {
        type PollFn = unsafe extern "C" fn(*const c_void, &mut bool) -> *mut c_char;
        let load_error = |error: GpuError| CollectiveError(error.to_string());
        // SAFETY: Rust only passes this pointer on. The shim calls it by its true type.
        let factory = unsafe { shim_function("rljob_nccl_backend") }.map_err(load_error)?;
        // SAFETY: `PollFn` is the function's signature in the shim.
        let poll: PollFn = unsafe { shim_function("rljob_nccl_connected") }.map_err(load_error)?;

        let deadline = Instant::now() + member.timeout;
        let backend = Backend::new(Some(Factory(factory)), store.clone(), &member, member.timeout)?;
        let handle = backend.handle();
        // SAFETY: `parts` keeps the backend until the watchdog has been dropped.
        let watchdog = unsafe { Watchdog::start(handle, store.clone(), member.timeout, WATCHDOG_INTERVAL) }?;
        let nccl = Self { parts: Some((watchdog, backend)), gpu: device_index(member.device).cast_unsigned() };
        loop {
            let mut connected = false;
            // SAFETY: `nccl` keeps the handle alive, and the handle holds an NCCL backend.
            unsafe { into_result(poll(handle, &mut connected)) }.map_err(CollectiveError)?;
            if connected {
                return Ok(nccl);
            }
            if store.is_closed() {
                return Err(CollectiveError::dissolved());
            }
            if Instant::now() > deadline {
                return Err(CollectiveError(format!("NCCL did not connect within {:?}", member.timeout)));
            }
            thread::sleep(POLL_INTERVAL);
        }
    }

    /// Broadcasts from `root`, or all-reduces if `root` is `None`.
    pub fn run(&mut self, tensor: &mut Tensor, root: Option<usize>) -> Result<(), CollectiveError> {
        let (watchdog, backend) = self.parts.as_mut().expect("only dropping takes the backend");
        watchdog.watch(|| backend.run(tensor, root))
    }
}

/// Waits for the abort, because an unfinished NCCL kernel blocks other work on its GPU. If the abort times out, the GPU
/// is recorded as failed, and the process must exit.
impl Drop for Nccl {
    fn drop(&mut self) {
        let parts = self.parts.take();
        let (sender, aborted) = mpsc::channel();
        let abort = move || {
            drop(parts);
            sender.send(()).ok();
        };
        thread::Builder::new().name("nccl-abort".into()).spawn(abort).ok();
        if aborted.recv_timeout(ABORT_TIMEOUT) == Err(mpsc::RecvTimeoutError::Timeout) {
            record_failure(self.gpu, &format!("NCCL did not abort within {ABORT_TIMEOUT:?}"));
        }
    }
}

/// A store that records the values that this rank publishes: the NCCL ids of the bootstrap roots that it has started.
struct RecordingStore {
    inner: Arc<dyn Store>,
    ids: Mutex<Vec<Vec<u8>>>,
}

impl Store for RecordingStore {
    fn set(&self, key: &str, value: &[u8]) -> bool {
        if let Ok(mut ids) = self.ids.lock() {
            ids.push(value.into());
        }
        self.inner.set(key, value)
    }

    fn get(&self, key: &str, timeout: Duration) -> Option<Vec<u8>> {
        self.inner.get(key, timeout)
    }

    fn is_closed(&self) -> bool {
        self.inner.is_closed()
    }
}

/// Ends the thread behind an NCCL id, by shutting down the thread's listening socket.
///
/// Creating an id starts a thread that accepts connections until every rank has checked in, and no abort stops it. An
/// id is a random number of 8 bytes followed by that thread's socket address.
fn stop_bootstrap_root(id: &[u8]) {
    let Some(root_address) = id.get(8..) else { return };
    let entries = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    for descriptor in entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()) {
        let mut address = [0u8; size_of::<libc::sockaddr_storage>()];
        let mut size = address.len() as libc::socklen_t;
        // SAFETY: the buffer is passed with its length. A descriptor that is not a socket only causes an error.
        unsafe {
            let is_socket = libc::getsockname(descriptor, ptr::from_mut(&mut address).cast(), &mut size) == 0;
            if is_socket
                && size as usize >= size_of::<libc::sockaddr_in>()
                && root_address.starts_with(&address[..size as usize])
            {
                libc::shutdown(descriptor, libc::SHUT_RDWR);
            }
        }
    }
}

#[cfg(all(test, nccl))]
mod tests {
    use std::{ffi::c_int, process::Command};

    use super::*;

    /// This uses NVIDIA's real NCCL, whose bootstrap needs no GPU. The test reruns itself in a new process, where no
    /// other test starts threads and NCCL is told to listen on loopback.
    #[test]
    fn the_thread_behind_an_unused_id_can_be_stopped() {
        if std::env::var_os("NCCL_SOCKET_IFNAME").is_none_or(|name| name != "=lo") {
            let mut rerun = Command::new(std::env::current_exe().unwrap());
            rerun.arg("the_thread_behind_an_unused_id").env("NCCL_SOCKET_IFNAME", "=lo");
            let output = rerun.output().unwrap();
            return assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"), "{output:?}");
        }
        let threads = || fs::read_dir("/proc/self/task").unwrap().count();
        // SAFETY: the type is the function's signature in nccl.h.
        let get_unique_id: extern "C" fn(&mut [u8; 128]) -> c_int =
            unsafe { shim_function("ncclGetUniqueId") }.unwrap();
        let before = threads();
        let mut id = [0; 128];
        assert_eq!((get_unique_id(&mut id), threads()), (0, before + 1));
        stop_bootstrap_root(&id);
        let deadline = Instant::now() + Duration::from_secs(60);
        while threads() > before {
            assert!(Instant::now() < deadline, "the bootstrap root is still running");
            thread::sleep(POLL_INTERVAL);
        }
    }
}
