//! The rules on where checkpoints go and come from.

use super::{Rule, get, has, refuse};

/// No `@`, `?` or `#`, behind which credentials could hide: a URI appears in logs and in the status.
const URI: &str = "((s3|gs|az)://[-._a-zA-Z0-9]+(/[^@?#]*)?|file:///[^@?#]*)";
const URIS: &str = "s3://bucket/path, gs://bucket/path, az://container/path or file:///path, with no '@', '?' or '#' \
                    (credentials go in storage.secretName)";

pub fn rules() -> Vec<Rule> {
    let name = |path, kind| {
        refuse(
            path,
            format!("{} && !self.{path}.matches('^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$')", has(path)),
            format!("is not the name of a {kind}; use only a-z, 0-9, '-' and '.'"),
        )
    };
    let from = get("model.initFrom", "'-'");
    vec![
        name("files.configMap", "ConfigMap"),
        name("storage.claimName", "PersistentVolumeClaim"),
        name("storage.secretName", "Secret"),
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
