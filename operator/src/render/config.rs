//! The Secret that holds a job's token, and the ConfigMap that holds a copy of the user's files.

use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Value, json};

use super::metadata::metadata;
use crate::{
    job::Job,
    names::{self, TOKEN_KEY},
};

pub fn secret(job: &Job, token: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": metadata(job, &names::secret(job)),
        "immutable": true,
        "stringData": {TOKEN_KEY: token},
    })
}

pub fn files(job: &Job, name: &str, source: &ConfigMap) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": metadata(job, name),
        "immutable": true,
        "data": source.data,
        "binaryData": source.binary_data,
    })
}
