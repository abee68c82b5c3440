//! The resources, variables and tolerations that a pod needs for its GPUs and for NCCL.

use std::collections::BTreeMap;

use rljob_config::{Settings, settings::LearnerGpus};
use serde_json::{Value, json};

use crate::names::Role;

/// The prefixes of the device plugin's whole, shared and MIG resources. NVIDIA's network devices have other names.
const PREFIXES: [&str; 2] = ["nvidia.com/gpu", "nvidia.com/mig-"];
const TAINT: &str = "nvidia.com/gpu";

/// Adds GPU resources and variables to a generated pod's `spec`. The template's `user_resources` take precedence.
/// Returns whether the pod has GPUs.
pub fn configure(spec: &mut Value, settings: &Settings, role: Role, user_resources: &Value) -> Result<bool, String> {
    let learner = settings.learners.gpus.as_ref().filter(|_| role == Role::Learner);
    let gpu_request = gpu_request(settings, role);
    let host_network = spec["hostNetwork"] == true;
    let trainer = &mut spec["containers"][0];
    if let Some((resource, needed)) = gpu_request {
        match count(&user_resources["limits"][resource]) {
            Some(given) if given < needed.into() => {
                return Err(format!("the limit of {given} {resource} is below {role}s.gpus; remove the limit"));
            }
            None if !requests_gpus(user_resources) => {
                trainer["resources"]["limits"][resource] = json!(needed.to_string())
            }
            _ => {}
        }
    }
    if let Some(rdma) = learner.and_then(|gpus| gpus.rdma.as_ref()) {
        trainer["resources"]["limits"][&rdma.resource] = json!(rdma.count.to_string());
        // RDMA pins the memory that it sends from.
        trainer["securityContext"] = json!({"capabilities": {"add": ["IPC_LOCK"]}});
    }

    let has_gpus = gpu_request.is_some() || requests_gpus(user_resources);
    let variables = match (has_gpus, role) {
        // Images based on NVIDIA's would otherwise ask its runtime for every GPU of the node.
        (false, _) => [("NVIDIA_VISIBLE_DEVICES", "void")].into(),
        (true, Role::Actor) => [("NVIDIA_DRIVER_CAPABILITIES", "compute,utility,graphics")].into(),
        (true, Role::Learner) => learner.map(|gpus| nccl(gpus, host_network)).unwrap_or_default(),
    };
    // Kubernetes expands `$(NAME)` in a value, and reads `$$` as a literal dollar sign.
    let variables = variables.into_iter().map(|(name, value)| json!({"name": name, "value": value.replace('$', "$$")}));
    trainer["env"].as_array_mut().expect("a generated pod has variables").extend(variables);
    Ok(has_gpus)
}

/// Returns the GPU resource that the spec names for this role, and its amount.
fn gpu_request(settings: &Settings, role: Role) -> Option<(&str, u32)> {
    match role {
        Role::Learner => settings.learners.gpus.as_ref().map(|gpus| (gpus.resource.as_str(), gpus.count)),
        Role::Actor => settings.actors.gpu.as_ref().map(|gpu| (gpu.resource.as_str(), 1)),
    }
}

/// Returns the tolerations for GPU nodes. Clusters keep other pods off those nodes with NVIDIA's taint, or with a taint
/// named after the resource.
pub fn tolerations(settings: &Settings, role: Role, user_resources: &Value) -> Vec<Value> {
    let resource = gpu_request(settings, role).map(|(resource, _)| resource);
    let nvidia = (resource.is_some() || requests_gpus(user_resources)).then_some(TAINT);
    let tolerate = |key| json!({"key": key, "operator": "Exists", "effect": "NoSchedule"});
    [nvidia, resource].into_iter().flatten().map(tolerate).collect()
}

fn nccl(gpus: &LearnerGpus, host_network: bool) -> BTreeMap<&str, &str> {
    // Without `NCCL_DEBUG`, NCCL's errors do not say what went wrong.
    let mut variables = BTreeMap::from([("NCCL_DEBUG", "WARN")]);
    // A pod's address is on eth0, and `=` makes the name exact. On the host's network, NCCL chooses.
    variables.extend((!host_network).then_some(("NCCL_SOCKET_IFNAME", "=eth0")));
    variables.extend(gpus.nccl.iter().map(|(name, value)| (name.as_str(), value.as_str())));
    variables
}

/// Returns how many GPUs a container's `resources` name, if any.
pub fn requested(resources: &Value) -> Option<u64> {
    let limits = resources["limits"].as_object()?.iter().filter(|(name, _)| is_gpu(name));
    Some(limits.filter_map(|(_, amount)| count(amount)).sum()).filter(|&total| total > 0)
}

fn is_gpu(resource: &str) -> bool {
    PREFIXES.iter().any(|prefix| resource.starts_with(prefix))
}

/// Returns whether a container's `resources` request GPUs, through a GPU resource or a device claim.
fn requests_gpus(resources: &Value) -> bool {
    let mut amounts = ["limits", "requests"].into_iter().filter_map(|kind| resources[kind].as_object()).flatten();
    amounts.any(|(name, amount)| is_gpu(name) && count(amount) != Some(0))
        || resources["claims"].as_array().is_some_and(|claims| !claims.is_empty())
}

fn count(amount: &Value) -> Option<u64> {
    amount.as_u64().or_else(|| amount.as_str()?.parse().ok())
}
