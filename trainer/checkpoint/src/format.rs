//! A checkpoint's encoding as files, and the manifest that lists their sizes and checksums.

use std::collections::BTreeMap;

use bytes::Bytes;
use rljob_core::arrays::StateDict;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{error::Error, state::State, tensors};

/// The version of the format that this release writes and reads.
pub const VERSION: u64 = 1;
pub const MANIFEST: &str = "manifest.json";
pub const STATE: &str = "state.json";
const WEIGHTS: &str = "weights.safetensors";
const OPTIMIZER: &str = "optimizer.safetensors";

/// All that is needed to resume training.
#[derive(Clone, Debug, PartialEq)]
pub struct Checkpoint {
    pub state: State,
    /// The weights and the optimizer's state.
    pub state_dict: StateDict,
}

/// The contents of a checkpoint's files, in the order of [`NAMES`](Self::NAMES).
#[derive(Clone, Debug)]
pub struct Files(pub [Bytes; 3]);

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    version: u64,
    files: BTreeMap<String, FileEntry>,
}

/// The manifest's record of one file.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct FileEntry {
    bytes: u64,
    sha256: String,
}

impl FileEntry {
    fn of(contents: &[u8]) -> Self {
        Self { bytes: contents.len() as u64, sha256: sha256(contents) }
    }
}

/// Returns the digest in hexadecimal.
pub fn sha256(contents: &[u8]) -> String {
    hex::encode(ring::digest::digest(&ring::digest::SHA256, contents))
}

fn damaged(file: &str, cause: impl ToString) -> Error {
    Error::Damaged(format!("{file}: {}", cause.to_string()))
}

impl Checkpoint {
    pub fn encode(&self) -> Files {
        let state = serde_json::to_vec(&self.state).expect("a state's map keys are strings");
        Files(
            [tensors::encode(&self.state_dict.weights), tensors::encode(&self.state_dict.optimizer), state]
                .map(Bytes::from),
        )
    }
}

impl Files {
    pub const NAMES: [&str; 3] = [WEIGHTS, OPTIMIZER, STATE];

    /// Decodes the files without checking them against a manifest.
    pub fn decode(&self) -> Result<Checkpoint, Error> {
        let [weights, optimizer, state] = &self.0;
        let arrays = |name, bytes| tensors::decode(bytes).map_err(|cause| damaged(name, cause));
        let state_dict = StateDict { weights: arrays(WEIGHTS, weights)?, optimizer: arrays(OPTIMIZER, optimizer)? };
        Ok(Checkpoint { state: decode_state(state)?, state_dict })
    }

    /// Returns the contents of `manifest.json`.
    pub fn manifest(&self) -> Bytes {
        let files = Self::NAMES.iter().zip(&self.0).map(|(&name, contents)| (name.into(), FileEntry::of(contents)));
        let manifest = Manifest { version: VERSION, files: files.collect() };
        serde_json::to_vec_pretty(&manifest).expect("a manifest's map keys are strings").into()
    }

    /// Checks the files' sizes and checksums against `manifest`, and then decodes them.
    pub fn verify(&self, manifest: &[u8]) -> Result<Checkpoint, Error> {
        let manifest = Manifest::decode(manifest)?;
        for (name, contents) in Self::NAMES.iter().zip(&self.0) {
            let expected = manifest.entry(name)?;
            let found = FileEntry::of(contents);
            if expected.bytes != found.bytes {
                return Err(damaged(name, format!("it has {} bytes of {}", found.bytes, expected.bytes)));
            }
            if expected.sha256 != found.sha256 {
                return Err(damaged(name, "its checksum is wrong"));
            }
        }
        self.decode()
    }
}

/// Decodes and validates `state.json`.
pub fn decode_state(bytes: &[u8]) -> Result<State, Error> {
    let state: State = serde_json::from_slice(bytes).map_err(|cause| damaged(STATE, cause))?;
    state.spaces.check().map_err(|cause| damaged(STATE, cause))?;
    // A resumed job converts the seconds to a duration, which must not be negative or overflow.
    if !(0.0..1e12).contains(&state.counters.seconds) {
        return Err(damaged(STATE, "its seconds are out of range"));
    }
    Ok(state)
}

impl Manifest {
    pub fn decode(bytes: &[u8]) -> Result<Self, Error> {
        let json: Value = serde_json::from_slice(bytes).map_err(|cause| damaged(MANIFEST, cause))?;
        match json["version"].as_u64() {
            Some(VERSION) => serde_json::from_value(json).map_err(|cause| damaged(MANIFEST, cause)),
            Some(found) if found > VERSION => Err(Error::TooNew { found, supported: VERSION }),
            _ => Err(damaged(MANIFEST, "it has no version")),
        }
    }

    /// Returns the size of `file` in bytes.
    pub fn size(&self, file: &str) -> Result<u64, Error> {
        Ok(self.entry(file)?.bytes)
    }

    fn entry(&self, file: &str) -> Result<&FileEntry, Error> {
        self.files.get(file).ok_or_else(|| damaged(MANIFEST, format!("it does not list {file}")))
    }
}
