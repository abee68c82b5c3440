//! Pruning old checkpoints, and the leftovers of interrupted writes.

use super::{CheckpointManager, checkpoint_folder, staging_folder};
use crate::{error::Error, format::MANIFEST, names::CheckpointName};

impl CheckpointManager {
    /// Removes the leftovers of interrupted writes, and every checkpoint except the `keep` newest, the best and those
    /// that a change of settings protects.
    pub async fn prune(&self, keep: usize) -> Result<(), Error> {
        let mut finished = Vec::new();
        let mut unfinished = Vec::new();
        for name in self.names().await? {
            if self.is_finished(name).await? {
                finished.push(name);
            } else {
                unfinished.push(name);
            }
        }
        let Some(newest) = finished.first().map(|name| name.position()) else { return Ok(()) };
        // An unfinished checkpoint that is not older than the newest may still be being written.
        let is_stale = |name: &CheckpointName| name.position() < newest;
        for name in unfinished.into_iter().filter(is_stale) {
            let folder = checkpoint_folder(name);
            self.store.remove_folder(&folder).await?;
            // A learner that was still uploading may have added the manifest since the folder was listed.
            self.store.remove_file(&format!("{folder}/{MANIFEST}")).await?;
        }
        for name in self.staged().await?.into_iter().filter(is_stale) {
            self.remove_staged(name).await?;
        }

        let mut protected = self.kept_by_changes().await?;
        if let Some(best) = self.best_so_far().await? {
            let names = best.by_earlier_measures.iter().chain([&best.checkpoint]);
            protected.extend(names.filter_map(|name| CheckpointName::parse(name)));
        }
        // Learners that stop together may each write a copy of one update. The copies count as one checkpoint.
        let old = finished.chunk_by(|one, other| one.position() == other.position()).skip(keep).flatten();
        for &name in old.filter(|name| !protected.contains(name)) {
            self.remove(name).await?;
        }
        Ok(())
    }

    /// Removes a checkpoint. The first step hides it, so that readers do not mistake a partial removal for damage.
    async fn remove(&self, name: CheckpointName) -> Result<(), Error> {
        let folder = checkpoint_folder(name);
        if self.store.is_folder() {
            self.store.rename(&folder, &staging_folder(name)).await?;
            self.store.remove_folder(&staging_folder(name)).await
        } else {
            self.store.remove_file(&format!("{folder}/{MANIFEST}")).await?;
            self.store.remove_folder(&folder).await
        }
    }
}
