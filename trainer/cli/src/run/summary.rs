//! `summary.json`: how the run ended.

use std::time::Duration;

use rljob_crds::outcome::{Outcome, Progress};
use rljob_proto::v1::Report;
use serde::Serialize;

const VERSION: u32 = 1;
const COMPLETE: &str = "Complete";
const FAILED: &str = "Failed";

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    version: u32,
    pub phase: &'static str,
    pub reason: String,
    pub message: String,
    #[serde(flatten)]
    pub progress: Progress,
    /// Includes starting and stopping, which `seconds` does not.
    wall_seconds: f64,
    parameters: Option<u64>,
    weight_checksums: Vec<String>,
}

impl Summary {
    /// With no `failure`, every learner succeeded.
    pub fn new(failure: Option<Outcome>, learners: &[Outcome], polled: &Report, wall: Duration) -> Self {
        let Outcome { success, reason, message, .. } = failure.unwrap_or_else(|| learners[0].clone());
        let reported = learners.iter().rev().filter_map(|learner| learner.progress.clone());
        // Of equally advanced figures this takes the last: the first learner's final ones.
        let progress =
            polled.progress.clone().map(Progress::from).into_iter().chain(reported).max_by_key(|p| p.updates);
        let parameters = learners.iter().find_map(|learner| learner.parameters);
        let checksums = learners.iter().map(|learner| learner.weight_checksums.as_slice());
        // A list with a learner missing would put checksums at the wrong ranks.
        let whole = checksums.clone().all(|checksums| !checksums.is_empty());
        Self {
            version: VERSION,
            phase: if success { COMPLETE } else { FAILED },
            reason,
            message,
            progress: progress.unwrap_or_default(),
            wall_seconds: wall.as_secs_f64(),
            parameters: parameters.or((polled.parameters > 0).then_some(polled.parameters)),
            weight_checksums: checksums.filter(|_| whole).flatten().cloned().collect(),
        }
    }

    pub fn completed(&self) -> bool {
        self.phase == COMPLETE
    }
}
