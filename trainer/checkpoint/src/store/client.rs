//! The gRPC client for a folder on a volume that the job's storage pod serves.

use std::{
    hash::{BuildHasher, RandomState},
    net::SocketAddr,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use bytes::{Bytes, BytesMut};
use rljob_config::settings::CLAIM_FOLDER;
use rljob_proto::{
    credentials::{Connection, Credentials},
    root_cause,
    v1::{
        ListRequest, Part, ReadRequest, RemoveRequest, RenameRequest, WriteRequest, storage_client::StorageClient,
        write_request::Mode,
    },
};
use tokio::{net::lookup_host, time::timeout};
use tonic::{Code, Response, Status};

use super::{
    limits::{MAX_MESSAGE_BYTES, PART_BYTES, check_size},
    listing::Listing,
};
use crate::error::Error;

const CALL_TIMEOUT: Duration = Duration::from_secs(60);

/// The pod that serves a job's volume.
#[derive(Clone, Debug)]
pub struct Server {
    /// The pod's DNS name and port, as `host:port`.
    name: String,
    credentials: Credentials,
    /// The address that the name last resolved to. A pod that is being deleted loses its name, but serves a little
    /// longer.
    address: Arc<Mutex<Option<SocketAddr>>>,
}

impl Server {
    pub fn new(name: String, credentials: Credentials) -> Self {
        Self { name, credentials, address: Arc::default() }
    }

    async fn connect(&self) -> Result<Connection, Status> {
        let resolved = lookup_host(&self.name).await.ok().and_then(|mut addresses| addresses.next());
        let mut address = self.address.lock().unwrap_or_else(PoisonError::into_inner);
        *address = resolved.or(*address);
        let address = address.ok_or_else(|| Status::unavailable("its name is not in DNS yet"))?;
        self.credentials.connect(&address.to_string()).map_err(|error| Status::unavailable(error.to_string()))
    }
}

/// The backend for a served volume. [`Store`](super::Store) documents the methods.
#[derive(Clone, Debug)]
pub struct VolumeClient {
    server: Server,
    /// The store's folder, relative to the volume.
    folder: String,
}

impl VolumeClient {
    pub fn new(server: Server, folder: &str) -> Self {
        Self { server, folder: folder.trim_end_matches('/').into() }
    }

    fn path(&self, path: &str) -> String {
        if path.is_empty() { self.folder.clone() } else { format!("{}/{path}", self.folder) }
    }

    pub fn locate(&self, path: &str) -> String {
        format!("{CLAIM_FOLDER}/{}", self.path(path))
    }

    /// Makes one call on a new connection. Calls are few, the server's name may have passed to a new pod, and the
    /// callers' runtimes are idle between calls, so they could not keep a connection alive.
    async fn call<T, F>(&self, call: impl FnOnce(StorageClient<Connection>) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let address = &self.server.name;
        let answer = timeout(CALL_TIMEOUT, async {
            call(StorageClient::new(self.server.connect().await?).max_decoding_message_size(MAX_MESSAGE_BYTES)).await
        });
        let answer = answer.await.unwrap_or_else(|_| Err(Status::deadline_exceeded("no answer in time")));
        answer.map(Response::into_inner).map_err(|status| match status.code() {
            Code::PermissionDenied => Error::Refused(status.message().into()),
            Code::DataLoss => Error::Damaged(status.message().into()),
            Code::Aborted => Error::Unavailable(status.message().into()),
            _ => Error::Unavailable(format!(
                "the job's storage pod at {address} is out of reach: {}",
                root_cause(&status)
            )),
        })
    }

    pub async fn list(&self, folder: &str) -> Result<Listing, Error> {
        let request = ListRequest { path: self.path(folder) };
        let listed = self.call(|mut client| async move { client.list(request).await }).await?;
        Ok(Listing { folders: listed.folders, files: listed.files })
    }

    pub async fn read(&self, file: &str, limit: u64) -> Result<Option<Bytes>, Error> {
        let mut contents = BytesMut::new();
        loop {
            let request = ReadRequest { path: self.path(file), offset: contents.len() as u64 };
            let part = self.call(|mut client| async move { client.read(request).await }).await?;
            let Some(size) = part.size else { return Ok(None) };
            check_size(file, size, limit)?;
            contents.extend_from_slice(&part.data);
            if part.data.is_empty() || contents.len() as u64 >= size {
                return Ok(Some(contents.freeze()));
            }
        }
    }

    async fn send(&self, file: &str, data: Bytes, mode: Mode) -> Result<(), Error> {
        let request = WriteRequest { path: self.path(file), data, mode: Some(mode) };
        self.call(|mut client| async move { client.write(request).await }).await.map(drop)
    }

    pub async fn write(&self, file: &str, mut contents: Bytes) -> Result<(), Error> {
        // A random id keeps concurrent uploads of one file apart.
        let upload = RandomState::new().hash_one(file);
        let size = contents.len();
        loop {
            let offset = (size - contents.len()) as u64;
            let data = contents.split_to(contents.len().min(PART_BYTES));
            self.send(file, data, Mode::Part(Part { upload, offset, last: contents.is_empty() })).await?;
            if contents.is_empty() {
                return Ok(());
            }
        }
    }

    pub async fn create(&self, file: &str, contents: Bytes) -> Result<(), Error> {
        self.send(file, contents, Mode::Create(true)).await
    }

    pub async fn append(&self, file: &str, contents: &[u8]) -> Result<(), Error> {
        self.send(file, Bytes::copy_from_slice(contents), Mode::Append(true)).await
    }

    pub async fn rename(&self, from: &str, to: &str) -> Result<(), Error> {
        let request = RenameRequest { from: self.path(from), to: self.path(to) };
        self.call(|mut client| async move { client.rename(request).await }).await.map(drop)
    }

    pub async fn remove(&self, path: &str, is_folder: bool) -> Result<(), Error> {
        let request = RemoveRequest { path: self.path(path), is_folder };
        self.call(|mut client| async move { client.remove(request).await }).await.map(drop)
    }
}
