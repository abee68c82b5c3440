//! Reports the state of a job's checkpoints in its status, conditions and Events.

use rljob_config::{folder::Change, outcome::CheckpointStatus};
use rljob_crds::status::{CHECKPOINTED, NOT_YET};

use super::{conditions, context::Context, progress, storage_pod};
use crate::{
    cause::{Cause, sanitize},
    names::Role,
    observe::Volume,
    render::PodBuilder,
};

const CLAIM_SHARED: &str = "ClaimShared";

pub fn record(context: &mut Context, builder: &PodBuilder) {
    let before = context.decision.status.checkpoint.clone().unwrap_or_default();
    let from_outcomes =
        context.current(Role::Learner).filter_map(|learner| learner.exit()?.outcome.checkpoint.as_ref());
    let polled = context.observed.poll_result.as_ref().and_then(|poll_result| poll_result.checkpoint.as_ref());
    if let Some(reported) = polled.into_iter().chain(from_outcomes).max_by_key(|checkpoint| &checkpoint.latest) {
        let text = |new: &Option<String>, old: &Option<String>| new.as_deref().map(sanitize).or(old.clone());
        context.decision.status.checkpoint = Some(CheckpointStatus {
            latest: text(&reported.latest, &before.latest),
            updates: reported.updates.map(progress::clamp_to_i64).or(before.updates),
            error: text(&reported.error, &None),
            resumed_from: text(&reported.resumed_from, &before.resumed_from),
            damaged: text(&reported.damaged, if reported.resumed_from.is_some() { &None } else { &before.damaged }),
            last_change: reported.last_change.as_ref().map(sanitize_change).or(before.last_change.clone()),
        });
    }
    let now = context.decision.status.checkpoint.clone().unwrap_or_default();
    if let Some(damaged) = now.damaged.as_ref().filter(|_| now.damaged != before.damaged) {
        context.warn(Cause::new("CheckpointDamaged", damaged));
    }
    if let Some(location) = now.resumed_from.as_ref().filter(|_| now.resumed_from != before.resumed_from) {
        context.inform(Cause::new("Restored", format!("training resumed from {location}")));
    }

    if let Some(change) = now.last_change.as_ref().filter(|_| now.last_change != before.last_change) {
        context.warn(Cause::new("SettingsChanged", change.to_string()));
    }
    if storage_pod::describe_loss(context) {
        return;
    }

    let (is_healthy, should_warn, cause) = match (&now.error, &now.latest) {
        _ if !builder.has_storage() => {
            let message = "the result will not outlive the job's pods";
            (false, builder.spec.storage.ephemeral != Some(true), Cause::new("NoStorage", message))
        }
        // The `StorageReady` condition explains the wait.
        (Some(_), None) if storage_pod::is_pending(context) => {
            (false, false, Cause::new(NOT_YET, "waiting for the storage pod"))
        }
        (Some(error), _) => (false, true, Cause::new("StorageFailing", format!("{error}; it is being tried again"))),
        (_, Some(latest)) => (true, false, Cause::new("Saved", latest)),
        _ => (false, false, Cause::new(NOT_YET, "no checkpoint has been written yet")),
    };
    if conditions::set(context, CHECKPOINTED, Some(is_healthy), &cause) && should_warn {
        context.warn(cause);
    }
    describe_claim(context, builder);
}

fn sanitize_change(change: &Change) -> Change {
    let kept = change.kept.iter().take(10).map(|name| sanitize(name)).collect();
    Change { env_steps: progress::clamp_to_i64(change.env_steps), description: sanitize(&change.description), kept }
}

/// Warns if several learners must share a ReadWriteOnce claim because the job can have no storage pod. Such a claim
/// still works for learners on the same host.
fn describe_claim(context: &mut Context, builder: &PodBuilder) {
    let (Some(claim), Some(Volume::Exclusive)) = (builder.claim(), &context.observed.volume) else { return };
    let message = format!(
        "PersistentVolumeClaim {claim} is ReadWriteOnce, so it cannot serve several hosts: any of the {} learners that \
         is given another host will not start. Use a ReadWriteMany claim, or storage.uri",
        builder.learners()
    );
    let cause = Cause::new("ReadWriteOnce", message);
    if builder.learners() > 1 && !builder.is_elastic() && conditions::set(context, CLAIM_SHARED, Some(false), &cause) {
        context.warn(cause);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::Fixture;

    #[test]
    fn an_ephemeral_job_says_that_it_keeps_nothing() {
        let decision = Fixture::new(json!({"storage": {"ephemeral": true}})).plan();
        assert!(decision.message("Checkpointed").starts_with("the result will not outlive"));
        assert!(decision.storage_pod.is_none() && decision.own_claim.is_none() && decision.warnings().is_empty());
    }

    #[test]
    fn each_change_in_the_storages_health_is_reported_once() {
        let mut fixture = Fixture::new(json!({"storage": {"uri": "s3://runs"}})).trained();
        let some = |text: &str| Some(text.to_owned());
        let resumed = CheckpointStatus {
            latest: some("1"),
            resumed_from: some("1"),
            damaged: some("2 is cut"),
            ..CheckpointStatus::default()
        };
        for (checkpoint, reason, warnings) in [
            (resumed.clone(), "Saved", vec!["CheckpointDamaged"]),
            (CheckpointStatus { error: some("disk full"), ..resumed }, "StorageFailing", vec!["StorageFailing"]),
            // This report comes from a learner 0 that has taken its state from a peer.
            (CheckpointStatus { latest: some("3"), ..CheckpointStatus::default() }, "Saved", vec![]),
        ] {
            fixture.poll_result().checkpoint = Some(checkpoint);
            let decision = fixture.plan();
            assert_eq!((decision.condition("Checkpointed").1, decision.warnings()), (reason, warnings));
            assert!(fixture.plan().is_idle());
        }
    }
}
