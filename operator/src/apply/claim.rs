//! Checks the PersistentVolumeClaim that a job names, or creates one for the job.

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::{Api, api::PostParams};
use serde_json::Value;

use super::{
    applier::Applier,
    create::{classify, create, transient},
};
use crate::observe::{CreateError, Volume};

/// Creates the job's claim. A claim without a storage class would stay pending forever, so a dry run first checks that
/// the claim gets a class.
pub async fn create_default(applier: &Applier<'_>, manifest: &Value) -> Result<Volume, CreateError> {
    let claims = Api::<PersistentVolumeClaim>::namespaced(applier.client.clone(), &applier.job.namespace);
    let claim = serde_json::from_value(manifest.clone()).expect("the operator's own manifest is well formed");
    match claims.create(&PostParams { dry_run: true, ..PostParams::default() }, &claim).await {
        Ok(dry_run) if dry_run.spec.as_ref().is_none_or(|spec| spec.storage_class_name.is_none()) => {
            Ok(Volume::Unavailable("the cluster has no default storage class".into()))
        }
        Err(kube::Error::Api(status)) if [400, 403, 422].contains(&status.code) => {
            Ok(Volume::Unavailable(format!("the cluster refused it a claim ({})", status.message)))
        }
        _ => create(applier, "persistentvolumeclaims", manifest, None).await.map(|()| Volume::Exclusive),
    }
}

/// Checks that the claim exists and that `learners` pods can write to it.
pub async fn check(applier: &Applier<'_>, name: &str, learners: u32) -> Result<Volume, CreateError> {
    let claims = Api::<PersistentVolumeClaim>::namespaced(applier.client.clone(), &applier.job.namespace);
    let Some(claim) = claims.get_opt(name).await.map_err(|error| classify(&error, None))? else {
        let message = format!("spec.storage.claimName: there is no PersistentVolumeClaim {name}; create it");
        return Err(transient("ClaimNotFound", message));
    };
    // A bound volume may offer more than the claim asked for.
    let bound = claim.status.and_then(|status| status.access_modes);
    let modes = bound.or(claim.spec.and_then(|spec| spec.access_modes)).unwrap_or_default();
    let has = |mode: &str| modes.iter().any(|other| other == mode);
    if has("ReadWriteMany") || has("ReadWriteOnce") || (has("ReadWriteOncePod") && learners == 1) {
        return Ok(if has("ReadWriteMany") { Volume::Shared } else { Volume::Exclusive });
    }
    let message = format!(
        "spec.storage.claimName: {name} is {}, so the job's learners cannot write to it; make it ReadWriteMany, or \
         use storage.uri",
        modes.join(" and ")
    );
    Err(transient("ClaimUnusable", message))
}
