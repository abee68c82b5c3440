//! An RLJob as the operator reads it.

use kube::{
    ResourceExt,
    api::{ApiResource, DynamicObject},
};
use rljob_crds::{RLJob, RLJobSpec, RLJobStatus};
use serde::de::DeserializeOwned;
use serde_json::Value;

/// A parsed RLJob. Jobs are watched as plain JSON and parsed one by one, so that an unreadable job blocks no other job.
#[derive(Clone, Debug)]
pub struct Job {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    pub generation: i64,
    pub deleting: bool,
    /// The spec, or the reason that it cannot be parsed.
    pub spec: Result<RLJobSpec, String>,
    pub status: RLJobStatus,
}

impl Job {
    pub fn resource() -> ApiResource {
        ApiResource::erase::<RLJob>(&())
    }

    /// Parses a job. Fails if the status cannot be parsed, since no action is safe without the status.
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

/// Deserializes `value`. An error names the field, starting from `path`.
pub fn parse<T: DeserializeOwned>(path: &str, value: &Value) -> Result<T, String> {
    serde_path_to_error::deserialize(value).map_err(|error| match error.path().iter().next() {
        Some(_) => format!("{path}.{error}"),
        None => format!("{path}: {}", error.inner()),
    })
}
