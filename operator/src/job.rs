//! An RLJob as the operator reads it.

use std::borrow::Cow;

use kube::{
    ResourceExt,
    api::{ApiResource, DynamicObject},
};
use rljob_crds::{JobDefaults, RLJob, RLJobSpec, RLJobStatus};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::names::{PRIORITY_LABEL, QUEUE_LABEL};

/// A parsed RLJob. Jobs are watched as plain JSON and parsed one by one, so that an unreadable job blocks no other job.
#[derive(Clone, Debug)]
pub struct Job {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    pub generation: i64,
    pub deleting: bool,
    pub queue_label: Option<String>,
    pub priority_label: Option<String>,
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
        let label = |name| object.labels().get(name).filter(|value| !value.is_empty()).cloned();
        Ok(Self {
            namespace: object.namespace().unwrap_or_default(),
            name: object.name_any(),
            uid: object.uid().unwrap_or_default(),
            resource_version: object.resource_version().unwrap_or_default(),
            generation: object.metadata.generation.unwrap_or_default(),
            deleting: object.metadata.deletion_timestamp.is_some(),
            queue_label: label(QUEUE_LABEL),
            priority_label: label(PRIORITY_LABEL),
            spec: parse("spec", &object.data["spec"]),
            status: parse::<Option<_>>("status", &object.data["status"])?.unwrap_or_default(),
        })
    }

    /// Returns whether the first release started the job. Its images read only version 1 of a worker's configuration,
    /// use no TLS, and have a fixed number of learners.
    pub fn is_first_version(&self) -> bool {
        self.status.pinned.as_ref().is_some_and(|pinned| pinned.version == 1)
    }

    /// Returns the job with the administrator's defaults that it started with, or else with the `current` ones.
    pub fn with_defaults(&self, current: Option<&JobDefaults>) -> Cow<'_, Self> {
        let defaults = self.status.pinned.as_ref().map_or(current, |pinned| pinned.defaults.as_ref());
        let mut job = Cow::Borrowed(self);
        if let Some(defaults) = defaults
            && let Ok(spec) = &mut job.to_mut().spec
        {
            defaults.apply(spec, self.queue_label.is_some());
        }
        job
    }
}

/// Deserializes `value`. An error names the field, starting from `path`.
pub fn parse<T: DeserializeOwned>(path: &str, value: &Value) -> Result<T, String> {
    serde_path_to_error::deserialize(value).map_err(|error| match error.path().iter().next() {
        Some(_) => format!("{path}.{error}"),
        None => format!("{path}: {}", error.inner()),
    })
}
