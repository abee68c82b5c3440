//! Manages one run's checkpoints. This file writes and loads them. A learner calls [`CheckpointManager::authorize`]
//! before it changes anything.

mod best;
mod claims;
mod records;
mod retention;

use std::cmp::Reverse;

pub use self::best::Best;
use crate::{
    error::Error,
    format::{Checkpoint, Files, MANIFEST, Manifest},
    names::CheckpointName,
    store::Store,
};

const CHECKPOINTS: &str = "checkpoints";
const MAX_MANIFEST_BYTES: u64 = 1 << 20;
/// The learner index in the name of a staging folder that is being removed. No learner has it.
const DISCARDED: u32 = u32::MAX;

/// The checkpoints in one run's storage.
#[derive(Clone, Debug)]
pub struct CheckpointManager {
    pub store: Store,
}

/// A checkpoint that was loaded from storage.
#[derive(Debug)]
pub struct LoadedCheckpoint {
    pub checkpoint: Checkpoint,
    pub location: String,
    /// What is wrong with each damaged checkpoint that was skipped in favor of this one.
    pub damaged: Vec<String>,
}

fn checkpoint_folder(name: CheckpointName) -> String {
    format!("{CHECKPOINTS}/{name}")
}

/// Returns the hidden folder that holds a checkpoint on a file system while it is being written or removed.
fn staging_folder(name: CheckpointName) -> String {
    format!("{CHECKPOINTS}/.{name}")
}

impl CheckpointManager {
    /// Opens the run at `location`, which is a folder or a URI.
    pub fn open(location: &str) -> Result<Self, Error> {
        Ok(Self { store: Store::open(location)? })
    }

    /// Returns the names of the run's checkpoints, newest first. Among copies of one update the leader's is first, since
    /// the job's status names that one.
    async fn names(&self) -> Result<Vec<CheckpointName>, Error> {
        let folders = self.store.list(CHECKPOINTS).await?.folders;
        let mut names: Vec<_> = folders.iter().filter_map(|folder| CheckpointName::parse(folder)).collect();
        names.sort_by_key(|name| (Reverse(name.position()), name.learner));
        Ok(names)
    }

    /// Returns the names of the checkpoints that are in staging folders.
    async fn staged(&self) -> Result<Vec<CheckpointName>, Error> {
        let folders = self.store.list(CHECKPOINTS).await?.folders;
        Ok(folders.iter().filter_map(|folder| CheckpointName::parse(folder.strip_prefix('.')?)).collect())
    }

    /// Loads the newest intact checkpoint. The manager's location may be a run or a single checkpoint.
    ///
    /// Returns `None` if there are no checkpoints, and an error if all of them are damaged.
    pub async fn newest(&self) -> Result<Option<LoadedCheckpoint>, Error> {
        self.first_intact(self.names().await?).await
    }

    /// Loads the first of `names` that is intact.
    async fn first_intact(&self, names: Vec<CheckpointName>) -> Result<Option<LoadedCheckpoint>, Error> {
        let mut folders: Vec<_> = names.into_iter().map(checkpoint_folder).collect();
        if folders.is_empty() {
            // The location may itself be a checkpoint's folder.
            let files = self.store.list("").await?.files;
            if files.iter().any(|file| Files::NAMES.contains(&file.as_str())) {
                folders.push(String::new());
            }
        }
        let mut damaged = Vec::new();
        for folder in folders {
            let location = self.store.locate(&folder);
            match self.read(&folder).await {
                Ok(Some(checkpoint)) => return Ok(Some(LoadedCheckpoint { checkpoint, location, damaged })),
                Ok(None) => {}
                Err(Error::Damaged(cause)) => damaged.push(format!("{location} is damaged ({cause})")),
                Err(error @ Error::TooNew { .. }) => return Err(Error::Refused(format!("{location}: {error}"))),
                Err(error) => return Err(error),
            }
        }
        if damaged.is_empty() { Ok(None) } else { Err(Error::Damaged(damaged.join("; "))) }
    }

    /// Reads and verifies the checkpoint in `folder`. Returns `None` for an unfinished upload to an object store.
    async fn read(&self, folder: &str) -> Result<Option<Checkpoint>, Error> {
        let missing = |file| Error::Damaged(format!("{file}: it is missing"));
        let path = |file| if folder.is_empty() { String::from(file) } else { format!("{folder}/{file}") };
        let Some(text) = self.store.read(&path(MANIFEST), MAX_MANIFEST_BYTES).await? else {
            return if self.store.is_folder() { Err(missing(MANIFEST)) } else { Ok(None) };
        };
        let manifest = Manifest::decode(&text)?;
        let mut files = Files(Default::default());
        for (name, contents) in Files::NAMES.into_iter().zip(&mut files.0) {
            *contents = self.store.read(&path(name), manifest.size(name)?).await?.ok_or_else(|| missing(name))?;
        }
        files.verify(&text).map(Some)
    }

    /// Calls `visit` with the path in the run and the unverified contents of each checkpoint's files. A checkpoint that
    /// is being written or removed is skipped.
    pub async fn copy<E: From<Error>>(&self, mut visit: impl FnMut(&str, &[u8]) -> Result<(), E>) -> Result<(), E> {
        'checkpoints: for name in self.names().await? {
            let mut files = Vec::new();
            for file in [MANIFEST].into_iter().chain(Files::NAMES) {
                let path = format!("{}/{file}", checkpoint_folder(name));
                let Some(contents) = self.store.read(&path, u64::MAX).await? else { continue 'checkpoints };
                files.push((path, contents));
            }
            files.iter().try_for_each(|(path, contents)| visit(path, contents))?;
        }
        Ok(())
    }

    /// Returns whether a checkpoint has its manifest, which is written last.
    async fn is_finished(&self, name: CheckpointName) -> Result<bool, Error> {
        Ok(self.store.list(&checkpoint_folder(name)).await?.files.iter().any(|file| file == MANIFEST))
    }

    /// Writes a checkpoint, unless one that is at least as new exists. Returns the location and the update count of the
    /// checkpoint that was written or found.
    pub async fn write(&self, checkpoint: &Checkpoint, learner: u32) -> Result<(String, u64), Error> {
        let name =
            self.write_unless(checkpoint, learner, |existing, new| existing.position() >= new.position()).await?;
        Ok((self.store.locate(&checkpoint_folder(name)), name.updates))
    }

    /// Writes a checkpoint, unless `supersedes(existing, new)` holds for a finished one. Returns the name of the
    /// checkpoint that was written or found.
    async fn write_unless(
        &self,
        checkpoint: &Checkpoint,
        learner: u32,
        supersedes: fn(CheckpointName, CheckpointName) -> bool,
    ) -> Result<CheckpointName, Error> {
        let counters = &checkpoint.state.counters;
        let name = CheckpointName { epoch: counters.fencing_epoch, updates: counters.updates, learner };
        for existing in self.names().await?.into_iter().filter(|&existing| supersedes(existing, name)) {
            if self.is_finished(existing).await? {
                return Ok(existing);
            }
        }

        let written = self.write_files(name, checkpoint.encode()).await;
        // On a full disk, this partial checkpoint and those of killed learners would take the space that a retry needs.
        if written.is_err() && self.store.is_folder() {
            let staged = self.staged().await.unwrap_or_default();
            for partial in staged.into_iter().filter(|partial| partial.position() < name.position()).chain([name]) {
                self.remove_staged(partial).await.ok();
            }
        }
        written.map(|()| name)
    }

    /// Writes a checkpoint's files so that readers see all or none: on a file system by renaming a staging folder, and
    /// in an object store by writing the manifest last.
    async fn write_files(&self, name: CheckpointName, files: Files) -> Result<(), Error> {
        let staging = if self.store.is_folder() { staging_folder(name) } else { checkpoint_folder(name) };
        for (file, contents) in Files::NAMES.into_iter().zip(files.0.clone()) {
            self.store.write(&format!("{staging}/{file}"), contents).await?;
        }
        self.ensure_unpruned(&staging).await?;
        self.store.write(&format!("{staging}/{MANIFEST}"), files.manifest()).await?;
        self.ensure_unpruned(&staging).await?;
        if self.store.is_folder() { self.store.rename(&staging, &checkpoint_folder(name)).await } else { Ok(()) }
    }

    /// Fails if a learner that has finished a newer checkpoint has pruned the files in `folder` as leftovers.
    async fn ensure_unpruned(&self, folder: &str) -> Result<(), Error> {
        let present = self.store.list(folder).await?.files;
        if Files::NAMES.iter().all(|name| present.iter().any(|file| file == name)) {
            return Ok(());
        }
        self.store.remove_folder(folder).await.ok();
        Err(Error::Unavailable(format!("{} was removed while it was being written", self.store.locate(folder))))
    }

    /// Removes a staging folder. It is renamed first, so that a learner that still writes it cannot publish a part of it.
    async fn remove_staged(&self, name: CheckpointName) -> Result<(), Error> {
        let discarded = staging_folder(CheckpointName { learner: DISCARDED, ..name });
        if name.learner != DISCARDED {
            self.store.remove_folder(&discarded).await?;
            self.store.rename(&staging_folder(name), &discarded).await?;
        }
        self.store.remove_folder(&discarded).await
    }
}
