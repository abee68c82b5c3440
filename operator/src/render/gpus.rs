//! Which pods get GPUs.

use serde_json::Value;

/// The device plugin's name for a whole GPU. Its shared and MIG resources have the same prefix.
pub const RESOURCE: &str = "nvidia.com/gpu";
const PREFIX: &str = "nvidia.com/";

/// Whether a container's `resources` ask for GPUs: by any NVIDIA resource, or by a claim on devices.
pub fn asked_for(resources: &Value) -> bool {
    let mut amounts = ["limits", "requests"].into_iter().filter_map(|kind| resources[kind].as_object()).flatten();
    amounts.any(|(name, amount)| name.starts_with(PREFIX) && count(amount) != Some(0))
        || resources["claims"].as_array().is_some_and(|claims| !claims.is_empty())
}

/// A template may give a learner more GPUs than it uses, but not fewer.
pub fn check(resources: &Value, needed: u32) -> Result<(), String> {
    match count(&resources["limits"][RESOURCE]) {
        Some(given) if given < needed.into() => {
            Err(format!("the limit of {given} {RESOURCE} is below learners.gpus ({needed}); remove the limit"))
        }
        _ => Ok(()),
    }
}

fn count(amount: &Value) -> Option<u64> {
    amount.as_u64().or_else(|| amount.as_str()?.parse().ok())
}
