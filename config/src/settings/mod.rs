//! A job's settings with every default filled in. They are pinned when the job starts.
//!
//! Running jobs and checkpoints store the settings as JSON, so a new field needs `#[serde(default)]`.

mod algorithm;
mod differences;
mod environment;
mod model;
mod resolved;
mod storage;
mod training;
mod workers;

pub use self::{
    algorithm::*, differences::Difference, environment::*, model::*, resolved::Settings, storage::*, training::*,
    workers::*,
};
pub use crate::choices::{AlgorithmKind, Location, ValueNetwork};
