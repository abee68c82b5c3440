//! Reports the state of a job's checkpoints in its status, conditions and Events.

use rljob_config::{folder::Change, outcome::CheckpointStatus};
use rljob_crds::status::{CHECKPOINTED, NOT_YET};

use super::{Pass, conditions, storage_pod};
use crate::{
    cause::{Cause, inert},
    names::Role,
    observe::Volume,
    render::Blueprint,
};

const CLAIM_SHARED: &str = "ClaimShared";

pub fn record(pass: &mut Pass, blueprint: &Blueprint) {
    let before = pass.decision.status.checkpoint.clone().unwrap_or_default();
    let last_words = pass.current(Role::Learner).filter_map(|learner| learner.exit()?.outcome.saving.as_ref());
    let polled = pass.observed.reading.as_ref().and_then(|reading| reading.saving.as_ref());
    if let Some(heard) = polled.into_iter().chain(last_words).max_by_key(|saving| &saving.latest) {
        let text = |new: &Option<String>, old: &Option<String>| new.as_deref().map(inert).or(old.clone());
        pass.decision.status.checkpoint = Some(CheckpointStatus {
            latest: text(&heard.latest, &before.latest),
            updates: heard.updates.map(super::progress::storable).or(before.updates),
            error: text(&heard.error, &None),
            resumed_from: text(&heard.resumed_from, &before.resumed_from),
            damaged: text(&heard.damaged, if heard.resumed_from.is_some() { &None } else { &before.damaged }),
            last_change: heard.last_change.as_ref().map(presentable).or(before.last_change.clone()),
        });
    }
    let now = pass.decision.status.checkpoint.clone().unwrap_or_default();
    if let Some(damaged) = now.damaged.as_ref().filter(|_| now.damaged != before.damaged) {
        pass.warn(Cause::new("CheckpointDamaged", damaged));
    }
    if let Some(location) = now.resumed_from.as_ref().filter(|_| now.resumed_from != before.resumed_from) {
        pass.inform(Cause::new("Restored", format!("training resumed from {location}")));
    }

    if let Some(change) = now.last_change.as_ref().filter(|_| now.last_change != before.last_change) {
        pass.warn(Cause::new("SettingsChanged", change.to_string()));
    }
    if describe_loss(pass) {
        return;
    }

    let (is_sound, is_worrying, cause) = match (&now.error, &now.latest) {
        _ if !blueprint.has_storage() => {
            let message = "the result will not outlive the job's pods";
            (false, blueprint.spec.storage.ephemeral != Some(true), Cause::new("NoStorage", message))
        }
        // The `StorageReady` condition explains the wait.
        (Some(_), None) if storage_pod::is_awaited(pass) => {
            (false, false, Cause::new(NOT_YET, "waiting for the storage pod"))
        }
        (Some(error), _) => (false, true, Cause::new("StorageFailing", format!("{error}; it is being tried again"))),
        (_, Some(latest)) => (true, false, Cause::new("Saved", latest)),
        _ => (false, false, Cause::new(NOT_YET, "no checkpoint has been written yet")),
    };
    if conditions::set(pass, CHECKPOINTED, Some(is_sound), &cause) && is_worrying {
        pass.warn(cause);
    }
    describe_claim(pass, blueprint);
}

fn presentable(change: &Change) -> Change {
    let kept = change.kept.iter().take(10).map(|name| inert(name)).collect();
    Change { env_steps: super::progress::storable(change.env_steps), description: inert(&change.description), kept }
}

/// Reports it if the newest checkpoint was lost with a node's disk, and returns whether it was.
pub fn describe_loss(pass: &mut Pass) -> bool {
    let status = &pass.decision.status;
    let latest = status.checkpoint.as_ref().and_then(|saving| saving.latest.as_ref());
    let Some(lost) = status.storage.as_ref().and_then(|it| it.lost.as_ref()).filter(|&lost| Some(lost) == latest)
    else {
        return false;
    };
    let cause =
        Cause::new("StorageLost", format!("{lost} and all before it were on the disk of a storage pod that is gone"));
    if conditions::set(pass, CHECKPOINTED, Some(false), &cause) {
        pass.warn(cause);
    }
    true
}

/// Warns if several learners must share a ReadWriteOnce claim because the job can have no storage pod. Such a claim
/// still works for learners on the same host.
fn describe_claim(pass: &mut Pass, blueprint: &Blueprint) {
    let (Some(claim), Some(Volume::Exclusive)) = (blueprint.claim(), &pass.observed.volume) else { return };
    let message = format!(
        "PersistentVolumeClaim {claim} is ReadWriteOnce, so it cannot serve several hosts: any of the {} learners that \
         is given another host will not start. Use a ReadWriteMany claim, or storage.uri",
        blueprint.learners()
    );
    let cause = Cause::new("ReadWriteOnce", message);
    if blueprint.learners() > 1
        && !blueprint.may_have_storage_pod()
        && conditions::set(pass, CLAIM_SHARED, Some(false), &cause)
    {
        pass.warn(cause);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::Scene;

    #[test]
    fn an_ephemeral_job_says_that_it_keeps_nothing() {
        let decision = Scene::new(json!({"storage": {"ephemeral": true}})).plan();
        assert!(decision.message("Checkpointed").starts_with("the result will not outlive"));
        assert!(decision.storage_pod.is_none() && decision.own_claim.is_none() && decision.warnings().is_empty());
    }

    #[test]
    fn each_turn_in_the_storages_health_is_told_once() {
        let mut scene = Scene::new(json!({"storage": {"uri": "s3://runs"}})).trained();
        let some = |text: &str| Some(text.to_owned());
        let resumed = CheckpointStatus {
            latest: some("1"),
            resumed_from: some("1"),
            damaged: some("2 is cut"),
            ..CheckpointStatus::default()
        };
        for (saving, reason, warnings) in [
            (resumed.clone(), "Saved", vec!["CheckpointDamaged"]),
            (CheckpointStatus { error: some("disk full"), ..resumed }, "StorageFailing", vec!["StorageFailing"]),
            // This report comes from a learner 0 that has taken its state from a peer.
            (CheckpointStatus { latest: some("3"), ..CheckpointStatus::default() }, "Saved", vec![]),
        ] {
            scene.reading().saving = Some(saving);
            let decision = scene.plan();
            assert_eq!((decision.condition("Checkpointed").1, decision.warnings()), (reason, warnings));
            assert!(scene.plan().is_idle());
        }
    }
}
