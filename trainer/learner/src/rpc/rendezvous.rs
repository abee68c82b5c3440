//! Both ends of the store through which ranks find each other.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use bytes::Bytes;
use rljob_proto::{
    auth::Connection,
    v1::{
        GetRequest, GetResponse, SetRequest, SetResponse, rendezvous_client::RendezvousClient,
        rendezvous_server::Rendezvous,
    },
};
use rljob_torch::Store;
use tokio::{runtime::Handle, sync::watch, time::timeout};
use tonic::{Request, Response, Status};

/// A rank sets a handful of keys, of a few bytes for each of its peers.
const MAX_KEYS: usize = 1 << 16;
const MAX_ENTRY_BYTES: usize = 1 << 16;
const LONG_POLL: Duration = Duration::from_secs(1);
const CALL_DEADLINE: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Service(watch::Sender<HashMap<String, Bytes>>);

#[tonic::async_trait]
impl Rendezvous for Service {
    async fn set(&self, request: Request<SetRequest>) -> Result<Response<SetResponse>, Status> {
        let SetRequest { key, value } = request.into_inner();
        if key.len() + value.len() > MAX_ENTRY_BYTES || self.0.borrow().len() >= MAX_KEYS {
            return Err(Status::resource_exhausted(format!(
                "the store holds {MAX_KEYS} keys of {MAX_ENTRY_BYTES} bytes"
            )));
        }
        self.0.send_modify(|values| drop(values.insert(key, value)));
        Ok(Response::new(SetResponse {}))
    }

    async fn get(&self, request: Request<GetRequest>) -> Result<Response<GetResponse>, Status> {
        let (key, mut values) = (request.into_inner().key, self.0.subscribe());
        let found = timeout(LONG_POLL, values.wait_for(|values| values.contains_key(&key))).await;
        let value = found.ok().and_then(Result::ok).and_then(|values| values.get(&key).cloned());
        Ok(Response::new(GetResponse { value }))
    }
}

/// For threads outside the runtime. Learner 0 may not exist yet, so calls that fail are repeated.
pub struct Client {
    client: RendezvousClient<Connection>,
    runtime: Handle,
}

impl Client {
    pub fn new(connection: Connection) -> Self {
        Self { client: RendezvousClient::new(connection), runtime: Handle::current() }
    }

    pub fn set_within(&self, key: &str, value: &[u8], patience: Duration) -> Result<(), String> {
        let request = SetRequest { key: key.into(), value: Bytes::copy_from_slice(value) };
        self.repeat(patience, async || self.client.clone().set(request.clone()).await.map(|_| Some(())))
    }

    /// Tries at least once, until `call` gives a value. The error is the last cause.
    fn repeat<T>(&self, patience: Duration, call: impl AsyncFn() -> Result<Option<T>, Status>) -> Result<T, String> {
        let deadline = Instant::now() + patience;
        self.runtime.block_on(async {
            loop {
                let cause = match timeout(CALL_DEADLINE, call()).await {
                    Ok(Ok(Some(value))) => return Ok(value),
                    Ok(Err(status)) => rljob_proto::root_cause(&status),
                    Ok(Ok(None)) | Err(_) => "no answer".into(),
                };
                if Instant::now() >= deadline {
                    return Err(cause);
                }
                tokio::time::sleep(RETRY).await;
            }
        })
    }
}

impl Store for Client {
    fn set(&self, key: &str, value: &[u8]) -> bool {
        self.set_within(key, value, 6 * CALL_DEADLINE).is_ok()
    }

    fn get(&self, key: &str, patience: Duration) -> Option<Vec<u8>> {
        let get = async || Ok(self.client.clone().get(GetRequest { key: key.into() }).await?.into_inner().value);
        self.repeat(patience, get).ok().map(Vec::from)
    }
}
