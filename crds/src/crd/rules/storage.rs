//! The rules on where checkpoints go and come from.

use super::cel::{Rule, get, has, object_name, reject};

/// The pattern of a storage URI. It excludes `@`, `?` and `#`, which could introduce credentials, since a URI appears
/// in logs and in the status.
const URI: &str = "((s3|gs|az)://[-._a-zA-Z0-9]+(/[^@?#]*)?|file:///[^@?#]*)";
const URIS: &str = "s3://bucket/path, gs://bucket/path, az://container/path or file:///path, with no '@', '?' or '#' \
                    (credentials go in storage.secretName)";

const FOLDER_NAME: &str = "[a-zA-Z0-9][-._a-zA-Z0-9]*";

pub fn rules() -> Vec<Rule> {
    let from = get("model.initFrom", "'-'");
    let is_named = format!("({} || {})", has("storage.claimName"), has("storage.uri"));
    let is_ephemeral = get("storage.ephemeral", "false");
    vec![
        object_name("files.configMap", "ConfigMap"),
        object_name("storage.claimName", "PersistentVolumeClaim"),
        object_name("storage.secretName", "Secret"),
        reject(
            "storage.uri",
            format!("{} && has(self.storage.claimName)", has("storage.uri")),
            "has no effect beside storage.claimName; remove one of the two",
        ),
        reject(
            "storage.uri",
            format!("{} && !self.storage.uri.matches('^{URI}$')", has("storage.uri")),
            format!("is not a place for checkpoints; write {URIS}"),
        ),
        reject(
            "storage.folder",
            format!("{} && !self.storage.folder.matches('^{FOLDER_NAME}(/{FOLDER_NAME})*$')", has("storage.folder")),
            "is not a folder's name; write letters, digits, '-', '_' and '.', with '/' between parts, as in team-a/pong",
        ),
        reject(
            "storage.folder",
            format!("{} && !{is_named}", has("storage.folder")),
            "has no effect without storage.claimName or storage.uri; add one of them, or remove it",
        ),
        reject(
            "storage.ephemeral",
            format!("{is_ephemeral} && {is_named}"),
            "keeps nothing, but storage.claimName or storage.uri names a place; remove one of the two",
        ),
        reject(
            "storage.size",
            format!("{} && ({is_named} || {is_ephemeral})", has("storage.size")),
            "has no effect beside storage.claimName, storage.uri or storage.ephemeral; remove it",
        ),
        reject(
            "storage.size",
            format!("{} && !self.storage.size.matches('^[1-9][0-9]*[MGT]i?$')", has("storage.size")),
            "is not a size; write a whole number and Mi, Gi or Ti, as in 50Gi",
        ),
        reject(
            "model.initFrom",
            format!("{from} == '' || {from}.contains('://') && !{from}.matches('^{URI}$')"),
            format!("is not a place with checkpoints; write another job's name, a folder, or {URIS}"),
        ),
    ]
}
