//! Creates one object of a job, and classifies the errors of doing so.

use kube::{
    ResourceExt,
    api::{DynamicObject, GetParams, Patch, PatchParams},
};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::applier::{Applier, error_message};
use crate::{cause::Cause, names::Role, observe::CreateError, render};

/// Creates an object. An existing object that this job owns counts as success, since the cache may not have shown it
/// yet.
pub async fn create(
    applier: &Applier<'_>,
    plural: &str,
    manifest: &Value,
    role: Option<Role>,
) -> Result<(), CreateError> {
    create_if_absent(applier, plural, manifest, role).await.map(drop)
}

/// Returns whether the object is new.
async fn create_if_absent(
    applier: &Applier<'_>,
    plural: &str,
    manifest: &Value,
    role: Option<Role>,
) -> Result<bool, CreateError> {
    match applier.create(plural, manifest).await {
        Err(kube::Error::Api(status)) if status.is_already_exists() => {
            let name = manifest["metadata"]["name"].as_str().unwrap_or_default();
            let existing = async {
                let request = applier.collection(plural, manifest).get(name, &GetParams::default());
                applier.client.request::<DynamicObject>(request.map_err(kube::Error::BuildRequest)?).await
            };
            check_owner(applier, plural, &existing.await.map_err(|error| classify(&error, None))?).map(|()| false)
        }
        Err(kube::Error::Api(status)) if status.code == 404 && plural == "podgroups" => {
            let version = manifest["apiVersion"].as_str().unwrap_or_default();
            let message = format!(
                "spec.scheduling: this cluster has no PodGroup CRD of {version}; install that scheduler, or create \
                 the job again without spec.scheduling"
            );
            Err(transient("PodGroupCRDMissing", message))
        }
        Err(kube::Error::Api(status)) if status.code == 404 && plural == "workloads" => {
            let version = manifest["apiVersion"].as_str().unwrap_or_default();
            let message = format!(
                "this cluster has no Workload CRD of {version}; install Kueue 0.15 or later, or create the job again \
                 without a queue"
            );
            Err(transient("WorkloadCRDMissing", message))
        }
        result => result.map(|()| true).map_err(|error| classify(&error, role)),
    }
}

/// Creates an object, or gives the job's existing one the manifest's spec.
pub async fn create_or_update(applier: &Applier<'_>, plural: &str, manifest: &Value) -> Result<(), CreateError> {
    if create_if_absent(applier, plural, manifest, None).await? {
        return Ok(());
    }
    let (name, patch) = (manifest["metadata"]["name"].as_str().unwrap_or_default(), json!({"spec": manifest["spec"]}));
    let update = async {
        let request = applier.collection(plural, manifest).patch(name, &PatchParams::default(), &Patch::Merge(patch));
        applier.client.request::<IgnoredAny>(request.map_err(kube::Error::BuildRequest)?).await
    };
    update.await.map(drop).map_err(|error| classify(&error, None))
}

fn check_owner(applier: &Applier<'_>, plural: &str, object: &impl ResourceExt) -> Result<(), CreateError> {
    if object.owner_references().iter().any(|owner| owner.uid == applier.job.uid) {
        return Ok(());
    }
    let name = object.name_any();
    Err(transient("NameTaken", format!("{plural}/{name} exists and is not this job's; delete it, or rename the job")))
}

/// Classifies an error of the API server. `role` is the role of the pod that was being created, if the object was a
/// pod.
pub fn classify(error: &kube::Error, role: Option<Role>) -> CreateError {
    // Admission policies and webhooks also use these codes, and may accept a later attempt. The API server's own
    // validation never will.
    let malformed = matches!(error, kube::Error::Api(status) if match status.code {
        400 => status.message.contains("cannot be handled as a Pod"),
        422 => status.message.starts_with("Pod \"") && status.message.contains("\" is invalid"),
        _ => false,
    });
    match role {
        Some(role) if malformed => {
            CreateError { cause: render::invalid_template(role, &error_message(error)), permanent: true }
        }
        _ => transient("FailedCreate", error_message(error)),
    }
}

/// Returns an error that a later attempt may not have.
pub fn transient(reason: &str, message: String) -> CreateError {
    CreateError { cause: Cause::new(reason, message), permanent: false }
}
