//! One run's checkpoints: claiming, writing, finding and thinning them out.

mod best;
mod records;

use bytes::Bytes;

pub use self::best::Best;
use crate::{
    Checkpoint, Error, Files, Store,
    format::{MANIFEST, Manifest},
    names::{Claim, Name},
};

const CHECKPOINTS: &str = "checkpoints";
const LINEAGES: &str = "lineages";
const MAX_MANIFEST_BYTES: u64 = 1 << 20;

#[derive(Clone, Debug)]
pub struct CheckpointManager {
    pub store: Store,
}

#[derive(Debug)]
pub struct Found {
    pub checkpoint: Checkpoint,
    pub location: String,
    /// What is wrong with each one that was passed over.
    pub damaged: Vec<String>,
}

fn folder(name: Name) -> String {
    format!("{CHECKPOINTS}/{name}")
}

/// Where a checkpoint in a folder lies until it is whole, and once it is being removed.
fn hidden(name: Name) -> String {
    format!("{CHECKPOINTS}/.{name}")
}

impl CheckpointManager {
    /// `location` is that of a run.
    pub fn open(location: &str) -> Result<Self, Error> {
        Ok(Self { store: Store::open(location)? })
    }

    /// Newest first.
    async fn names(&self) -> Result<Vec<Name>, Error> {
        let folders = self.store.list(CHECKPOINTS).await?.folders;
        let mut names: Vec<_> = folders.iter().filter_map(|folder| Name::parse(folder)).collect();
        names.sort_by(|one, other| other.cmp(one));
        Ok(names)
    }

    async fn staged(&self) -> Result<Vec<Name>, Error> {
        let folders = self.store.list(CHECKPOINTS).await?.folders;
        Ok(folders.iter().filter_map(|folder| Name::parse(folder.strip_prefix('.')?)).collect())
    }

    async fn claims(&self) -> Result<Vec<Claim>, Error> {
        Ok(self.store.list(LINEAGES).await?.files.iter().filter_map(|file| Claim::parse(file)).collect())
    }

    /// Starts a new lineage for the job with this UID, whose learners' attempt numbers add up to `attempts`.
    pub async fn claim(&self, uid: &str, attempts: u64) -> Result<u32, Error> {
        let claims = self.claims().await?;
        if claims.iter().any(|claim| claim.uid == uid && claim.attempts > attempts) {
            return Err(Error::Superseded);
        }
        // Checkpoints may have been copied here without their claims.
        let newest = self.names().await?.first().map(|name| name.lineage);
        let lineage = claims.iter().map(|claim| claim.lineage).chain(newest).max().unwrap_or(0).saturating_add(1);
        let claim = Claim { lineage, attempts, uid: uid.into() };
        self.store.write(&format!("{LINEAGES}/{claim}"), Bytes::new()).await?;
        for old in claims {
            self.store.remove_file(&format!("{LINEAGES}/{old}")).await.ok();
        }
        Ok(lineage)
    }

    /// The newest checkpoint that is whole. The location may also be that of one checkpoint.
    ///
    /// It is an error, not `None`, if there are some and all are damaged.
    pub async fn newest(&self) -> Result<Option<Found>, Error> {
        self.first_whole(self.names().await?).await
    }

    async fn first_whole(&self, names: Vec<Name>) -> Result<Option<Found>, Error> {
        let mut folders: Vec<_> = names.into_iter().map(folder).collect();
        if folders.is_empty() && self.store.list("").await?.files.iter().any(|file| Files::NAMES.contains(&&**file)) {
            folders.push(String::new());
        }
        let mut damaged = Vec::new();
        for folder in folders {
            let location = self.store.locate(&folder);
            match self.read(&folder).await {
                Ok(Some(checkpoint)) => return Ok(Some(Found { checkpoint, location, damaged })),
                Ok(None) => {}
                Err(Error::Damaged(cause)) => damaged.push(format!("{location} is damaged ({cause})")),
                Err(error @ Error::TooNew(_)) => return Err(Error::Refused(format!("{location}: {error}"))),
                Err(error) => return Err(error),
            }
        }
        if damaged.is_empty() { Ok(None) } else { Err(Error::Damaged(damaged.join("; "))) }
    }

    /// `None` for one that an object store got only part of.
    async fn read(&self, folder: &str) -> Result<Option<Checkpoint>, Error> {
        let missing = |file| Error::Damaged(format!("{file}: it is missing"));
        let path = |file| if folder.is_empty() { String::from(file) } else { format!("{folder}/{file}") };
        let Some(text) = self.store.read(&path(MANIFEST), MAX_MANIFEST_BYTES).await? else {
            return if self.store.is_folder() { Err(missing(MANIFEST)) } else { Ok(None) };
        };
        let (manifest, mut files) = (Manifest::decode(&text)?, Files(Default::default()));
        for (name, contents) in Files::NAMES.into_iter().zip(&mut files.0) {
            *contents = self.store.read(&path(name), manifest.size(name)?).await?.ok_or_else(|| missing(name))?;
        }
        files.verify(&text).map(Some)
    }

    /// Hands each checkpoint's files to `visit` as they are, with their paths in the run. One that is being written or
    /// removed is left out.
    pub async fn copy<E: From<Error>>(&self, mut visit: impl FnMut(&str, &[u8]) -> Result<(), E>) -> Result<(), E> {
        'checkpoints: for name in self.names().await? {
            let mut files = Vec::new();
            for file in [MANIFEST].into_iter().chain(Files::NAMES) {
                let path = format!("{}/{file}", folder(name));
                let Some(contents) = self.store.read(&path, u64::MAX).await? else { continue 'checkpoints };
                files.push((path, contents));
            }
            files.iter().try_for_each(|(path, contents)| visit(path, contents))?;
        }
        Ok(())
    }

    async fn is_finished(&self, name: Name) -> Result<bool, Error> {
        Ok(self.store.list(&folder(name)).await?.files.iter().any(|file| file == MANIFEST))
    }

    /// Writes a checkpoint, unless one as new is there already. Gives the newest one's location and updates.
    pub async fn write(&self, checkpoint: &Checkpoint, learner: u32) -> Result<(String, u64), Error> {
        let name = self.write_unless(checkpoint, learner, |other, own| other.moment() >= own.moment()).await?;
        Ok((self.store.locate(&folder(name)), name.updates))
    }

    /// Gives the name of what was written, or of a finished checkpoint that `serves` in its place.
    async fn write_unless(
        &self,
        checkpoint: &Checkpoint,
        learner: u32,
        serves: fn(Name, Name) -> bool,
    ) -> Result<Name, Error> {
        let counters = &checkpoint.state.counters;
        let name = Name { lineage: counters.lineage, updates: counters.updates, learner };
        if self.claims().await?.iter().any(|claim| claim.lineage > name.lineage) {
            return Err(Error::Superseded);
        }
        for other in self.names().await?.into_iter().filter(|&other| serves(other, name)) {
            if self.is_finished(other).await? {
                return Ok(other);
            }
        }

        let (files, staging) = (checkpoint.encode(), if self.store.is_folder() { hidden(name) } else { folder(name) });
        let write = async {
            for (file, contents) in Files::NAMES.into_iter().zip(files.0.clone()) {
                self.store.write(&format!("{staging}/{file}"), contents).await?;
            }
            // A learner that has finished a newer one takes these for leftovers.
            let there = self.store.list(&staging).await?.files;
            if !Files::NAMES.iter().all(|name| there.iter().any(|file| file == name)) {
                return Err(Error::Unavailable(format!("{} was removed half-way", self.store.locate(&staging))));
            }
            self.store.write(&format!("{staging}/{MANIFEST}"), files.manifest()).await?;
            if self.store.is_folder() { self.store.rename(&staging, &folder(name)).await } else { Ok(()) }
        };
        let written = write.await;
        // On a full disk, this part and those of killed learners would take the room that the next try needs.
        if written.is_err() && self.store.is_folder() {
            let staged = self.staged().await.unwrap_or_default();
            for part in staged.into_iter().filter(|part| part.moment() < name.moment()).chain([name]) {
                self.store.remove_folder(&hidden(part)).await.ok();
            }
        }
        written.map(|()| name)
    }

    /// Removes all but the `keep` newest, the best and those that a change of settings keeps, and what interrupted writes have left.
    pub async fn thin_out(&self, keep: usize) -> Result<(), Error> {
        let (mut finished, mut leftovers) = (Vec::new(), Vec::new());
        for name in self.names().await? {
            if self.is_finished(name).await? { finished.push(name) } else { leftovers.push((name, folder(name))) }
        }
        let Some(newest) = finished.first().map(|name| name.moment()) else { return Ok(()) };
        leftovers.extend(self.staged().await?.into_iter().map(|name| (name, hidden(name))));
        // Newer ones may be under way.
        for (_, folder) in leftovers.iter().filter(|(name, _)| name.moment() < newest) {
            self.store.remove_folder(folder).await?;
        }

        let mut kept = self.kept_by_changes().await?;
        let bests = self
            .best_so_far()
            .await?
            .into_iter()
            .flat_map(|best| best.by_earlier_measures.into_iter().chain([best.checkpoint]));
        kept.extend(bests.filter_map(|name| Name::parse(&name)));
        // Learners that leave together may each write a copy of one update.
        let old = finished.chunk_by(|one, other| one.moment() == other.moment()).skip(keep).flatten();
        for &name in old.filter(|name| !kept.contains(name)) {
            if self.store.is_folder() {
                self.store.rename(&folder(name), &hidden(name)).await?;
                self.store.remove_folder(&hidden(name)).await?;
            } else {
                self.store.remove_file(&format!("{}/{MANIFEST}", folder(name))).await?;
                self.store.remove_folder(&folder(name)).await?;
            }
        }
        Ok(())
    }
}
