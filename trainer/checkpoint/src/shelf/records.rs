//! The small files of a run's folder: its owner, and its changes of settings.

use rljob_config::folder::{BEST_FILE, CHANGES_FILE, Change, OWNER_FILE, Owner};
use serde::{Serialize, de::DeserializeOwned};

use super::CheckpointManager;
use crate::{Error, names::Name};

const MAX_RECORD_BYTES: u64 = 16 << 20;

pub(super) fn encode(record: &impl Serialize) -> bytes::Bytes {
    (serde_json::to_string_pretty(record).expect("a record has no map keys to refuse") + "\n").into()
}

impl CheckpointManager {
    pub(super) async fn read_record<T: DeserializeOwned>(&self, file: &str) -> Result<Option<T>, Error> {
        let damaged = |cause| Error::Damaged(format!("{} is damaged ({cause})", self.store.locate(file)));
        let text = self.store.read(file, MAX_RECORD_BYTES).await?;
        text.map(|text| serde_json::from_slice(&text).map_err(damaged)).transpose()
    }

    /// Fails if the folder belongs to another than `owner`. Gives whether it has an owner at all.
    pub async fn check_owner(&self, owner: &Owner) -> Result<bool, Error> {
        match self.read_record::<Owner>(OWNER_FILE).await {
            Ok(Some(found)) if found.id != owner.id => {
                Err(Error::Owned { folder: self.store.locate(""), owner: found.description })
            }
            Err(Error::Damaged(cause)) => {
                Err(Error::Refused(format!("{cause}; delete it if the folder is this job's")))
            }
            found => found.map(|found| found.is_some()),
        }
    }

    /// Makes the folder `owner`'s, unless it is another's. Of several jobs at once, only one succeeds.
    pub async fn take_ownership(&self, owner: &Owner) -> Result<(), Error> {
        if !self.check_owner(owner).await? {
            self.store.create(OWNER_FILE, encode(owner)).await?;
        }
        let unwritten = || Error::Unavailable(format!("{} did not appear", self.store.locate(OWNER_FILE)));
        if self.check_owner(owner).await? { Ok(()) } else { Err(unwritten()) }
    }

    /// Makes the folder list exactly these changes.
    pub async fn record_changes(&self, changes: &[Change]) -> Result<(), Error> {
        match self.read_record::<Vec<Change>>(CHANGES_FILE).await {
            Ok(recorded) if recorded.as_deref().unwrap_or_default() == changes => Ok(()),
            Ok(_) | Err(Error::Damaged(_)) => self.store.write(CHANGES_FILE, encode(&changes)).await,
            Err(error) => Err(error),
        }
    }

    /// Records the last of `changes`, which is one of settings. It keeps the checkpoint at `location` and the best so
    /// far, and later checkpoints are ranked afresh.
    pub async fn begin_new_settings(&self, changes: &mut [Change], location: &str) -> Result<(), Error> {
        let last = location.rsplit('/').next().and_then(Name::parse).map(|name| name.to_string());
        let best = self.best_so_far().await?.map(|best| best.checkpoint);
        if let Some(change) = changes.last_mut() {
            change.kept.extend(last.into_iter().chain(best));
            // An attempt that ended before its first checkpoint has made the same change already.
            let recorded = self.read_record::<Vec<Change>>(CHANGES_FILE).await.ok().flatten().unwrap_or_default();
            let same = recorded.into_iter().filter(|earlier| earlier.env_steps == change.env_steps);
            change.kept.extend(same.flat_map(|earlier| earlier.kept));
            change.kept.sort();
            change.kept.dedup();
        }
        self.record_changes(changes).await?;
        self.store.remove_file(BEST_FILE).await
    }

    pub(super) async fn kept_by_changes(&self) -> Result<Vec<Name>, Error> {
        let changes: Vec<Change> = self.read_record(CHANGES_FILE).await?.unwrap_or_default();
        Ok(changes.iter().flat_map(|change| &change.kept).filter_map(|name| Name::parse(name)).collect())
    }
}
