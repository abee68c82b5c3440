//! Creates the PersistentVolumeClaim `runs` in a job's namespace. The test cluster has no storage provisioner.

use std::{fs, os::unix::fs::PermissionsExt};

use rljob_tests::cluster::Job;
use serde_json::json;

/// Creates a claim that all nodes can mount. They share this machine's files, so the volume is a host folder.
pub fn create_claim(job: &Job) {
    create_claim_on(job, &job.namespace.name, "ReadWriteMany");
}

pub fn create_claim_on(job: &Job, folder: &str, mode: &str) {
    let folder = job.namespace.cluster.folder().join(folder);
    fs::create_dir_all(&folder).unwrap();
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o777)).unwrap();
    let modes = [mode];
    let size = json!({"storage": "1Gi"});
    let name = &job.namespace.name;
    let spec = json!({"accessModes": modes, "capacity": size, "hostPath": {"path": folder}});
    job.namespace
        .apply(&json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec}));
    let spec =
        json!({"accessModes": modes, "resources": {"requests": size}, "volumeName": name, "storageClassName": ""});
    job.namespace.apply(
        &json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "runs"}, "spec": spec}),
    );
}
