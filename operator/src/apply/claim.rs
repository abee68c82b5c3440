//! Whether a job's PersistentVolumeClaim can serve its learners.

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::Api;

use super::{
    Applier,
    provision::{passing, refused},
};
use crate::observe::Refusal;

/// Gives whether several hosts can write to it.
pub async fn check(applier: &Applier<'_>, name: &str, learners: u32) -> Result<bool, Refusal> {
    let claims = Api::<PersistentVolumeClaim>::namespaced(applier.client.clone(), &applier.job.namespace);
    let Some(claim) = claims.get_opt(name).await.map_err(|error| refused(&error, None))? else {
        let message = format!("spec.storage.claimName: there is no PersistentVolumeClaim {name}; create it");
        return Err(passing("ClaimNotFound", message));
    };
    // A bound volume may offer more than the claim asked for.
    let bound = claim.status.and_then(|status| status.access_modes);
    let modes = bound.or(claim.spec.and_then(|spec| spec.access_modes)).unwrap_or_default();
    let has = |mode: &str| modes.iter().any(|other| other == mode);
    if has("ReadWriteMany") || has("ReadWriteOnce") || (has("ReadWriteOncePod") && learners == 1) {
        return Ok(has("ReadWriteMany"));
    }
    let message = format!(
        "spec.storage.claimName: {name} is {}, so {learners} learners cannot write to it; make it ReadWriteMany, or \
         use storage.uri",
        modes.join(" and ")
    );
    Err(passing("ClaimUnusable", message))
}
