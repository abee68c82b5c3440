//! Files under a folder or a URI, or on a volume that another pod serves.

mod client;
mod objects;
mod server;

use bytes::Bytes;
use rljob_config::settings::CLAIM_FOLDER;

use self::{client::Client, objects::Objects};
pub use self::{client::Server, server::serve};
use crate::Error;

/// A request has 30 s, so large files travel in parts of this size.
const PART_BYTES: usize = 8 << 20;
/// A part, or what a journal has held back.
const MAX_MESSAGE_BYTES: usize = 2 * PART_BYTES;

/// Paths are relative to its location, with `/` between their parts.
#[derive(Clone, Debug)]
pub struct Store(Backend);

#[derive(Clone, Debug)]
enum Backend {
    Direct(Objects),
    Served(Client),
}

/// What lies directly in a folder.
#[derive(Debug, Default)]
pub struct Listing {
    pub folders: Vec<String>,
    pub files: Vec<String>,
}

impl Store {
    /// Object stores take their credentials and endpoints from the usual variables. Nothing is contacted yet.
    pub fn open(location: &str) -> Result<Self, Error> {
        Self::open_through(None, location)
    }

    /// A location on the job's volume is reached through the `server`, if there is one.
    pub fn open_through(server: Option<&Server>, location: &str) -> Result<Self, Error> {
        let on_volume = location.strip_prefix(CLAIM_FOLDER).and_then(|rest| rest.strip_prefix('/'));
        Ok(Self(match server.zip(on_volume) {
            Some((server, folder)) => Backend::Served(Client::new(server.clone(), folder)),
            None => Backend::Direct(Objects::open(location)?),
        }))
    }

    /// As a user would write it.
    pub fn locate(&self, path: &str) -> String {
        match &self.0 {
            Backend::Direct(objects) => objects.locate(path),
            Backend::Served(client) => client.locate(path),
        }
    }

    /// Whether files can be appended to, and folders renamed at a stroke.
    pub(crate) fn is_folder(&self) -> bool {
        match &self.0 {
            Backend::Direct(objects) => objects.is_folder(),
            Backend::Served(_) => true,
        }
    }

    /// A folder that does not exist is empty.
    pub async fn list(&self, folder: &str) -> Result<Listing, Error> {
        match &self.0 {
            Backend::Direct(objects) => objects.list(folder).await,
            Backend::Served(client) => client.list(folder).await,
        }
    }

    /// `None` if there is no such file. One of more than `limit` bytes is taken for damaged, and not read.
    pub async fn read(&self, file: &str, limit: u64) -> Result<Option<Bytes>, Error> {
        match &self.0 {
            Backend::Direct(objects) => objects.read(file, limit).await,
            Backend::Served(client) => client.read(file, limit).await,
        }
    }

    /// A reader sees the whole file or none of it.
    pub async fn write(&self, file: &str, contents: Bytes) -> Result<(), Error> {
        match &self.0 {
            Backend::Direct(objects) => objects.write(file, contents).await,
            Backend::Served(client) => client.write(file, contents).await,
        }
    }

    /// Writes a small file unless there is one already. Of several callers at once, only one writes.
    pub(crate) async fn create(&self, file: &str, contents: Bytes) -> Result<(), Error> {
        match &self.0 {
            Backend::Direct(objects) => objects.create(file, contents).await,
            Backend::Served(client) => client.create(file, contents).await,
        }
    }

    /// Only where [`is_folder`](Self::is_folder). A write that fails half-way is taken back.
    pub(crate) async fn append(&self, file: &str, contents: &[u8]) -> Result<(), Error> {
        match &self.0 {
            Backend::Direct(objects) => objects.append(file, contents),
            Backend::Served(client) => client.append(file, contents).await,
        }
    }

    /// Only where [`is_folder`](Self::is_folder). `from` and `to` are in the same folder.
    pub(crate) async fn rename(&self, from: &str, to: &str) -> Result<(), Error> {
        match &self.0 {
            Backend::Direct(objects) => objects.rename(from, to),
            Backend::Served(client) => client.rename(from, to).await,
        }
    }

    pub(crate) async fn remove_file(&self, file: &str) -> Result<(), Error> {
        match &self.0 {
            Backend::Direct(objects) => objects.remove_file(file).await,
            Backend::Served(client) => client.remove(file, false).await,
        }
    }

    pub(crate) async fn remove_folder(&self, folder: &str) -> Result<(), Error> {
        match &self.0 {
            Backend::Direct(objects) => objects.remove_folder(folder).await,
            Backend::Served(client) => client.remove(folder, true).await,
        }
    }
}

fn check_size(file: &str, size: u64, limit: u64) -> Result<(), Error> {
    let name = file.rsplit('/').next().unwrap_or(file);
    if size <= limit {
        Ok(())
    } else {
        Err(Error::Damaged(format!("{name}: it has {size} bytes, and should have at most {limit}")))
    }
}
