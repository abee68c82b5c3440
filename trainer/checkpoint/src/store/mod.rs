//! One interface to files in a local folder, in an object store, or on a volume that another pod serves.

mod client;
mod direct;
mod limits;
mod listing;
mod server;

use bytes::Bytes;
use rljob_config::settings::CLAIM_FOLDER;

pub use self::{client::Server, server::serve};
use self::{client::VolumeClient, direct::DirectStore, listing::Listing};
use crate::error::Error;

/// The files under one location. Paths are relative to that location, with `/` as the separator.
#[derive(Clone, Debug)]
pub struct Store(Backend);

#[derive(Clone, Debug)]
enum Backend {
    Direct(DirectStore),
    Served(VolumeClient),
}

impl Store {
    /// Opens a folder or a URI, without contacting anything. Object stores take their credentials and endpoints from
    /// their standard environment variables.
    pub fn open(location: &str) -> Result<Self, Error> {
        Self::open_through(None, location)
    }

    /// Like [`open`](Self::open), but reaches a location on the job's volume through `server`, if there is one.
    pub fn open_through(server: Option<&Server>, location: &str) -> Result<Self, Error> {
        let on_volume = location.strip_prefix(CLAIM_FOLDER).and_then(|rest| rest.strip_prefix('/'));
        Ok(Self(match server.zip(on_volume) {
            Some((server, folder)) => Backend::Served(VolumeClient::new(server.clone(), folder)),
            None => Backend::Direct(DirectStore::open(location)?),
        }))
    }

    /// Returns the full location of `path`, as a user would write it.
    pub fn locate(&self, path: &str) -> String {
        match &self.0 {
            Backend::Direct(direct) => direct.locate(path),
            Backend::Served(client) => client.locate(path),
        }
    }

    /// Returns whether the store is on a file system, where files can be appended to and folders renamed atomically.
    pub(crate) fn is_folder(&self) -> bool {
        match &self.0 {
            Backend::Direct(direct) => direct.is_folder(),
            Backend::Served(_) => true,
        }
    }

    /// Lists a folder. A folder that does not exist is listed as empty.
    pub async fn list(&self, folder: &str) -> Result<Listing, Error> {
        match &self.0 {
            Backend::Direct(direct) => direct.list(folder).await,
            Backend::Served(client) => client.list(folder).await,
        }
    }

    /// Reads a file, or returns `None` if it does not exist. A file of more than `limit` bytes is reported as damaged,
    /// and is not read.
    pub async fn read(&self, file: &str, limit: u64) -> Result<Option<Bytes>, Error> {
        match &self.0 {
            Backend::Direct(direct) => direct.read(file, limit).await,
            Backend::Served(client) => client.read(file, limit).await,
        }
    }

    /// Writes a file atomically: a reader sees the whole file or none of it.
    pub async fn write(&self, file: &str, contents: Bytes) -> Result<(), Error> {
        match &self.0 {
            Backend::Direct(direct) => direct.write(file, contents).await,
            Backend::Served(client) => client.write(file, contents).await,
        }
    }

    /// Writes a small file unless it exists. If several callers try at once, only one writes.
    pub(crate) async fn create(&self, file: &str, contents: Bytes) -> Result<(), Error> {
        match &self.0 {
            Backend::Direct(direct) => direct.create(file, contents).await,
            Backend::Served(client) => client.create(file, contents).await,
        }
    }

    /// Appends to a file. A partial write is rolled back. Requires [`is_folder`](Self::is_folder).
    pub(crate) async fn append(&self, file: &str, contents: &[u8]) -> Result<(), Error> {
        match &self.0 {
            Backend::Direct(direct) => direct.append(file, contents),
            Backend::Served(client) => client.append(file, contents).await,
        }
    }

    /// Renames `from` to `to`, which must be in the same folder. Requires [`is_folder`](Self::is_folder).
    pub(crate) async fn rename(&self, from: &str, to: &str) -> Result<(), Error> {
        match &self.0 {
            Backend::Direct(direct) => direct.rename(from, to),
            Backend::Served(client) => client.rename(from, to).await,
        }
    }

    pub(crate) async fn remove_file(&self, file: &str) -> Result<(), Error> {
        match &self.0 {
            Backend::Direct(direct) => direct.remove_file(file).await,
            Backend::Served(client) => client.remove(file, false).await,
        }
    }

    pub(crate) async fn remove_folder(&self, folder: &str) -> Result<(), Error> {
        match &self.0 {
            Backend::Direct(direct) => direct.remove_folder(folder).await,
            Backend::Served(client) => client.remove(folder, true).await,
        }
    }
}
