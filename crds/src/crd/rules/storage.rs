//! The rules on where checkpoints go and come from.

use super::{Rule, get, has, object_name, refuse};

/// No `@`, `?` or `#`, behind which credentials could hide: a URI appears in logs and in the status.
const URI: &str = "((s3|gs|az)://[-._a-zA-Z0-9]+(/[^@?#]*)?|file:///[^@?#]*)";
const URIS: &str = "s3://bucket/path, gs://bucket/path, az://container/path or file:///path, with no '@', '?' or '#' \
                    (credentials go in storage.secretName)";

pub fn rules() -> Vec<Rule> {
    let from = get("model.initFrom", "'-'");
    vec![
        object_name("files.configMap", "ConfigMap"),
        object_name("storage.claimName", "PersistentVolumeClaim"),
        object_name("storage.secretName", "Secret"),
        refuse(
            "storage.uri",
            format!("{} && has(self.storage.claimName)", has("storage.uri")),
            "has no effect beside storage.claimName; remove one of the two",
        ),
        refuse(
            "storage.uri",
            format!("{} && !self.storage.uri.matches('^{URI}$')", has("storage.uri")),
            format!("is not a place for checkpoints; write {URIS}"),
        ),
        refuse(
            "model.initFrom",
            format!("{from} == '' || {from}.contains('://') && !{from}.matches('^{URI}$')"),
            format!("is not a place with checkpoints; write another job's name, a folder, or {URIS}"),
        ),
    ]
}
