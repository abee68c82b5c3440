//! A Gloo backend whose waits can be abandoned.
//!
//! Nothing interrupts Gloo while it connects, or while it waits for a peer that is frozen or cut off. Those waits
//! therefore run on a separate thread, which ends when the peer's connection closes or at Gloo's timeout.

use std::{
    sync::{Arc, mpsc},
    thread,
    time::Duration,
};

use tch::Tensor;

use crate::{backend::Backend, collective::CollectiveError, member::Member, store::Store};

/// How long a rank waits for one peer to publish its address, or to connect.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// The backend is `None` only while it is being dropped.
pub struct Gloo(Option<Backend>);

impl Gloo {
    /// Blocks until every rank has connected, the store is closed or Gloo times out.
    pub fn connect(store: Arc<dyn Store>, member: Member) -> Result<Self, CollectiveError> {
        let (sender, connected) = mpsc::channel();
        let thread_store = store.clone();
        let timeout = member.timeout.min(CONNECT_TIMEOUT);
        let connect = move || sender.send(Backend::new(None, thread_store, &member, timeout)).is_ok();
        let started = thread::Builder::new().name("gloo-connect".into()).spawn(connect);
        started.map_err(|error| CollectiveError(format!("could not start a thread: {error}")))?;
        while !store.is_closed() {
            if let Ok(backend) = connected.recv_timeout(POLL_INTERVAL) {
                return Ok(Self(Some(backend?)));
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
