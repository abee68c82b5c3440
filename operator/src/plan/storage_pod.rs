//! Manages the pod that serves a job's volume. A job has one if it names no storage, or if its learners cannot share
//! its claim.

use rljob_crds::status::{CHECKPOINTED, STORAGE_READY, StoragePodStatus};

use super::{
    conditions,
    context::{Context, after},
    workers,
};
use crate::{
    cause::Cause,
    names,
    observe::{StoragePod, Volume, Worker},
    render::{self, PodBuilder},
};

/// How long the storage pod may be unready before it is replaced. Kubernetes waits equally long for any pod on a lost
/// node.
const UNREADY_TIMEOUT_SECONDS: i64 = 300;
const NODE_DISK: &str = "NodeDisk";

/// Decides whether the job has a storage pod, before its first pod is created or when it grows beyond one learner. Returns
/// false while that is undecided.
pub fn decide(context: &mut Context, builder: &mut PodBuilder) -> bool {
    let (status, storage) = (&context.decision.status, &builder.settings().storage);
    let claim = storage.claim_name.clone().filter(|_| builder.learners() > 1);
    let is_undecided =
        status.storage.is_none() && (status.learners.starts.is_empty() || claim.is_some()) && builder.is_elastic();
    if !is_undecided || (claim.is_none() && storage.own_volume_size.is_none()) {
        return true;
    }
    let claim_name = match &context.observed.volume {
        None => {
            context.decision.claim = claim.map(|name| (name, 1));
            context.decision.own_claim = storage.own_volume_size.as_ref().map(|size| render::claim(context.job, size));
            return false;
        }
        Some(Volume::Shared) => return true,
        Some(Volume::Exclusive) => claim.or(Some(names::storage(&context.job.name))),
        Some(Volume::Unavailable(cause)) => {
            context.warn(Cause::new(NODE_DISK, format!("the job keeps its result on one node's disk, since {cause}")));
            None
        }
    };
    context.decision.status.storage = Some(StoragePodStatus { claim_name, ..StoragePodStatus::default() });
    builder.has_storage_pod = true;
    true
}

fn current<'a>(context: &Context<'a>) -> Option<&'a StoragePod> {
    let starts = context.decision.status.storage.as_ref()?.starts;
    context
        .observed
        .storage_pods
        .iter()
        .find(|pod| pod.attempt.saturating_add(1) == starts && !pod.deleting && !pod.has_ended)
}

/// Records a storage pod's start once the pod has been seen, as for workers, and records the loss of a node's disk.
pub fn count(context: &mut Context) {
    let seen = context.observed.storage_pods.iter().map(|pod| pod.attempt.saturating_add(1)).max();
    context
        .decision
        .status
        .storage
        .iter_mut()
        .for_each(|storage| storage.starts = storage.starts.max(seen.unwrap_or_default()));
    let is_gone = current(context).is_none();
    let status = &mut context.decision.status;
    let latest = status.checkpoint.as_ref().and_then(|checkpoint| checkpoint.latest.clone());
    if let Some(storage) = status.storage.as_mut().filter(|storage| is_gone && storage.claim_name.is_none()) {
        storage.lost = latest;
    }
}

/// Returns whether the job has a storage pod that cannot serve yet.
pub fn is_pending(context: &Context) -> bool {
    context.decision.status.storage.is_some() && current(context).is_none_or(|pod| !pod.is_ready)
}

/// Returns whether the storage pod cannot start while `worker`, a learner from before the job grew, mounts the claim.
pub fn is_blocked_by(context: &Context, worker: &Worker) -> bool {
    let is_blocked = |pod: &StoragePod| {
        let cause = pod.pending_cause.as_ref().or(context.observed.start_warnings.get(&pod.uid));
        cause.is_some_and(|cause| ["Unschedulable", "FailedAttachVolume"].contains(&cause.reason.as_str()))
    };
    worker.mounts_claim && current(context).is_some_and(|pod| !pod.is_ready && is_blocked(pod))
}

/// Keeps one storage pod running.
pub fn sync(context: &mut Context, builder: &PodBuilder) -> Result<(), Cause> {
    let Some(StoragePodStatus { claim_name, starts, .. }) = context.decision.status.storage.clone() else {
        return Ok(());
    };
    let live = current(context);
    let is_lost = live
        .and_then(|pod| pod.unready_since.filter(|_| pod.pending_cause.is_none()))
        .is_some_and(|since| !context.requeue_if_before(after(since, UNREADY_TIMEOUT_SECONDS)));
    for pod in context.observed.storage_pods.iter().filter(|&pod| is_lost || Some(pod) != live) {
        delete_pod(context, pod);
    }
    if live.is_none() {
        context.decision.storage_pod = Some(builder.storage_pod(starts, claim_name.as_deref())?);
        context.decision.claim = builder.settings().storage.claim_name.clone().map(|name| (name, 1));
    }
    describe(context);
    Ok(())
}

/// Deletes the storage pod of a suspended or finished job whose files are on a claim. A pod that uses its node's disk
/// is kept, since the files would be lost with it.
pub fn release(context: &mut Context) {
    count(context);
    let Some(storage) = context.decision.status.storage.clone().filter(|_| !workers::has_live_learner(context)) else {
        return;
    };
    if storage.claim_name.is_none() {
        describe_loss(context);
        return describe(context);
    }
    context.observed.storage_pods.iter().for_each(|pod| delete_pod(context, pod));
    context.decision.status.conditions.retain(|condition| condition.type_ != STORAGE_READY);
}

/// Reports the loss of the newest checkpoint with a node's disk. Returns whether it was lost.
pub fn describe_loss(context: &mut Context) -> bool {
    let status = &context.decision.status;
    let latest = status.checkpoint.as_ref().and_then(|checkpoint| checkpoint.latest.as_ref());
    let Some(lost) =
        status.storage.as_ref().and_then(|storage| storage.lost.as_ref()).filter(|&lost| Some(lost) == latest)
    else {
        return false;
    };
    let cause =
        Cause::new("StorageLost", format!("{lost} and all before it were on the disk of a storage pod that is gone"));
    if conditions::set(context, CHECKPOINTED, Some(false), &cause) {
        context.warn(cause);
    }
    true
}

fn delete_pod(context: &mut Context, pod: &StoragePod) {
    if !pod.deleting {
        context.decision.delete.push(pod.into());
    }
    if pod.in_service {
        context.decision.unpublish.push(pod.into());
    }
}

fn describe(context: &mut Context) {
    let pod = current(context);
    let pending_cause = pod.and_then(|pod| {
        (pod.pending_cause.clone()).or_else(|| conditions::start_warning(context, &pod.uid, pod.starting_since?))
    });
    let claim = context.decision.status.storage.as_ref().and_then(|storage| storage.claim_name.as_ref());
    let cause = match (pod, claim) {
        (Some(pod), Some(claim)) if pod.is_ready => {
            Cause::new("Claim", format!("{} serves PersistentVolumeClaim {claim}", pod.name))
        }
        (Some(pod), None) if pod.is_ready => {
            let advice = "they are lost with that pod or its node, so fetch them in time, or set storage.claimName or storage.uri";
            Cause::new(NODE_DISK, format!("{} keeps the model and the metrics on its node's disk; {advice}", pod.name))
        }
        (Some(pod), _) => {
            pending_cause.clone().unwrap_or(Cause::new("Starting", "it is not ready")).with_subject(&pod.name)
        }
        (None, _) => Cause::new("Starting", "the job has no storage pod"),
    };
    let is_new = conditions::set(context, STORAGE_READY, Some(pod.is_some_and(|pod| pod.is_ready)), &cause);
    if is_new && pending_cause.is_some() {
        context.warn(cause);
    }
}

#[cfg(test)]
mod tests {
    use rljob_config::{outcome::CheckpointStatus, worker::Role};
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::{Fixture, config, running, solved};

    fn fixture(storage: Value, volume: Volume) -> Fixture {
        let mut fixture = Fixture::new(json!({"storage": storage}));
        let first = fixture.plan();
        assert!(first.create.is_empty() && (first.claim.is_some() || first.own_claim.is_some()));
        fixture.observed.volume = Some(volume);
        fixture
    }

    fn training(volume: Volume) -> Fixture {
        let mut fixture = fixture(json!({}), volume).trained();
        fixture.set_storage(0, running());
        fixture.poll_result().checkpoint =
            Some(CheckpointStatus { latest: Some("7".into()), ..CheckpointStatus::default() });
        fixture.plan();
        fixture
    }

    #[test]
    fn the_jobs_own_claim_holds_its_replay_twice_unless_a_size_is_given() {
        let gibibytes = |id: &str, capacity: u64, storage: Value| {
            let mut spec = json!({"environment": {"id": id}, "algorithm": {"dqn": {}}, "storage": storage});
            spec["replay"] = json!({"capacity": capacity});
            let claim = Fixture::new(spec).plan().own_claim.unwrap();
            let size = claim["spec"]["resources"]["requests"]["storage"].as_str().unwrap();
            size.strip_suffix("Gi").unwrap().parse::<u64>().unwrap()
        };
        assert_eq!(gibibytes("CartPole-v1", 1_000_000, json!({})), rljob_config::defaults::STORAGE_GIB);
        for capacity in [1_000_000, 10_000_000] {
            let (bytes, frames) = (gibibytes("ALE/Pong-v5", capacity, json!({})) << 30, capacity * 84 * 84);
            assert!((2 * frames..4 * frames).contains(&bytes), "{bytes} bytes for {capacity} steps");
        }
        assert_eq!(gibibytes("ALE/Pong-v5", 1_000_000, json!({"size": "3Gi"})), 3);
    }

    #[test]
    fn only_the_storage_pod_mounts_a_claim_that_hosts_cannot_share() {
        let claim_of = |pod: &Value| {
            let mut volumes = pod["spec"]["volumes"].as_array().unwrap().iter();
            volumes.find_map(|volume| volume["persistentVolumeClaim"]["claimName"].as_str().map(String::from))
        };
        for (storage, volume, of_storage_pod, of_learners) in [
            (json!({}), Volume::Exclusive, Some(Some("job-storage")), None),
            (json!({}), Volume::Unavailable("no class".into()), Some(None), None),
            (json!({"claimName": "runs"}), Volume::Exclusive, Some(Some("runs")), None),
            (json!({"claimName": "runs"}), Volume::Shared, None, Some("runs")),
        ] {
            let decision = fixture(storage, volume).plan();
            assert_eq!(
                decision.storage_pod.as_ref().map(claim_of),
                of_storage_pod.map(|claim| claim.map(String::from))
            );
            assert_eq!(claim_of(&decision.create[0].manifest).as_deref(), of_learners);
            let Role::Learner(plan) = config(&decision.create[0].manifest).role else { panic!() };
            assert_eq!(
                (plan.storage_server.is_some(), plan.folder.as_deref()),
                (of_storage_pod.is_some(), Some("/var/lib/rljob/job"))
            );
        }
    }

    #[test]
    fn a_learner_whose_mount_blocks_the_storage_pod_is_replaced_once_another_has_the_state() {
        let mut fixture = fixture(json!({"claimName": "runs"}), Volume::Exclusive).trained();
        let first = fixture.observed.workers.iter_mut().find(|worker| worker.name.ends_with("learner-0-0")).unwrap();
        std::sync::Arc::make_mut(first).mounts_claim = true;
        let blocked = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable"});
        for (conditions, has_state, deleted) in
            [(json!([]), true, 0), (json!([blocked]), false, 0), (json!([blocked]), true, 1)]
        {
            fixture.set_storage(0, json!({"phase": "Pending", "conditions": conditions}));
            fixture.set_ready(0, 0, true);
            fixture.set_ready(1, 0, has_state);
            assert_eq!(fixture.plan().deleted(), ["learner-0-0"][..deleted]);
        }
    }

    #[test]
    fn the_pod_of_a_claim_goes_after_the_learners_and_that_of_a_disk_stays() {
        for (volume, goes) in [(Volume::Exclusive, true), (Volume::Unavailable(String::new()), false)] {
            let mut fixture = training(volume);
            fixture.set("learner-0-0", solved(&["a"]));
            fixture.wait(60);
            assert!(!fixture.plan().deleted().contains(&"storage-0"));
            fixture.set("learner-1-0", solved(&["a"]));
            assert_eq!(fixture.plan().deleted().contains(&"storage-0"), goes);
        }
    }

    #[test]
    fn a_lost_disk_is_reported_until_the_next_checkpoint_and_its_pod_is_replaced() {
        let mut fixture = training(Volume::Unavailable(String::new()));
        assert_eq!(fixture.plan().condition(STORAGE_READY), ("True", "NodeDisk"));
        let unready = json!({"type": "Ready", "status": "False", "lastTransitionTime": fixture.now.to_string()});
        fixture.set_storage(0, json!({"phase": "Running", "conditions": [unready]}));
        fixture.wait(UNREADY_TIMEOUT_SECONDS - 1);
        assert!(fixture.plan().delete.is_empty());
        fixture.wait(1);
        assert_eq!(fixture.plan().deleted(), ["storage-0"]);
        fixture.observed.storage_pods.clear();
        let decision = fixture.plan();
        assert_eq!(
            (decision.warnings(), &decision.storage_pod.as_ref().unwrap()["metadata"]["name"]),
            (vec!["StorageLost"], &json!("job-storage-1"))
        );
        fixture.set_storage(1, running());
        assert_eq!(fixture.plan().condition("Checkpointed"), ("False", "StorageLost"));
        fixture.poll_result().checkpoint =
            Some(CheckpointStatus { latest: Some("8".into()), ..CheckpointStatus::default() });
        assert_eq!(fixture.plan().condition("Checkpointed"), ("True", "Saved"));
    }
}
