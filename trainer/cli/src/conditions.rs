//! Selects the conditions of a job that are shown to the user.

use rljob_crds::status::{
    CHECKPOINTED, NOT_YET, Phase, QUEUED, RLJobStatus, STALLED, STORAGE_READY, SUSPENDED, WORKERS_READY,
};

/// Returns the reason and the message that explain a job's phase.
pub fn explain_phase(status: &RLJobStatus) -> (&str, &str) {
    let kind = if status.phase == Phase::Pending { Phase::Running } else { status.phase };
    let condition = status.conditions.iter().find(|condition| condition.type_ == format!("{kind:?}"));
    let unseen = ("Unseen", "no operator has taken it up yet; if none does, check that the chart covers its namespace");
    condition.map_or(unseen, |condition| (&condition.reason, &condition.message))
}

/// Returns a line for each condition that shows a problem, unless it repeats the explanation of the phase.
pub fn problem_lines(status: &RLJobStatus) -> impl Iterator<Item = String> {
    let (_, phase_message) = explain_phase(status);
    let is_active = matches!(status.phase, Phase::Pending | Phase::Running);
    let unhealthy = [
        (STALLED, "True"),
        (WORKERS_READY, "False"),
        (STORAGE_READY, "False"),
        (CHECKPOINTED, "False"),
        (QUEUED, "Unknown"),
        (SUSPENDED, "Unknown"),
    ];
    let found = status.conditions.iter().filter(move |condition| {
        let (kind, value) = (condition.type_.as_str(), condition.status.as_str());
        let is_informative = condition.message != phase_message && condition.reason != NOT_YET;
        (is_active || kind == CHECKPOINTED) && unhealthy.contains(&(kind, value)) && is_informative
    });
    found.map(|condition| format!("{}: {}", condition.reason, condition.message))
}
