//! A Gloo backend whose waits can be abandoned.
//!
//! Nothing interrupts Gloo while it connects, or while it waits for a peer that is frozen or cut off. Those waits
//! therefore run on a separate thread, which ends when the peer's connection closes or at Gloo's timeout.

use std::{
    sync::{Arc, Mutex, mpsc},
    thread,
    time::Duration,
};

use tch::Tensor;

use crate::{backend::Backend, collective::CollectiveError, listener, member::Member, store::Store};

/// How long a rank waits for one peer to publish its address, or to connect.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Keeps a copy of the values that are set, one of which holds the address that Gloo listens on.
struct RecordingStore {
    store: Arc<dyn Store>,
    published: Mutex<Vec<u8>>,
}

impl Store for RecordingStore {
    fn set(&self, key: &str, value: &[u8]) -> bool {
        self.published.lock().unwrap().extend_from_slice(value);
        self.store.set(key, value)
    }

    fn get(&self, key: &str, timeout: Duration) -> Option<Vec<u8>> {
        self.store.get(key, timeout)
    }

    fn is_closed(&self) -> bool {
        self.store.is_closed()
    }
}

/// The backend is `None` only while it is being dropped.
pub struct Gloo(Option<Backend>);

impl Gloo {
    /// Blocks until every rank has connected, the store is closed or Gloo times out. Nobody can connect afterwards.
    pub fn connect(store: Arc<dyn Store>, member: Member) -> Result<Self, CollectiveError> {
        let (sender, connected) = mpsc::channel();
        let store = Arc::new(RecordingStore { store, published: Mutex::default() });
        let thread_store = store.clone();
        let timeout = member.timeout.min(CONNECT_TIMEOUT);
        let connect = move || sender.send(Backend::new(None, thread_store, &member, timeout)).is_ok();
        let started = thread::Builder::new().name("gloo-connect".into()).spawn(connect);
        started.map_err(|error| CollectiveError(format!("could not start a thread: {error}")))?;
        while !store.is_closed() {
            if let Ok(backend) = connected.recv_timeout(POLL_INTERVAL) {
                let mut gloo = Self(Some(backend?));
                // After one operation, every peer is sure to have made its connections.
                gloo.run(&mut Tensor::from_slice(&[0u8]), None)?;
                if !matches!(listener::close_published(&store.published.lock().unwrap()), Ok(1..)) {
                    tracing::warn!("Gloo's port could not be closed, so only the network keeps strangers from it");
                }
                return Ok(gloo);
            }
        }
        Err(CollectiveError::dissolved())
    }

    /// Broadcasts from `root`, or all-reduces if `root` is `None`.
    pub fn run(&mut self, tensor: &mut Tensor, root: Option<usize>) -> Result<(), CollectiveError> {
        self.0.as_mut().expect("only dropping takes the backend").run(tensor, root)
    }
}

impl Drop for Gloo {
    fn drop(&mut self) {
        // Dropping a backend waits for its abandoned operation, so a failed backend is dropped on another thread.
        if let Some(backend) = self.0.take_if(|backend| backend.has_failed()) {
            thread::Builder::new().name("gloo-close".into()).spawn(move || drop(backend)).ok();
        }
    }
}
