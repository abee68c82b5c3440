//! Aborts an operation whose calling thread is blocked.
//!
//! Gloo's operations always block it. With NCCL it polls CUDA to learn whether the operation has finished. That query
//! blocks while another thread holds the context's lock, and the other thread may be waiting for the NCCL kernel, which
//! spins for a lost peer.

use std::{
    ffi::c_void,
    sync::{
        Arc, Mutex, PoisonError,
        mpsc::{self, RecvTimeoutError, Sender},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use crate::{backend::rljob_backend_interrupt, collective::CollectiveError, shim::into_result, store::Store};

struct Handle(*const c_void);

// SAFETY: c10d allows an abort from any thread.
unsafe impl Send for Handle {}

pub struct Watchdog {
    /// When the running operation began, or `None` between operations.
    running_since: Arc<Mutex<Option<Instant>>>,
    stop: Sender<()>,
    thread: Option<JoinHandle<()>>,
}

impl Watchdog {
    /// Starts a thread that aborts the backend if an operation exceeds `timeout`, or runs while `store` is closed. The
    /// operation must be overdue at two checks in a row, which leaves the calling thread one `interval` to end it itself.
    ///
    /// # Safety
    /// `handle` is the shim's handle of a backend, and outlives the watchdog.
    pub unsafe fn start(
        handle: *const c_void,
        store: Arc<dyn Store>,
        timeout: Duration,
        interval: Duration,
    ) -> Result<Self, CollectiveError> {
        let running_since = Arc::new(Mutex::new(None::<Instant>));
        let shared = running_since.clone();
        let (stop, stopped) = mpsc::channel();
        let handle = Handle(handle);
        let watch = move || {
            // This captures the whole `Handle`, which is `Send`, and not only its pointer.
            let handle = handle;
            let mut was_overdue = false;
            while stopped.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
                let since = *shared.lock().unwrap_or_else(PoisonError::into_inner);
                let is_overdue = since.is_some_and(|since| since.elapsed() > timeout || store.is_closed());
                if is_overdue && was_overdue {
                    // An abort fails only when the GPU has failed, which `check_gpu` reports.
                    // SAFETY: the caller of `start` guarantees that the handle outlives this thread.
                    let _ = unsafe { into_result(rljob_backend_interrupt(handle.0)) };
                    return;
                }
                was_overdue = is_overdue;
            }
        };
        let thread = thread::Builder::new().name("watchdog".into()).spawn(watch).map_err(CollectiveError::no_thread)?;
        Ok(Self { running_since, stop, thread: Some(thread) })
    }

    /// Runs `operation` under the watchdog.
    pub fn watch<T>(&self, operation: impl FnOnce() -> T) -> T {
        let set = |since| *self.running_since.lock().unwrap_or_else(PoisonError::into_inner) = since;
        set(Some(Instant::now()));
        let result = operation();
        set(None);
        result
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        self.stop.send(()).ok();
        if let Some(thread) = self.thread.take() {
            thread.join().ok();
        }
    }
}
