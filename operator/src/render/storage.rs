//! What a learner's pod gets for its checkpoints.

use rljob_crds::settings::{CLAIM_FOLDER, Storage};
use serde_json::{Value, json};

use super::{USER, push};

/// Fits a generated pod's `spec`.
pub fn equip(spec: &mut Value, storage: &Storage) {
    if let Some(claim) = &storage.claim_name {
        push(&mut spec["volumes"], json!({"name": "storage", "persistentVolumeClaim": {"claimName": claim}}));
        push(&mut spec["containers"][0]["volumeMounts"], json!({"name": "storage", "mountPath": CLAIM_FOLDER}));
        // A new volume belongs to root. Going through all files at every start would delay healing.
        spec["securityContext"]["fsGroup"] = json!(USER);
        spec["securityContext"]["fsGroupChangePolicy"] = json!("OnRootMismatch");
    }
    if let Some(secret) = &storage.secret_name {
        spec["containers"][0]["envFrom"] = json!([{"secretRef": {"name": secret}}]);
    }
}
