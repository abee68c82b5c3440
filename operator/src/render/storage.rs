//! What a learner's pod gets for its checkpoints.

use rljob_crds::settings::{CLAIM_FOLDER, Storage};
use serde_json::{Value, json};

/// That of the images' user.
const GROUP: u32 = 65532;

/// Fits a generated pod's `spec`.
pub fn equip(spec: &mut Value, storage: &Storage) {
    let push = |list: &mut Value, item| list.as_array_mut().expect("a generated pod has this list").push(item);
    if let Some(claim) = &storage.claim_name {
        push(&mut spec["volumes"], json!({"name": "storage", "persistentVolumeClaim": {"claimName": claim}}));
        push(&mut spec["containers"][0]["volumeMounts"], json!({"name": "storage", "mountPath": CLAIM_FOLDER}));
        // A new volume belongs to root. Going through all files at every start would delay healing.
        spec["securityContext"]["fsGroup"] = json!(GROUP);
        spec["securityContext"]["fsGroupChangePolicy"] = json!("OnRootMismatch");
    }
    if let Some(secret) = &storage.secret_name {
        spec["containers"][0]["envFrom"] = json!([{"secretRef": {"name": secret}}]);
    }
}
