//! Checks that a worker's configuration fits in an environment variable, which the API server cannot check.

use rljob_config::{
    Plan,
    plan::Launch,
    worker::{Limits, Listen},
};
use serde_json::json;

use super::problem::Problem;
use crate::RLJobSpec;

/// Linux allows 128 KiB for one variable. The margin is for names, paths, addresses and the view.
const MAX_CONFIG_BYTES: usize = 120 << 10;
/// The bytes of the empty view and the transport, which belong to that margin.
const RUNNER_BYTES: usize = 128;

pub fn check(spec: &RLJobSpec) -> Option<Problem> {
    let config = Plan::new(&spec.resolve()).learner(Launch::default(), Listen::Stdin, Limits::default());
    // In a pod's configuration, each dollar sign is escaped as six bytes.
    let size = |json: String| json.len() + 5 * json.matches('$').count();
    let bytes = size(json!(config).to_string()).saturating_sub(RUNNER_BYTES);
    if bytes <= MAX_CONFIG_BYTES || spec.has_own_trainer() {
        return None;
    }
    let whole = json!(spec);
    let fields = ["environment.kwargs", "environment.wrappers", "evaluation.kwargs", "learners.nccl"];
    let largest = fields
        .into_iter()
        .max_by_key(|field| size(field.split('.').fold(&whole, |value, name| &value[name]).to_string()));
    let message = format!(
        "makes a worker's configuration {} KiB, and the most is {} KiB; put large data in a file, name that in \
         spec.files, and pass its name here",
        bytes.div_ceil(1024),
        MAX_CONFIG_BYTES >> 10
    );
    Some(Problem::new(format!("spec.{}", largest?), message))
}
