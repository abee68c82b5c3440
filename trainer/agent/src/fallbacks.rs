//! The optimizations for GPUs that this process has had to give up, which the user is told about.

use std::sync::{Mutex, Once, PoisonError};

use tch::Device;

use crate::interface::Warning;

static REPORTED: Mutex<Vec<Warning>> = Mutex::new(Vec::new());

/// Logs the message, and keeps the first one about each subject for the job's status.
pub fn report(subject: &str, message: String) {
    tracing::warn!("{subject}: {message}");
    let mut reported = REPORTED.lock().unwrap_or_else(PoisonError::into_inner);
    if reported.iter().all(|warning| warning.field != subject) {
        reported.push(Warning { field: subject.into(), message });
    }
}

/// Calls [`rljob_torch::has_spare_memory`], and logs the first refusal. That is no fault, so the status does not show it.
pub fn has_spare_memory(device: Device) -> bool {
    static LOGGED: Once = Once::new();
    let has_spare = rljob_torch::has_spare_memory(device);
    if !has_spare {
        LOGGED.call_once(|| tracing::info!("the GPU has no memory to spare for more graphs or cached frames"));
    }
    has_spare
}

pub fn is_reported(subject: &str) -> bool {
    warnings().iter().any(|warning| warning.field == subject)
}

pub fn warnings() -> Vec<Warning> {
    REPORTED.lock().unwrap_or_else(PoisonError::into_inner).clone()
}
