//! Finds and reads the segments that one rank takes over.

use std::{collections::BTreeSet, sync::OnceLock};

use rljob_replay::{ReplayLayout, Segment, chunk};

use super::{
    Division, MAX_FILE_BYTES, REPLAY, ReplayStore, ShardOwner, chunk_file,
    index::{self, IndexEntry},
};
use crate::{error::Error, format::sha256, tensors};

/// Some segments of one chunk.
#[derive(Debug)]
pub struct ChunkPart {
    folder: String,
    entries: Vec<IndexEntry>,
    /// Its place in its shard, from 0 for the oldest to 1.
    age_rank: f64,
}

/// Segments, each with the priorities of its items.
pub type LoadedSegments = Vec<(Segment, Vec<f32>)>;

impl ReplayStore {
    /// Returns the parts that this rank is to [`read`](Self::read), oldest first, and what is wrong with any index that it
    /// had to skip. All of a job's ranks together get each segment once.
    pub async fn find(&mut self) -> Result<(Vec<ChunkPart>, Vec<String>), Error> {
        let Some((division, mut shards)) = self.division_to_read().await? else { return Ok(Default::default()) };
        let is_present =
            |(folder, _): &(String, _)| self.owner.ranks.iter().any(|&rank| *folder == division.folder(rank));
        let has_same_ranks = division.ranks as usize == self.owner.ranks.len() && shards.iter().all(is_present);
        let is_taken_over = if self.owner.division.is_some() { division == self.division } else { has_same_ranks };
        if is_taken_over {
            self.division = division;
            shards.retain(|(folder, _)| *folder == self.own_folder());
        }
        let (mut indexes, mut damaged) = (Vec::new(), Vec::new());
        for (folder, name) in shards {
            let path = format!("{folder}/{name}");
            let bytes = self.store.read(&path, MAX_FILE_BYTES).await?.unwrap_or_default();
            match index::decode(&bytes) {
                Ok(entries) => indexes.push((folder.clone(), entries)),
                Err(Error::Damaged(cause)) => damaged.push(format!("{}: {cause}", self.store.locate(&path))),
                Err(error) => return Err(error),
            }
            // A copy under the new name stops an earlier attempt, if it still runs, from removing chunks here.
            if is_taken_over && name < self.own_index() {
                self.store.write(&format!("{folder}/{}", self.own_index()), bytes).await?;
            }
        }
        let ShardOwner { rank, ranks, division, .. } = &self.owner;
        let (share, shares) = match division {
            _ if is_taken_over => (0, 1),
            Some(_) => (*rank as usize, self.division.ranks as usize),
            None => (ranks.partition_point(|other| other < rank), ranks.len()),
        };
        Ok((share_of(indexes, share, shares), damaged))
    }

    /// A rank that joins others reads an earlier division only if its share of that has never been saved in theirs.
    async fn division_to_read(&self) -> Result<Option<(Division, Vec<(String, String)>)>, Error> {
        let own_index = self.newest_index(&self.own_folder()).await?.filter(|_| self.owner.division.is_some());
        match own_index {
            Some(index) => Ok(Some((self.division.clone(), vec![(self.own_folder(), index)]))),
            None => self.newest_division().await,
        }
    }

    /// Returns the newest complete division with its shards or, if none is complete, the newest that has a shard.
    async fn newest_division(&self) -> Result<Option<(Division, Vec<(String, String)>)>, Error> {
        let folders = self.store.list(REPLAY).await?.folders;
        let is_own = |it: &Division| it.identity == self.division.identity && it.epoch >= self.owner.first_epoch;
        let divisions: BTreeSet<_> =
            folders.iter().filter_map(|name| Division::of_folder(name)).filter(is_own).collect();
        let mut incomplete = None;
        for division in divisions.into_iter().rev() {
            let shards = self.saved_shards(&division, &folders).await?;
            if shards.len() >= division.ranks as usize {
                return Ok(Some((division, shards)));
            }
            incomplete = incomplete.or((!shards.is_empty()).then_some((division, shards)));
        }
        Ok(incomplete)
    }

    /// Reads and verifies the segments of `part`.
    pub async fn read(&self, part: &ChunkPart, layout: &ReplayLayout) -> Result<LoadedSegments, Error> {
        let checksum = &*part.entries[0].at.chunk;
        let path = format!("{}/{}", part.folder, chunk_file(checksum));
        let damaged = |cause: &str| Error::Damaged(format!("{}: {cause}", self.store.locate(&path)));
        let bytes = self.store.read(&path, MAX_FILE_BYTES).await?.ok_or_else(|| damaged("it is missing"))?;
        if sha256(&bytes) != checksum {
            return Err(damaged("its checksum is wrong"));
        }
        let arrays = tensors::decode(&bytes).map_err(|cause| damaged(&cause))?;
        let segments = chunk::decode(layout, &arrays).ok_or_else(|| damaged("its steps have another layout"))?;
        let mut segments: Vec<_> = segments.into_iter().map(Some).collect();
        let is_own = part.folder == self.own_folder();
        let take = |IndexEntry { at, priorities, .. }: &IndexEntry| {
            let mut segment = segments.get_mut(at.index)?.take()?;
            segment.stored_at = if is_own { at.clone().into() } else { OnceLock::new() };
            Some((segment, priorities.clone()))
        };
        part.entries.iter().map(take).collect::<Option<_>>().ok_or_else(|| damaged("it lacks a segment"))
    }
}

/// Lays the shards end to end, and returns one of `ranks` equal stretches. Neighbouring segments thus stay together.
fn share_of(indexes: Vec<(String, Vec<IndexEntry>)>, rank: usize, ranks: usize) -> Vec<ChunkPart> {
    let total: usize = indexes.iter().flat_map(|(_, entries)| entries).map(|entry| entry.steps).sum();
    let (mut parts, mut steps) = (Vec::<ChunkPart>::new(), 0);
    for (folder, entries) in indexes {
        let count = entries.len() as f64;
        for (position, entry) in entries.into_iter().enumerate() {
            let is_ours = steps * ranks / total.max(1) == rank;
            steps += entry.steps;
            match parts.last_mut() {
                _ if !is_ours => {}
                Some(part) if part.folder == folder && part.entries[0].at.chunk == entry.at.chunk => {
                    part.entries.push(entry)
                }
                _ => parts.push(ChunkPart {
                    folder: folder.clone(),
                    entries: vec![entry],
                    age_rank: position as f64 / count,
                }),
            }
        }
    }
    parts.sort_by(|one, other| one.age_rank.total_cmp(&other.age_rank));
    parts
}
