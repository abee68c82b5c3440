//! Manages the pod that serves a job's volume. A job has one if it names no storage, or if its learners cannot share
//! its claim.

use rljob_crds::status::{STORAGE_READY, StoragePodStatus};

use super::{Pass, after, conditions};
use crate::{
    cause::Cause,
    names,
    observe::{StoragePod, Volume},
    render::{self, Blueprint},
};

/// How long the storage pod may be unready before it is replaced. Kubernetes waits equally long for any pod on a lost
/// node.
const NODE_PATIENCE_SECONDS: i64 = 300;
const NODE_DISK: &str = "NodeDisk";

/// Decides, before the job's first pod is created, whether the job has a storage pod. Returns false while that is
/// undecided.
pub fn decide(pass: &mut Pass, blueprint: &mut Blueprint) -> bool {
    let (status, storage) = (&pass.decision.status, &blueprint.settings().storage);
    let claim = storage.claim_name.clone().filter(|_| blueprint.learners() > 1);
    let is_open = status.storage.is_none() && status.learners.starts.is_empty() && blueprint.may_have_storage_pod();
    if !is_open || (claim.is_none() && storage.own_volume_size.is_none()) {
        return true;
    }
    let claim_name = match &pass.observed.volume {
        None => {
            pass.decision.claim = claim.map(|name| (name, 1));
            pass.decision.own_claim = storage.own_volume_size.as_ref().map(|size| render::claim(pass.job, size));
            return false;
        }
        Some(Volume::Shared) => return true,
        Some(Volume::Exclusive) => claim.or(Some(names::storage(&pass.job.name))),
        Some(Volume::Unavailable(cause)) => {
            pass.warn(Cause::new(NODE_DISK, format!("the job keeps its result on one node's disk, since {cause}")));
            None
        }
    };
    pass.decision.status.storage = Some(StoragePodStatus { claim_name, ..StoragePodStatus::default() });
    blueprint.has_storage_pod = true;
    true
}

fn current<'a>(pass: &Pass<'a>) -> Option<&'a StoragePod> {
    let starts = pass.decision.status.storage.as_ref()?.starts;
    pass.observed
        .storage_pods
        .iter()
        .find(|pod| pod.attempt.saturating_add(1) == starts && !pod.deleting && !pod.has_ended)
}

/// Records a storage pod's start once the pod has been seen, as for workers, and records the loss of a node's disk.
pub fn count(pass: &mut Pass) {
    let seen = pass.observed.storage_pods.iter().map(|pod| pod.attempt.saturating_add(1)).max();
    pass.decision.status.storage.iter_mut().for_each(|it| it.starts = it.starts.max(seen.unwrap_or_default()));
    let (is_gone, status) = (current(pass).is_none(), &mut pass.decision.status);
    let latest = status.checkpoint.as_ref().and_then(|saving| saving.latest.clone());
    if let Some(storage) = status.storage.as_mut().filter(|it| is_gone && it.claim_name.is_none()) {
        storage.lost = latest;
    }
}

/// Returns whether the job has a storage pod that cannot serve yet.
pub fn is_awaited(pass: &Pass) -> bool {
    pass.decision.status.storage.is_some() && current(pass).is_none_or(|pod| !pod.is_ready)
}

/// Keeps one storage pod running.
pub fn tend(pass: &mut Pass, blueprint: &Blueprint) -> Result<(), Cause> {
    let Some(StoragePodStatus { claim_name, starts, .. }) = pass.decision.status.storage.clone() else { return Ok(()) };
    let live = current(pass);
    let is_lost = live
        .and_then(|pod| pod.unready_since.filter(|_| pod.obstacle.is_none()))
        .is_some_and(|since| !pass.awaits(after(since, NODE_PATIENCE_SECONDS)));
    for pod in pass.observed.storage_pods.iter().filter(|&pod| is_lost || Some(pod) != live) {
        dismiss(pass, pod);
    }
    if live.is_none() {
        pass.decision.storage_pod = Some(blueprint.storage_pod(starts, claim_name.as_deref())?);
        pass.decision.claim = blueprint.settings().storage.claim_name.clone().map(|name| (name, 1));
    }
    describe(pass);
    Ok(())
}

/// Deletes the storage pod of a suspended or finished job whose files are on a claim. A pod that uses its node's disk
/// is kept, since the files would be lost with it.
pub fn rest(pass: &mut Pass) {
    count(pass);
    let Some(storage) = pass.decision.status.storage.clone().filter(|_| !pass.has_live_learner()) else { return };
    if storage.claim_name.is_none() {
        super::storage::describe_loss(pass);
        return describe(pass);
    }
    pass.observed.storage_pods.iter().for_each(|pod| dismiss(pass, pod));
    pass.decision.status.conditions.retain(|condition| condition.type_ != STORAGE_READY);
}

fn dismiss(pass: &mut Pass, pod: &StoragePod) {
    pass.decision.delete.extend((!pod.deleting).then(|| pod.into()));
    pass.decision.withdraw.extend(pod.in_service.then(|| pod.into()));
}

fn describe(pass: &mut Pass) {
    let (pod, claim) = (current(pass), pass.decision.status.storage.as_ref().and_then(|it| it.claim_name.as_ref()));
    let cause = match (pod, claim) {
        (Some(pod), Some(claim)) if pod.is_ready => {
            Cause::new("Claim", format!("{} serves PersistentVolumeClaim {claim}", pod.name))
        }
        (Some(pod), None) if pod.is_ready => {
            let advice = "they are lost with that pod or its node, so fetch them in time, or set storage.claimName or storage.uri";
            Cause::new(NODE_DISK, format!("{} keeps the model and the metrics on its node's disk; {advice}", pod.name))
        }
        (Some(pod), _) => pod.obstacle.clone().unwrap_or(Cause::new("Starting", "it is not ready")).of(&pod.name),
        (None, _) => Cause::new("Starting", "the job has no storage pod"),
    };
    let is_new = conditions::set(pass, STORAGE_READY, Some(pod.is_some_and(|pod| pod.is_ready)), &cause);
    if is_new && pod.is_some_and(|pod| pod.obstacle.is_some()) {
        pass.warn(cause);
    }
}

#[cfg(test)]
mod tests {
    use rljob_config::{outcome::CheckpointStatus, worker::Role};
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::{Scene, config, running, solved};

    fn scene(storage: Value, volume: Volume) -> Scene {
        let mut scene = Scene::new(json!({"storage": storage}));
        let asking = scene.plan();
        assert!(asking.create.is_empty() && (asking.claim.is_some() || asking.own_claim.is_some()));
        scene.observed.volume = Some(volume);
        scene
    }

    fn training(volume: Volume) -> Scene {
        let mut scene = scene(json!({}), volume).trained();
        scene.set_storage(0, running());
        scene.reading().saving = Some(CheckpointStatus { latest: Some("7".into()), ..CheckpointStatus::default() });
        scene.plan();
        scene
    }

    #[test]
    fn only_the_storage_pod_mounts_a_claim_that_hosts_cannot_share() {
        let claim_of = |pod: &Value| {
            let mut volumes = pod["spec"]["volumes"].as_array().unwrap().iter();
            volumes.find_map(|it| it["persistentVolumeClaim"]["claimName"].as_str().map(String::from))
        };
        for (storage, volume, of_storage_pod, of_learners) in [
            (json!({}), Volume::Exclusive, Some(Some("job-storage")), None),
            (json!({}), Volume::Unavailable("no class".into()), Some(None), None),
            (json!({"claimName": "runs"}), Volume::Exclusive, Some(Some("runs")), None),
            (json!({"claimName": "runs"}), Volume::Shared, None, Some("runs")),
        ] {
            let decision = scene(storage, volume).plan();
            assert_eq!(decision.storage_pod.as_ref().map(claim_of), of_storage_pod.map(|it| it.map(String::from)));
            assert_eq!(claim_of(&decision.create[0].manifest).as_deref(), of_learners);
            let Role::Learner(plan) = config(&decision.create[0].manifest).role else { panic!() };
            assert_eq!(
                (plan.storage_server.is_some(), plan.folder.as_deref()),
                (of_storage_pod.is_some(), Some("/var/lib/rljob/job"))
            );
        }
    }

    #[test]
    fn the_pod_of_a_claim_goes_after_the_learners_and_that_of_a_disk_stays() {
        for (volume, goes) in [(Volume::Exclusive, true), (Volume::Unavailable(String::new()), false)] {
            let mut scene = training(volume);
            scene.set("learner-0-0", solved(&["a"]));
            scene.wait(60);
            assert!(!scene.plan().deleted().contains(&"storage-0"));
            scene.set("learner-1-0", solved(&["a"]));
            assert_eq!(scene.plan().deleted().contains(&"storage-0"), goes);
        }
    }

    #[test]
    fn a_lost_disk_is_reported_until_the_next_checkpoint_and_its_pod_is_replaced() {
        let mut scene = training(Volume::Unavailable(String::new()));
        assert_eq!(scene.plan().condition(STORAGE_READY), ("True", "NodeDisk"));
        let unready = json!({"type": "Ready", "status": "False", "lastTransitionTime": scene.now.to_string()});
        scene.set_storage(0, json!({"phase": "Running", "conditions": [unready]}));
        scene.wait(NODE_PATIENCE_SECONDS - 1);
        assert!(scene.plan().delete.is_empty());
        scene.wait(1);
        assert_eq!(scene.plan().deleted(), ["storage-0"]);
        scene.observed.storage_pods.clear();
        let decision = scene.plan();
        assert_eq!(
            (decision.warnings(), &decision.storage_pod.as_ref().unwrap()["metadata"]["name"]),
            (vec!["StorageLost"], &json!("job-storage-1"))
        );
        scene.set_storage(1, running());
        assert_eq!(scene.plan().condition("Checkpointed"), ("False", "StorageLost"));
        scene.reading().saving = Some(CheckpointStatus { latest: Some("8".into()), ..CheckpointStatus::default() });
        assert_eq!(scene.plan().condition("Checkpointed"), ("True", "Saved"));
    }
}
