//! Adapts a pod to a user-supplied trainer, and describes the cluster in the variables that PyTorch and TensorFlow
//! read.

use rljob_config::Settings;
use rljob_crds::{
    pods::{USER, push, template},
    spec::PodTemplate,
    status::Images,
};
use serde_json::{Value, json};

use crate::{
    job::Job,
    names::{self, CONTAINER, LEARNER_PORT, OWN_TRAINER_LABEL, Role, WorkerId},
};

/// This port and the next are the frameworks' usual ones. `LEARNER_PORT` stays free for the learners' actors.
const TORCH_PORT: u16 = 29500;
const TENSORFLOW_PORT: u16 = 2222;
/// Linux allows 128 KiB for one environment variable.
const MAX_VARIABLE_BYTES: usize = 120 << 10;

pub fn variables(job: &Job, settings: &Settings, id: WorkerId, template_gpus: Option<u64>) -> Vec<Value> {
    let count = settings.learners.replicas;
    let host = |index| names::learner_host(&job.namespace, &job.name, index);
    // Long lists leave out the namespace, since the pod's search path also finds a name without it.
    let is_long = count as usize * (host(count).len() + ":65535, ".len()) > MAX_VARIABLE_BYTES;
    let suffix = if is_long { format!(".{}.svc", job.namespace) } else { String::new() };
    let address = |index, port| format!("{}:{port}", host(index).strip_suffix(&suffix).unwrap_or_default());
    let [workers, learners] =
        [TENSORFLOW_PORT, LEARNER_PORT].map(|port| (0..count).map(|index| address(index, port)).collect::<Vec<_>>());
    let mut tensorflow = json!({"cluster": {"worker": workers}});
    let mut variables = vec![
        ("RLJOB_ROLE", id.role.to_string()),
        ("RLJOB_INDEX", id.index.to_string()),
        ("RLJOB_ATTEMPT", id.attempt.to_string()),
        ("RLJOB_LEARNERS", learners.join(",")),
        ("MASTER_ADDR", host(0)),
        ("MASTER_PORT", TORCH_PORT.to_string()),
        // Python reads this variable when the user has no entry in the image's /etc/passwd.
        ("USER", "rljob".into()),
    ];
    if id.role == Role::Learner {
        tensorflow["task"] = json!({"type": "worker", "index": id.index});
        let gpus = settings.learners.gpus.as_ref().map(|gpus| gpus.count.into()).or(template_gpus);
        // A job that sets `cpuRanks` has chosen its number of processes.
        let is_chosen = job.spec.as_ref().is_ok_and(|spec| spec.learners.cpu_ranks.is_some());
        let processes = gpus.filter(|_| !is_chosen).unwrap_or(settings.learners.cpu_ranks.into());
        variables.extend([
            ("RANK", id.index.to_string()),
            ("WORLD_SIZE", count.to_string()),
            ("PET_NNODES", count.to_string()),
            ("PET_NPROC_PER_NODE", processes.to_string()),
            ("PET_NODE_RANK", id.index.to_string()),
            ("PET_MASTER_ADDR", host(0)),
            ("PET_MASTER_PORT", TORCH_PORT.to_string()),
        ]);
        variables.extend(
            settings.storage.folder(&job.name, None).map(|folder| ("RLJOB_STORAGE", folder.replace('$', "$$"))),
        );
    }
    variables.push(("TF_CONFIG", tensorflow.to_string()));
    variables.into_iter().map(|(name, value)| json!({"name": name, "value": value})).collect()
}

/// Removes the parts of a generated pod that only apply to the bundled trainer.
pub fn configure(pod: &mut Value, template: &PodTemplate, images: &Images) -> Result<(), String> {
    let user_container = template::trainer(template);
    if user_container["image"].is_null() && user_container["command"].is_null() {
        return Err(format!(
            "the job has no spec.environment, so container {CONTAINER} must have an image or a command of its own"
        ));
    }
    pod["metadata"]["labels"][OWN_TRAINER_LABEL] = json!("true");
    let spec = &mut pod["spec"];
    let trainer = spec["containers"][0].as_object_mut().expect("a generated pod has a container");
    trainer.retain(|field, _| !["command", "readinessProbe"].contains(&field.as_str()));
    if !user_container["image"].is_null() {
        trainer.remove("imagePullPolicy");
    }
    // Most images run as root by default, which the pod's security context forbids.
    let contexts = [
        template.get("spec").map_or(&Value::Null, |spec| &spec["securityContext"]),
        &user_container["securityContext"],
    ];
    if !images.has_assigned_ids && contexts.iter().all(|context| context["runAsNonRoot"] != false) {
        spec["securityContext"]["runAsUser"] = json!(USER);
    }
    // Otherwise Gloo resolves the pod's host name, which may not be in DNS yet.
    if spec["hostNetwork"] != true {
        push(&mut spec["containers"][0]["env"], json!({"name": "GLOO_SOCKET_IFNAME", "value": "eth0"}));
    }
    Ok(())
}
