//! The pod that serves a job's volume to its learners, and the claim of a job that names no storage.

use rljob_config::settings::CLAIM_FOLDER;
use rljob_crds::pods::{self, template};
use serde_json::{Value, json};

use super::{
    metadata::metadata,
    pod::{GRACE_SECONDS, LOST_NODE_SECONDS, PodBuilder, add_tolerations, identity_variables, invalid_template},
};
use crate::{
    cause::Cause,
    job::Job,
    names::{
        self, ATTEMPT_LABEL, CONTAINER, MOUNTS_CLAIM_LABEL, ROLE_LABEL, Role, SERVING_LABEL, STORAGE_PORT,
        STORAGE_ROLE, UID_LABEL,
    },
};

/// The fields of the learners' template that the storage pod inherits. They decide whether a pod may run at all, and
/// who owns its files.
const POD_FIELDS: [&str; 5] =
    ["serviceAccountName", "securityContext", "tolerations", "imagePullSecrets", "priorityClassName"];
const CONTAINER_FIELDS: [&str; 3] = ["image", "imagePullPolicy", "securityContext"];

/// Returns the job's claim. It names no storage class, so the API server fills in the default class, if there is one.
pub fn claim(job: &Job, size: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": metadata(job, &names::storage(&job.name)),
        "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}},
    })
}

impl PodBuilder<'_> {
    /// Returns the storage pod. Without a `claim`, the pod uses its node's disk.
    pub fn storage_pod(&self, attempt: u32, claim: Option<&str>) -> Result<Value, Cause> {
        let (job, images) = (self.job, &self.images);
        let hostname = names::storage(&job.name);
        let mut metadata = metadata(job, &format!("{hostname}-{attempt}"));
        metadata["labels"][ROLE_LABEL] = json!(STORAGE_ROLE);
        metadata["labels"][ATTEMPT_LABEL] = json!(attempt.to_string());
        metadata["labels"][SERVING_LABEL] = json!("true");
        if claim.is_none() {
            metadata["annotations"] = json!({
                "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
                "karpenter.sh/do-not-disrupt": "true",
            });
        }
        let mut pod = json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": metadata,
            "spec": {
                "hostname": hostname,
                "subdomain": job.name,
                "restartPolicy": "Always",
                // If the job has grown from one learner, the claim is attached to that learner's node.
                "affinity": {"podAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{
                    "weight": 100,
                    "podAffinityTerm": {
                        "topologyKey": "kubernetes.io/hostname",
                        "labelSelector": {"matchLabels": {UID_LABEL: job.uid, MOUNTS_CLAIM_LABEL: "true"}},
                    },
                }]}},
                "terminationGracePeriodSeconds": GRACE_SECONDS,
                "automountServiceAccountToken": false,
                "enableServiceLinks": false,
                "securityContext": pods::restricted_pod(),
                "imagePullSecrets": images.pull_secrets.iter().map(|name| json!({"name": name})).collect::<Value>(),
                "containers": [{
                    "name": CONTAINER,
                    "image": images.cpu,
                    "imagePullPolicy": images.pull_policy,
                    "command": ["rljob-trainer", "storage", CLAIM_FOLDER, STORAGE_PORT.to_string()],
                    "env": identity_variables(job),
                    "ports": [{"name": "storage", "containerPort": STORAGE_PORT}],
                    "readinessProbe": {"tcpSocket": {"port": STORAGE_PORT}, "periodSeconds": 2},
                    "resources": {"requests": {"cpu": "10m", "memory": "32Mi"}},
                    "terminationMessagePolicy": "FallbackToLogsOnError",
                }],
            },
        });
        pods::mount_volume(&mut pod["spec"], claim, images);
        let inherited =
            template::excerpt(&self.spec.learners.template.clone().unwrap_or_default(), &POD_FIELDS, &CONTAINER_FIELDS);
        let pod = template::merge(&pod, &inherited).map_err(|problem| invalid_template(Role::Learner, &problem))?;
        // A pod without a claim tolerates a lost node forever. Eviction would delete its files, although the node may
        // come back.
        Ok(add_tolerations(pod, claim.map(|_| LOST_NODE_SECONDS), Vec::new()))
    }
}
