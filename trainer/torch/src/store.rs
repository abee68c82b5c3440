//! The key-value store through which ranks find each other.

use std::{
    collections::HashMap,
    sync::{Condvar, Mutex},
    time::Duration,
};

/// The rendezvous store. It replaces c10d's TCP store, which has no authentication, and whose clients hang if its
/// server freezes.
pub trait Store: Send + Sync {
    /// Sets a key, and returns whether the value was stored.
    fn set(&self, key: &str, value: &[u8]) -> bool;

    /// Waits until the key is set, and returns its value. Returning `None` makes the group fail to form.
    fn get(&self, key: &str, timeout: Duration) -> Option<Vec<u8>>;

    /// Returns whether the store is closed. From then on, the group's operations fail rather than wait.
    fn is_closed(&self) -> bool {
        false
    }
}

/// A store for ranks that are threads of one process.
#[derive(Debug, Default)]
pub struct MemoryStore {
    values: Mutex<HashMap<String, Vec<u8>>>,
    changed: Condvar,
}

impl Store for MemoryStore {
    fn set(&self, key: &str, value: &[u8]) -> bool {
        let stored = self.values.lock().map(|mut values| values.insert(key.into(), value.into())).is_ok();
        self.changed.notify_all();
        stored
    }

    fn get(&self, key: &str, timeout: Duration) -> Option<Vec<u8>> {
        let values = self.values.lock().ok()?;
        let (values, _) = self.changed.wait_timeout_while(values, timeout, |values| !values.contains_key(key)).ok()?;
        values.get(key).cloned()
    }
}
