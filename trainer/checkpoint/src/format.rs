//! A checkpoint as files, and its manifest.

use std::collections::BTreeMap;

use bytes::Bytes;
use rljob_core::arrays::StateDict;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Error, State, tensors};

pub const VERSION: u64 = 1;
pub const MANIFEST: &str = "manifest.json";
pub const STATE: &str = "state.json";
const WEIGHTS: &str = "weights.safetensors";
const OPTIMIZER: &str = "optimizer.safetensors";

#[derive(Clone, Debug, PartialEq)]
pub struct Checkpoint {
    pub state: State,
    pub learnt: StateDict,
}

/// A checkpoint's contents, in the order of [`NAMES`](Self::NAMES).
#[derive(Clone, Debug)]
pub struct Files(pub [Bytes; 3]);

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    version: u64,
    files: BTreeMap<String, Entry>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Entry {
    bytes: u64,
    sha256: String,
}

impl Entry {
    fn of(contents: &[u8]) -> Self {
        let digest = ring::digest::digest(&ring::digest::SHA256, contents);
        Self {
            bytes: contents.len() as u64,
            sha256: digest.as_ref().iter().map(|byte| format!("{byte:02x}")).collect(),
        }
    }
}

fn damaged(file: &str, cause: impl ToString) -> Error {
    Error::Damaged(format!("{file}: {}", cause.to_string()))
}

impl Checkpoint {
    pub fn encode(&self) -> Files {
        let state = serde_json::to_vec(&self.state).expect("a state has no map keys to refuse");
        Files([tensors::encode(&self.learnt.weights), tensors::encode(&self.learnt.optimizer), state].map(Bytes::from))
    }
}

impl Files {
    pub const NAMES: [&str; 3] = [WEIGHTS, OPTIMIZER, STATE];

    pub fn decode(&self) -> Result<Checkpoint, Error> {
        let [weights, optimizer, state] = &self.0;
        let arrays = |name, bytes| tensors::decode(bytes).map_err(|cause| damaged(name, cause));
        let learnt = StateDict { weights: arrays(WEIGHTS, weights)?, optimizer: arrays(OPTIMIZER, optimizer)? };
        Ok(Checkpoint { state: decode_state(state)?, learnt })
    }

    /// The contents of `manifest.json`.
    pub fn manifest(&self) -> Bytes {
        let files = Self::NAMES.iter().zip(&self.0).map(|(&name, contents)| (name.into(), Entry::of(contents)));
        let manifest = Manifest { version: VERSION, files: files.collect() };
        serde_json::to_vec_pretty(&manifest).expect("a manifest has no map keys to refuse").into()
    }

    /// Decodes files from storage, if they are those that `manifest` describes.
    pub fn verify(&self, manifest: &[u8]) -> Result<Checkpoint, Error> {
        let manifest = Manifest::decode(manifest)?;
        for (name, contents) in Self::NAMES.iter().zip(&self.0) {
            let (entry, found) = (manifest.entry(name)?, Entry::of(contents));
            if entry.bytes != found.bytes {
                return Err(damaged(name, format!("it has {} bytes of {}", found.bytes, entry.bytes)));
            }
            if entry.sha256 != found.sha256 {
                return Err(damaged(name, "its checksum is wrong"));
            }
        }
        self.decode()
    }
}

pub fn decode_state(bytes: &[u8]) -> Result<State, Error> {
    let state: State = serde_json::from_slice(bytes).map_err(|cause| damaged(STATE, cause))?;
    state.spaces.check().map_err(|it| damaged(STATE, it))?;
    // A clock is set from it.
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
            Some(later) if later > VERSION => Err(Error::TooNew(later)),
            _ => Err(damaged(MANIFEST, "it has no version")),
        }
    }

    pub fn size(&self, file: &str) -> Result<u64, Error> {
        Ok(self.entry(file)?.bytes)
    }

    fn entry(&self, file: &str) -> Result<&Entry, Error> {
        self.files.get(file).ok_or_else(|| damaged(MANIFEST, format!("it does not list {file}")))
    }
}
