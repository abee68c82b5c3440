//! Where a job's checkpoints go, and where its first weights come from.

use serde::{Deserialize, Serialize};

/// The path at which a pod mounts the job's volume.
pub const CLAIM_FOLDER: &str = "/var/lib/rljob";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Storage {
    pub claim_name: Option<String>,
    pub uri: Option<String>,
    /// The size of the volume that the operator creates for the job, if it creates one.
    pub own_volume_size: Option<String>,
    /// The job's folder below the claim or the URI. With `None`, it is the job's name.
    pub folder: Option<String>,
    #[serde(default)]
    pub allow_changes: bool,
    pub secret_name: Option<String>,
    pub checkpoint_seconds: f64,
    pub keep_last: u32,
    /// `model.initFrom`, as written in the manifest.
    pub init_from: Option<String>,
}

impl Storage {
    /// Returns the folder or URI that holds one folder for each job. A local run has an `output` folder and mounts no
    /// claim.
    fn root(&self, output: Option<&str>) -> Option<&str> {
        let claim = self.claim_name.as_ref().filter(|_| output.is_none()).map(|_| CLAIM_FOLDER);
        self.uri.as_deref().map(|uri| uri.trim_end_matches('/')).or(claim)
    }

    /// Returns the folder or URI of the job's results, or `None` if they are lost with the job's pods.
    pub fn folder(&self, job: &str, output: Option<&str>) -> Option<String> {
        let own_volume = self.own_volume_size.as_ref().filter(|_| output.is_none()).map(|_| CLAIM_FOLDER);
        let name = self.folder.as_deref().unwrap_or(job);
        self.root(output).or(own_volume).map(|root| format!("{root}/{name}")).or(output.map(String::from))
    }

    /// Returns the folder or URI that `model.initFrom` refers to.
    pub fn first_weights(&self, output: Option<&str>) -> Option<String> {
        let from = self.init_from.as_ref()?;
        let root = self.root(output).filter(|_| !from.contains("://") && !from.starts_with(['/', '.']));
        Some(root.map_or(from.clone(), |root| format!("{root}/{from}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_and_its_first_weights_lie_in_the_storage_or_else_where_a_local_run_is() {
        let places = |claim: bool, uri: Option<&str>, from: &str, output| {
            let storage = Storage {
                claim_name: claim.then(|| "runs".into()),
                uri: uri.map(String::from),
                init_from: Some(from.into()),
                ..Storage::default()
            };
            [storage.folder("b", output), storage.first_weights(output)].map(Option::unwrap_or_default)
        };
        assert_eq!(places(true, None, "a", None), ["/var/lib/rljob/b", "/var/lib/rljob/a"]);
        assert_eq!(places(true, None, "runs/a", Some("/out")), ["/out", "runs/a"]);
        assert_eq!(places(false, Some("s3://x/"), "a", Some("/out")), ["s3://x/b", "s3://x/a"]);
        assert_eq!(places(false, Some("s3://x"), "./a", Some("/out")), ["s3://x/b", "./a"]);
        assert_eq!(places(false, None, "gs://y/a", None), ["", "gs://y/a"]);
    }
}
