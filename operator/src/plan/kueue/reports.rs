//! The parts of a Workload's status that Kueue leaves to the controller of the job.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use rljob_crds::status::Phase;
use serde_json::{Value, json};

use crate::{
    names::Role,
    observe::Workload,
    plan::{context::Context, suspension},
};

const PODS_READY: &str = "PodsReady";
/// Kueue's reasons for pods that have not been ready yet, and that are no longer ready. Each has its own timeout.
const WAIT_FOR_START: &str = "WaitForStart";
const WAIT_FOR_RECOVERY: &str = "WaitForRecovery";

/// Reports whether an admitted Workload's pods are ready. With `waitForPodsReady`, Kueue evicts it if they stay unready.
pub fn pods_ready(context: &mut Context, workload: &Arc<Workload>, are_ready: bool) {
    if workload.condition(PODS_READY, are_ready).is_some() {
        return;
    }
    let reason = match (are_ready, workload.condition(PODS_READY, !are_ready)) {
        (true, Some(before)) if before.reason == WAIT_FOR_RECOVERY => "Recovered",
        (true, _) => "Started",
        (false, Some(_)) => WAIT_FOR_RECOVERY,
        (false, None) => WAIT_FOR_START,
    };
    let message = if are_ready { "The pods are ready" } else { "The pods are not ready" };
    update(context, workload, json!({}), &[(PODS_READY, are_ready, reason)], message);
}

/// Gives back the quota of the learners that the job no longer has, once their pods are gone.
pub fn removed_learners(context: &mut Context, workload: &Arc<Workload>) {
    let present = context.observed.with_role(Role::Learner).filter(|learner| suspension::is_present(context, learner));
    let needed =
        present.map(|learner| learner.id.index + 1).max().unwrap_or(0).max(context.decision.status.learners.desired);
    if needed < workload.granted(Role::Learner) {
        let reclaimable =
            json!([{"name": Role::Learner.to_string(), "count": workload.requested(Role::Learner) - needed}]);
        context.decision.workloads.update.push((workload.clone(), json!({"reclaimablePods": reclaimable})));
    }
}

/// Gives back the quota of an evicted Workload whose pods are gone.
pub fn stopped(context: &mut Context, workload: &Arc<Workload>) {
    let Some(eviction) = workload.eviction().filter(|_| !workload.assignments.is_empty()) else { return };
    // After any other eviction, Kueue itself decides when the Workload is queued again.
    let is_requeued = ["Preempted", "NodeFailures"].contains(&eviction.reason.as_str());
    let conditions = [
        ("QuotaReserved", false, "Pending"),
        ("Admitted", false, "NoReservation"),
        (PODS_READY, false, WAIT_FOR_START),
        ("Requeued", is_requeued, &eviction.reason),
    ];
    update(context, workload, json!({"admission": null}), &conditions, &eviction.message);
}

/// Reports the end of the job, which frees its quota.
pub fn finished(context: &mut Context, workload: &Arc<Workload>) {
    if workload.condition("Finished", true).is_none() {
        let reason = if context.decision.status.phase == Phase::Complete { "Succeeded" } else { "Failed" };
        update(context, workload, json!({}), &[("Finished", true, reason)], "The RLJob has finished");
    }
}

/// Sets conditions, each given as its type, value and reason, along with the fields of `status`.
fn update(
    context: &mut Context,
    workload: &Arc<Workload>,
    mut status: Value,
    changes: &[(&str, bool, &str)],
    message: &str,
) {
    let kept = workload.conditions.iter().filter(|old| changes.iter().all(|(kind, ..)| *kind != old.type_));
    let changed = changes.iter().map(|&(kind, value, reason)| Condition {
        type_: kind.into(),
        status: if value { "True" } else { "False" }.into(),
        reason: reason.into(),
        message: message.into(),
        last_transition_time: Time(context.now),
        observed_generation: None,
    });
    status["conditions"] = json!(kept.cloned().chain(changed).collect::<Vec<_>>());
    context.decision.workloads.update.push((workload.clone(), status));
}
