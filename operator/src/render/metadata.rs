//! The metadata that all of a job's objects share.

use rljob_crds::pods;
use serde_json::{Value, json};

use crate::{
    job::Job,
    names::{JOB_LABEL, UID_LABEL},
};

/// Returns the metadata of one of a job's objects. Only the owner reference deletes these objects. There is no
/// finalizer, so a missing operator blocks no deletion.
pub fn metadata(job: &Job, name: &str) -> Value {
    let mut owner = pods::owner(&job.name, &job.uid);
    owner["controller"] = json!(true);
    owner["blockOwnerDeletion"] = json!(true);
    json!({"name": name, "labels": {JOB_LABEL: job.name, UID_LABEL: job.uid}, "ownerReferences": [owner]})
}
