//! Writes what is new in one rank's shard, and removes what no index lists any more.

use std::{
    collections::HashSet,
    mem,
    sync::{Arc, Weak},
};

use rljob_replay::{SavedSegment, Segment, StoredAt, chunk};

use super::{
    Division, INDEX_PREFIX, MAX_FILE_BYTES, REPLAY, ReplayStore, chunk_file,
    index::{self, IndexEntry},
};
use crate::{error::Error, format::sha256, tensors};

/// A chunk ends with the segment that takes it to this size.
const CHUNK_BYTES: usize = 8 << 20;

impl ReplayStore {
    /// Saves the segments that have not been evicted by the time that their turn comes. After a failure the storage is as
    /// it was, so that a full disk keeps room for the model's checkpoints.
    pub async fn save(&self, segments: &[SavedSegment]) -> Result<(), Error> {
        let folder = self.own_folder();
        if self.newest_index(&folder).await?.is_some_and(|newest| newest > self.own_index()) {
            return Err(Error::Superseded);
        }
        let mut new_chunks = Vec::new();
        let (entries, listed) = match self.write_chunks_and_index(segments, &mut new_chunks).await {
            Ok(written) => written,
            Err(error) => {
                for file in new_chunks {
                    self.store.remove_file(&file).await.ok();
                }
                return Err(error);
            }
        };
        for (entry, segment) in entries.iter().zip(listed).filter_map(|(entry, it)| Some((entry, it.upgrade()?))) {
            segment.stored_at.get_or_init(|| entry.at.clone());
        }
        self.remove_unlisted(&entries).await?;
        self.remove_other_divisions().await
    }

    async fn write_chunks_and_index(
        &self,
        segments: &[SavedSegment],
        written: &mut Vec<String>,
    ) -> Result<(Vec<IndexEntry>, Vec<Weak<Segment>>), Error> {
        let (entries, listed): (Vec<_>, _) = self.write_chunks(segments, written).await?.into_iter().unzip();
        let (path, contents) = (format!("{}/{}", self.own_folder(), self.own_index()), index::encode(&entries));
        match self.store.write(&path, contents.clone()).await {
            // A write can land although its response is lost.
            Err(error) if self.store.read(&path, MAX_FILE_BYTES).await.ok().flatten() != Some(contents) => Err(error),
            _ => Ok((entries, listed)),
        }
    }

    /// Returns an entry for each segment that is in a chunk afterwards, and adds the paths that it writes to `written`.
    async fn write_chunks(
        &self,
        segments: &[SavedSegment],
        written: &mut Vec<String>,
    ) -> Result<Vec<(IndexEntry, Weak<Segment>)>, Error> {
        let mut entries: Vec<(IndexEntry, _)> = Vec::new();
        // The segments of the next chunk, and their positions in `entries`.
        let (mut pending, mut positions, mut bytes) = (Vec::new(), Vec::new(), 0);
        for (number, saved) in (1..).zip(segments) {
            if let Some(segment) = saved.segment.upgrade() {
                let (stored_at, steps) = (segment.stored_at.get().cloned(), segment.steps());
                let at = stored_at.unwrap_or_else(|| {
                    bytes += segment.bytes();
                    pending.push(segment);
                    positions.push(entries.len());
                    StoredAt { chunk: Arc::default(), index: pending.len() - 1 }
                });
                entries.push((IndexEntry { at, steps, priorities: saved.priorities.clone() }, saved.segment.clone()));
            }
            if bytes >= CHUNK_BYTES || (number == segments.len() && bytes > 0) {
                let contents = tensors::encode(&chunk::encode(&mem::take(&mut pending)));
                let checksum = Arc::<str>::from(sha256(&contents));
                let path = format!("{}/{}", self.own_folder(), chunk_file(&checksum));
                self.store.write(&path, contents.into()).await?;
                written.push(path);
                positions.drain(..).for_each(|position| entries[position].0.at.chunk = checksum.clone());
                bytes = 0;
            }
        }
        Ok(entries)
    }

    async fn remove_unlisted(&self, entries: &[IndexEntry]) -> Result<(), Error> {
        let (folder, index) = (self.own_folder(), self.own_index());
        let chunks: HashSet<_> = entries.iter().map(|entry| &entry.at.chunk).collect();
        let listed: HashSet<_> = chunks.into_iter().map(|chunk| chunk_file(chunk)).collect();
        let files = self.store.list(&folder).await?.files;
        if files.iter().any(|file| file.starts_with(INDEX_PREFIX) && *file > index) {
            return Err(Error::Superseded);
        }
        for file in files.into_iter().filter(|file| *file != index && !listed.contains(file)) {
            self.store.remove_file(&format!("{folder}/{file}")).await?;
        }
        Ok(())
    }

    /// Removes the divisions of earlier epochs, once every rank has saved its shard of this one.
    async fn remove_other_divisions(&self) -> Result<(), Error> {
        let folders = self.store.list(REPLAY).await?.folders;
        let is_old = |it: Division| it != self.division && it.epoch < self.owner.epoch;
        let old: Vec<_> = folders.iter().filter(|name| Division::of_folder(name).is_some_and(is_old)).collect();
        if !old.is_empty() && self.saved_shards(&self.division, &folders).await?.len() >= self.division.ranks as usize {
            for name in old {
                // Another rank may be removing it too.
                self.store.remove_folder(&format!("{REPLAY}/{name}")).await.ok();
            }
        }
        Ok(())
    }
}
