//! Replay in a run's storage. Each rank saves its own shard, apart from the checkpoints of the model.
//!
//! ```text
//! RUN/replay/0001-4-2-IDENTITY/   the epoch in which the division began, the number of ranks, the rank and the identity
//!         SHA256.safetensors      a chunk of segments, which is written once and named by its checksum
//!         index-0003-000001       the segments that the shard holds; its writer's epoch and attempt
//! ```
//!
//! A *division* is one set of shards. A rank's number here is the one that it has while no learner is missing. A job that
//! resumes on the same ranks takes over the newest division's folders, and writes only what is new. On any others, it splits
//! the segments evenly and begins a new division. The old one is removed once the new one is complete. A rank that joins
//! a running job takes over its own folder in that job's division.

mod index;
mod load;
mod save;
mod transfer;

pub use self::{
    load::{ChunkPart, LoadedSegments},
    transfer::{decode_segments, encode_segments},
};
use crate::{error::Error, format::sha256, store::Store};

const REPLAY: &str = "replay";
const INDEX_PREFIX: &str = "index-";
/// A chunk or an index above this size is taken to be damaged.
const MAX_FILE_BYTES: u64 = 1 << 34;

/// The rank that a [`ReplayStore`] reads and writes for.
#[derive(Clone, Debug)]
pub struct ShardOwner {
    pub rank: u32,
    /// All ranks that train now, in order.
    pub ranks: Vec<u32>,
    /// The division of the ranks that this one joins. It is `None` if they all start together.
    pub division: Option<DivisionId>,
    /// The job's fencing epoch, and the attempt of the rank's learner. A writer with higher ones replaces this one.
    pub epoch: u32,
    pub attempt: u32,
    /// Replay of an earlier epoch is ignored.
    pub first_epoch: u32,
    /// Describes all that decides what the steps mean. Replay of another identity is ignored.
    pub identity: String,
}

/// A division's epoch and number of ranks, as one number that is never 0.
pub type DivisionId = u64;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Division {
    epoch: u32,
    ranks: u32,
    identity: String,
}

impl Division {
    fn of_folder(name: &str) -> Option<Self> {
        let [epoch, ranks, _, identity] = name.split('-').collect::<Vec<_>>().try_into().ok()?;
        Some(Self { epoch: epoch.parse().ok()?, ranks: ranks.parse().ok()?, identity: identity.into() })
    }

    fn folder(&self, rank: u32) -> String {
        format!("{REPLAY}/{:04}-{}-{rank}-{}", self.epoch, self.ranks, self.identity)
    }
}

/// One rank's view of the replay in a run's storage.
#[derive(Debug)]
pub struct ReplayStore {
    store: Store,
    owner: ShardOwner,
    /// The division that this rank writes to.
    division: Division,
}

impl ReplayStore {
    /// Returns the store for a rank that has not [found](Self::find) any replay yet.
    pub fn new(store: Store, owner: ShardOwner) -> Self {
        let identity = sha256(owner.identity.as_bytes())[..12].into();
        let (epoch, ranks) =
            owner.division.map_or((owner.epoch, owner.ranks.len() as u32), |id| ((id >> 32) as u32, id as u32));
        Self { division: Division { epoch, ranks, identity }, store, owner }
    }

    /// Returns the division that this rank writes to. It is final once [`find`](Self::find) has succeeded.
    pub fn division(&self) -> DivisionId {
        (u64::from(self.division.epoch) << 32) + u64::from(self.division.ranks)
    }

    fn own_folder(&self) -> String {
        self.division.folder(self.owner.rank)
    }

    fn own_index(&self) -> String {
        format!("{INDEX_PREFIX}{:04}-{:06}", self.owner.epoch, self.owner.attempt)
    }

    /// Returns the name of the newest index in a shard's folder.
    async fn newest_index(&self, folder: &str) -> Result<Option<String>, Error> {
        Ok(self.store.list(folder).await?.files.into_iter().filter(|file| file.starts_with(INDEX_PREFIX)).max())
    }

    /// Returns the folder and the newest index of each shard of a division that has been saved.
    async fn saved_shards(&self, division: &Division, folders: &[String]) -> Result<Vec<(String, String)>, Error> {
        let mut folders: Vec<_> =
            folders.iter().filter(|it| Division::of_folder(it).as_ref() == Some(division)).collect();
        folders.sort();
        let mut shards = Vec::new();
        for folder in folders.into_iter().map(|name| format!("{REPLAY}/{name}")) {
            shards.extend(self.newest_index(&folder).await?.map(|index| (folder, index)));
        }
        Ok(shards)
    }
}

fn chunk_file(checksum: &str) -> String {
    format!("{checksum}.safetensors")
}
