//! An RLJob as the operator reads it.

use kube::{
    ResourceExt,
    api::{ApiResource, DynamicObject},
};
use rljob_crds::{RLJob, RLJobSpec, RLJobStatus};
use serde::de::DeserializeOwned;
use serde_json::Value;

/// Jobs are watched as plain JSON and read one by one, so that one which cannot be read stops no other.
#[derive(Clone, Debug)]
pub struct Job {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    pub generation: i64,
    pub deleting: bool,
    /// Or why it cannot be read.
    pub spec: Result<RLJobSpec, String>,
    pub status: RLJobStatus,
}

impl Job {
    pub fn resource() -> ApiResource {
        ApiResource::erase::<RLJob>(&())
    }

    /// Fails when the status cannot be read, without which no action is safe.
    pub fn read(object: &DynamicObject) -> Result<Self, String> {
        Ok(Self {
            namespace: object.namespace().unwrap_or_default(),
            name: object.name_any(),
            uid: object.uid().unwrap_or_default(),
            resource_version: object.resource_version().unwrap_or_default(),
            generation: object.metadata.generation.unwrap_or_default(),
            deleting: object.metadata.deletion_timestamp.is_some(),
            spec: parse("spec", &object.data["spec"]),
            status: parse::<Option<_>>("status", &object.data["status"])?.unwrap_or_default(),
        })
    }
}

/// An error names the field, starting from `path`.
pub fn parse<T: DeserializeOwned>(path: &str, value: &Value) -> Result<T, String> {
    serde_path_to_error::deserialize(value).map_err(|error| match error.path().iter().next() {
        Some(_) => format!("{path}.{error}"),
        None => format!("{path}: {}", error.inner()),
    })
}
