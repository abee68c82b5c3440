//! The optimizations for GPUs that this process has had to give up, which the user is told about.

use std::sync::{Mutex, PoisonError};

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

pub fn is_reported(subject: &str) -> bool {
    warnings().iter().any(|warning| warning.field == subject)
}

pub fn warnings() -> Vec<Warning> {
    REPORTED.lock().unwrap_or_else(PoisonError::into_inner).clone()
}
