//! The small JSON files of a run's folder, which record its owner and its changes of settings.

use rljob_config::folder::{BEST_FILE, CHANGES_FILE, Change, OWNER_FILE, Owner};
use serde::{Serialize, de::DeserializeOwned};

use super::CheckpointManager;
use crate::{error::Error, names::CheckpointName};

const MAX_RECORD_BYTES: u64 = 16 << 20;

pub(super) fn encode(record: &impl Serialize) -> bytes::Bytes {
    (serde_json::to_string_pretty(record).expect("a record's map keys are strings") + "\n").into()
}

impl CheckpointManager {
    pub(super) async fn read_record<T: DeserializeOwned>(&self, file: &str) -> Result<Option<T>, Error> {
        let damaged = |cause| Error::Damaged(format!("{} is damaged ({cause})", self.store.locate(file)));
        let text = self.store.read(file, MAX_RECORD_BYTES).await?;
        text.map(|text| serde_json::from_slice(&text).map_err(damaged)).transpose()
    }

    /// Fails if the folder has an owner other than `owner`. Returns whether the folder has an owner.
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

    /// Records `owner` as the folder's owner, unless it has another. If several jobs try at once, only one succeeds.
    pub async fn take_ownership(&self, owner: &Owner) -> Result<(), Error> {
        if !self.check_owner(owner).await? {
            self.store.create(OWNER_FILE, encode(owner)).await?;
        }
        let unwritten = || Error::Unavailable(format!("{} did not appear", self.store.locate(OWNER_FILE)));
        if self.check_owner(owner).await? { Ok(()) } else { Err(unwritten()) }
    }

    /// Writes `changes` to `changes.json`, unless the file already lists exactly these changes.
    pub async fn record_changes(&self, changes: &[Change]) -> Result<(), Error> {
        match self.read_record::<Vec<Change>>(CHANGES_FILE).await {
            Ok(recorded) if recorded.as_deref().unwrap_or_default() == changes => Ok(()),
            Ok(_) | Err(Error::Damaged(_)) => self.store.write(CHANGES_FILE, encode(&changes)).await,
            Err(error) => Err(error),
        }
    }

    /// Records `changes`, the last of which changes the job's settings. The checkpoint at `location` and the best so
    /// far are protected from pruning, and the ranking of checkpoints starts again.
    pub async fn begin_new_settings(&self, changes: &mut [Change], location: &str) -> Result<(), Error> {
        let last = location.rsplit('/').next().and_then(CheckpointName::parse).map(|name| name.to_string());
        let best = self.best_so_far().await?.map(|best| best.checkpoint);
        if let Some(change) = changes.last_mut() {
            change.kept.extend(last.into_iter().chain(best));
            // An attempt that ended before its first checkpoint may have recorded the same change. Keep what it kept.
            let recorded = self.read_record::<Vec<Change>>(CHANGES_FILE).await.ok().flatten().unwrap_or_default();
            let same = recorded.into_iter().filter(|earlier| earlier.env_steps == change.env_steps);
            change.kept.extend(same.flat_map(|earlier| earlier.kept));
            change.kept.sort();
            change.kept.dedup();
        }
        self.record_changes(changes).await?;
        self.store.remove_file(BEST_FILE).await
    }

    /// Returns the checkpoints that the recorded changes protect from pruning.
    pub(super) async fn kept_by_changes(&self) -> Result<Vec<CheckpointName>, Error> {
        let changes: Vec<Change> = self.read_record(CHANGES_FILE).await?.unwrap_or_default();
        Ok(changes.iter().flat_map(|change| &change.kept).filter_map(|name| CheckpointName::parse(name)).collect())
    }
}
