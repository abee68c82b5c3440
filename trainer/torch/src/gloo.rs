//! A Gloo backend whose waits end when its store is closed.

use std::{
    sync::{Arc, Mutex, mpsc},
    thread,
    time::Duration,
};

use tch::Tensor;

use crate::{
    backend::Backend, collective::CollectiveError, listener, member::Member, store::Store, watchdog::Watchdog,
};

/// How long a rank waits for one peer to publish its address. Gloo waits five times as long for the peer to connect.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(50);
const WATCHDOG_INTERVAL: Duration = Duration::from_millis(20);

/// Keeps a copy of the values that are set, one of which holds the address that Gloo listens on.
struct RecordingStore {
    store: Arc<dyn Store>,
    published: Mutex<Vec<u8>>,
}

impl Store for RecordingStore {
    fn set(&self, key: &str, value: &[u8]) -> bool {
        self.published.lock().unwrap().extend_from_slice(value);
        // Gloo must not go on to wait for its peers once `connect` has given up, since nothing would end that wait.
        !self.is_closed() && self.store.set(key, value)
    }

    fn get(&self, key: &str, timeout: Duration) -> Option<Vec<u8>> {
        self.store.get(key, timeout)
    }

    fn is_closed(&self) -> bool {
        self.store.is_closed()
    }
}

pub struct Gloo {
    /// `None` only while being dropped. The watchdog comes first, so that it stops before the backend is freed.
    parts: Option<(Watchdog, Backend)>,
    store: Arc<dyn Store>,
}

impl Gloo {
    /// Blocks until every rank has connected, the store is closed or Gloo times out. Nobody can connect afterwards.
    pub fn connect(store: Arc<dyn Store>, member: Member) -> Result<Self, CollectiveError> {
        let recording = Arc::new(RecordingStore { store: store.clone(), published: Mutex::default() });
        let backend = connect_backend(&recording, member)?;
        // SAFETY: `parts` keeps the backend until the watchdog has been dropped.
        let watchdog = unsafe { Watchdog::start(backend.handle(), store.clone(), member.timeout, WATCHDOG_INTERVAL) }?;
        let mut gloo = Self { parts: Some((watchdog, backend)), store };
        // After one operation, every peer is sure to have made its connections.
        gloo.run(&mut Tensor::from_slice(&[0u8]), None)?;
        if !matches!(listener::close_published(&recording.published.lock().unwrap()), Ok(1..)) {
            tracing::warn!("Gloo's port could not be closed, so only the network keeps strangers from it");
        }
        Ok(gloo)
    }

    /// Broadcasts from `root`, or all-reduces if `root` is `None`.
    pub fn run(&mut self, tensor: &mut Tensor, root: Option<usize>) -> Result<(), CollectiveError> {
        let (watchdog, backend) = self.parts.as_mut().expect("only dropping takes the backend");
        let result = watchdog.watch(|| backend.run(tensor, root));
        result.map_err(|error| if self.store.is_closed() { CollectiveError::dissolved() } else { error })
    }
}

/// Connects on a separate thread, because Gloo blocks meanwhile.
fn connect_backend(store: &Arc<RecordingStore>, member: Member) -> Result<Backend, CollectiveError> {
    let (sender, connected) = mpsc::channel();
    let thread_store = store.clone();
    let timeout = member.timeout.min(CONNECT_TIMEOUT);
    let connect = move || {
        never_preempt_on_wakeup();
        sender.send(Backend::new(None, thread_store, &member, timeout)).is_ok()
    };
    thread::Builder::new().name("gloo-connect".into()).spawn(connect).map_err(CollectiveError::no_thread)?;
    while !store.is_closed() {
        if let Ok(backend) = connected.recv_timeout(POLL_INTERVAL) {
            return backend;
        }
    }
    // This fails if Gloo has already stopped listening.
    listener::connect_for_missing_peers(&store.published.lock().unwrap(), &member).ok();
    Err(CollectiveError::dissolved())
}

/// Gives `SCHED_BATCH` to this thread, and so to the event loop that it starts. That loop spins while a sender holds a
/// connection's lock, so it would waste a whole time slice each time that it preempted the sender.
fn never_preempt_on_wakeup() {
    // SAFETY: the kernel only reads the parameter. A failure costs only speed.
    unsafe { libc::sched_setscheduler(0, libc::SCHED_BATCH, &libc::sched_param { sched_priority: 0 }) };
}

impl Drop for Gloo {
    fn drop(&mut self) {
        // Gloo takes up to 10 ms to close each connection, which must not delay healing.
        if let Some(parts) = self.parts.take_if(|(_, backend)| backend.has_failed()) {
            thread::Builder::new().name("gloo-close".into()).spawn(move || drop(parts)).ok();
        }
    }
}
