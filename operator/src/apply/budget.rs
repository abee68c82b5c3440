//! Keeps a job's PodDisruptionBudget up to date. A failure holds up no pod, because a job is better off without its
//! budget than without its learners.

use std::time::Duration;

use serde_json::Value;
use tracing::warn;

use super::{applier::Applier, create::create_or_update, retry::Retry};

#[derive(Default)]
pub struct DisruptionBudget {
    /// The manifest that was last sent.
    sent: Option<Value>,
    /// It is set if the API server did not accept that manifest.
    retry: Option<Retry>,
}

impl DisruptionBudget {
    /// Sends the manifest if it has changed, if a retry is due, or for a new learner.
    pub async fn sync(&mut self, applier: &Applier<'_>, manifest: Option<&Value>, has_new_learner: bool) {
        let Some(manifest) = manifest else { return *self = Self::default() };
        if !has_new_learner && self.sent.as_ref() == Some(manifest) && !self.retry.as_ref().is_some_and(Retry::is_due) {
            return;
        }
        self.sent = Some(manifest.clone());
        let previous = self.retry.take();
        if let Err(error) = create_or_update(applier, "poddisruptionbudgets", manifest).await {
            let (job, message) = (applier.job, error.cause.message);
            warn!(namespace = job.namespace, job = job.name, "could not set the PodDisruptionBudget: {message}");
            self.retry = Some(Retry::after(previous));
        }
    }

    /// Returns the time until the next attempt, if the last one failed.
    pub fn time_until_retry(&self) -> Option<Duration> {
        self.retry.as_ref().map(Retry::remaining)
    }
}
