//! Reads a worker's state from its pod. The worker is the `trainer` container, whatever any sidecars do.

use std::net::IpAddr;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ContainerStateTerminated, ContainerStatus, Pod, PodCondition, PodStatus};
use kube::ResourceExt;
use rljob_config::outcome::Outcome;

use crate::{
    cause::Cause,
    names::{
        ATTEMPT_LABEL, CONTAINER, INDEX_LABEL, MOUNTS_CLAIM_LABEL, OWN_TRAINER_LABEL, ROLE_LABEL, Role, SERVING_LABEL,
        WorkerId,
    },
};

pub const OOM_KILLED: &str = "OOMKilled";
/// The reason with which a kubelet ends a pod because its node is short of memory or disk.
pub const EVICTED: &str = "Evicted";

#[derive(Clone, Debug, PartialEq)]
pub struct Worker {
    pub id: WorkerId,
    pub name: String,
    pub uid: String,
    pub created: Timestamp,
    pub state: State,
    /// Why the pod was drained, preempted or deleted, which is not a failure of the worker.
    pub disruption: Option<Cause>,
    pub deleting: bool,
    /// When the pod's grace period ends, if the pod is being deleted.
    pub deletion_deadline: Option<Timestamp>,
    pub in_service: bool,
    /// Whether a container is running and the pod has not been given the one-second deadline that stops it.
    pub needs_stopping: bool,
    /// Whether the pod has been given a node.
    pub is_scheduled: bool,
    /// Whether Kubernetes has found the pod's node lost.
    pub is_node_lost: bool,
    pub mounts_claim: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum State {
    Starting { pending_cause: Option<Cause> },
    Running { since: Timestamp, ready: bool, serving_at: Option<IpAddr> },
    Exited(Box<Exit>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Exit {
    /// The outcome that the worker wrote, or else one derived from the pod's status.
    pub outcome: Outcome,
    pub at: Timestamp,
}

impl Exit {
    pub fn cause(&self) -> Cause {
        Cause::new(&self.outcome.reason, &self.outcome.message)
    }
}

impl Worker {
    /// Summarizes a worker's pod. Returns `None` for a pod without a worker's labels.
    pub fn read(pod: &Pod) -> Option<Self> {
        let number = |label| pod.labels().get(label)?.parse().ok();
        let role = pod.labels().get(ROLE_LABEL)?.parse().ok()?;
        let id = WorkerId { role, index: number(INDEX_LABEL)?, attempt: number(ATTEMPT_LABEL)? };
        let name = pod.name_any();
        // The name must match the labels, since labels can be edited and names cannot.
        name.strip_suffix(&id.pod_name(""))?;

        let absent = PodStatus::default();
        let status = pod.status.as_ref().unwrap_or(&absent);
        let created = pod.creation_timestamp().map_or(Timestamp::UNIX_EPOCH, |time| time.0);
        let state = state(status, role, created, pod.labels().contains_key(OWN_TRAINER_LABEL));
        let deleting = pod.metadata.deletion_timestamp.is_some();
        // An announced eviction may still be canceled, so it counts only once the pod is ending.
        let evicted = condition(status, "DisruptionTarget", "True")
            .filter(|_| deleting || matches!(state, State::Exited(_)))
            // A pod that its kubelet evicts has usually used more than it requested, and its replacement would too.
            .filter(|_| status.reason.as_deref() != Some(EVICTED));
        let disruption = match evicted {
            Some(condition) => Some(cause(&condition.reason, &condition.message)),
            None => deleting.then(|| Cause::new("Deleted", "the pod was deleted")),
        };
        let runs =
            containers(status).any(|container| container.state.as_ref().is_some_and(|state| state.running.is_some()));
        let stopped = pod.spec.as_ref().is_some_and(|spec| spec.active_deadline_seconds == Some(1));
        let deletion_deadline = pod.metadata.deletion_timestamp.as_ref().map(|time| time.0);
        let in_service = pod.labels().contains_key(SERVING_LABEL);
        let needs_stopping = runs && !stopped;
        let is_scheduled =
            !matches!(state, State::Starting { .. }) || pod.spec.as_ref().is_some_and(|spec| spec.node_name.is_some());
        // The node controller marks only the pod as not ready. A kubelet gives a container or a readiness gate as the cause.
        let is_node_lost = matches!(state, State::Running { serving_at: Some(_), .. })
            && condition(status, "ContainersReady", "False").is_none()
            && condition(status, "Ready", "False")
                .is_some_and(|it| it.reason.as_deref() != Some("ReadinessGatesNotReady"));
        Some(Self {
            id,
            name,
            uid: pod.uid()?,
            created,
            state,
            disruption,
            deleting,
            deletion_deadline,
            in_service,
            needs_stopping,
            is_scheduled,
            is_node_lost,
            mounts_claim: pod.labels().contains_key(MOUNTS_CLAIM_LABEL),
        })
    }

    pub fn running_since(&self) -> Option<Timestamp> {
        if let State::Running { since, .. } = self.state { Some(since) } else { None }
    }

    pub fn exit(&self) -> Option<&Exit> {
        match &self.state {
            State::Exited(exit) => Some(exit),
            _ => None,
        }
    }

    pub fn succeeded(&self) -> bool {
        self.exit().is_some_and(|exit| exit.outcome.success)
    }

    pub fn is_ready(&self) -> bool {
        !self.deleting && matches!(self.state, State::Running { ready: true, .. })
    }
}

fn state(status: &PodStatus, role: Role, created: Timestamp, has_own_trainer: bool) -> State {
    let trainer = containers(status).find(|container| container.name == CONTAINER);
    let ended = trainer.and_then(terminated);
    let pod_failed = status.phase.as_deref() == Some("Failed");
    if ended.is_some() || pod_failed {
        let at = ended.and_then(|ended| ended.finished_at.as_ref()).map_or(created, |time| time.0);
        let outcome = match ended {
            Some(ended) if has_own_trainer && ended.exit_code == 0 => {
                Outcome::success("Succeeded", "it exited with code 0")
            }
            _ => outcome(status, ended, role),
        };
        return State::Exited(Box::new(Exit { outcome, at }));
    }
    match trainer.and_then(|trainer| trainer.state.as_ref()?.running.as_ref()) {
        Some(running) => {
            let serving = trainer.is_some_and(|trainer| trainer.ready);
            State::Running {
                since: running.started_at.as_ref().map_or(created, |time| time.0),
                ready: condition(status, "Ready", "True").is_some(),
                serving_at: status.pod_ip.as_ref().and_then(|ip| ip.parse().ok()).filter(|_| serving),
            }
        }
        None => State::Starting { pending_cause: pending_cause(status) },
    }
}

fn outcome(status: &PodStatus, ended: Option<&ContainerStateTerminated>, role: Role) -> Outcome {
    let written = ended.and_then(|ended| {
        Outcome::from_json(ended.message.as_ref()?).filter(|outcome| outcome.success == (ended.exit_code == 0))
    });
    let Outcome { progress, checkpoint, .. } = written.clone().unwrap_or_default();
    let failed_init = (status.init_container_statuses.iter().flatten())
        .find_map(|container| Some((container, terminated(container).filter(|ended| ended.exit_code != 0)?)));
    let observed = match (written, &status.reason, ended, failed_init) {
        (Some(outcome), ..) if outcome.reason != Outcome::INTERRUPTED => return outcome,
        (_, Some(_), ..) => cause(&status.reason, &status.message),
        (Some(interrupted), ..) => Cause::new(&interrupted.reason, &interrupted.message),
        (_, _, Some(ended), _) => crash(CONTAINER, ended, role),
        (.., Some((container, ended))) => crash(&container.name, ended, role),
        _ => Cause::new("PodFailed", "the pod failed before its trainer container started"),
    };
    Outcome { progress, checkpoint, ..Outcome::failure(&observed.reason, observed.message, true) }
}

/// Describes an exit without an outcome. Kubernetes then puts the tail of the log, or its own error, in the message.
fn crash(container: &str, ended: &ContainerStateTerminated, role: Role) -> Cause {
    let output = ended.message.as_deref().map(str::trim).filter(|output| !output.is_empty());
    let output = output.map(|output| format!(": {output}")).unwrap_or_default();
    match (ended.reason.as_deref(), ended.exit_code) {
        (Some(OOM_KILLED), _) => Cause::new(
            OOM_KILLED,
            format!(
                "container {container} ran out of memory; raise its resources.limits.memory in {}",
                role.template_field()
            ),
        ),
        (_, 0) => Cause::new("NoOutcome", format!("container {container} exited with code 0 but reported no success")),
        (_, code) => Cause::new("Crashed", format!("container {container} exited with code {code}{output}")),
    }
}

/// Returns what keeps a pod from being scheduled or its containers from starting.
pub(super) fn pending_cause(status: &PodStatus) -> Option<Cause> {
    if let Some(unscheduled) = condition(status, "PodScheduled", "False") {
        return Some(cause(&unscheduled.reason, &unscheduled.message));
    }
    containers(status).find_map(|container| {
        let waiting = container.state.as_ref()?.waiting.as_ref()?;
        match waiting.reason.as_deref()? {
            "ContainerCreating" | "PodInitializing" => None,
            // The kubelet alternates between this reason and `ErrImagePull`, and each change of reason would be an
            // Event.
            "ImagePullBackOff" => Some(cause(&Some("ErrImagePull".into()), &waiting.message)),
            _ => Some(cause(&waiting.reason, &waiting.message)),
        }
    })
}

fn cause(reason: &Option<String>, message: &Option<String>) -> Cause {
    Cause::new(reason.as_deref().unwrap_or_default(), message.as_ref().or(reason.as_ref()).map_or("", String::as_str))
}

fn containers(status: &PodStatus) -> impl Iterator<Item = &ContainerStatus> {
    status.init_container_statuses.iter().chain(&status.container_statuses).flatten()
}

fn terminated(container: &ContainerStatus) -> Option<&ContainerStateTerminated> {
    container.state.as_ref()?.terminated.as_ref()
}

pub(super) fn condition<'a>(status: &'a PodStatus, kind: &str, value: &str) -> Option<&'a PodCondition> {
    status.conditions.iter().flatten().find(|condition| condition.type_ == kind && condition.status == value)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::{exited, terminated, worker};

    fn failure(status: Value) -> Cause {
        let worker = worker("learner-0-0", status);
        assert!(!worker.succeeded());
        worker.exit().expect("it has exited").cause()
    }

    #[test]
    fn success_takes_both_exit_code_0_and_a_success_outcome() {
        let success = Outcome::success("StepsReached", "done");
        assert!(worker("learner-0-0", exited(&success)).succeeded());
        assert_eq!(failure(terminated(0, "Completed", "")).reason, "NoOutcome");
        assert_eq!(failure(terminated(139, "Error", &success.to_json())).reason, "Crashed");
    }

    #[test]
    fn a_crash_carries_its_exit_code_and_the_tail_of_the_log() {
        let message = "container trainer exited with code 101: panicked at x.rs";
        assert_eq!(failure(terminated(101, "Error", "panicked at x.rs\n")), Cause::new("Crashed", message));
    }

    #[test]
    fn running_out_of_memory_names_the_limit_to_raise() {
        let cause = failure(terminated(137, "OOMKilled", ""));
        assert_eq!(cause.reason, "OOMKilled");
        assert!(cause.message.ends_with("resources.limits.memory in spec.learners.template"), "{cause:?}");
    }

    #[test]
    fn the_kubelets_reason_explains_an_interruption() {
        let mut status = exited(&Outcome::failure(Outcome::INTERRUPTED, "SIGTERM", false));
        assert!(worker("actor-0-0", status.clone()).exit().unwrap().outcome.retryable);
        status["reason"] = json!("Evicted");
        status["message"] = json!("volume shm is over its limit");
        assert_eq!(failure(status), Cause::new("Evicted", "volume shm is over its limit"));
    }

    #[test]
    fn a_failed_init_container_is_named() {
        let mut init = terminated(3, "Error", "no such file")["containerStatuses"].take();
        init[0]["name"] = json!("fetch");
        let cause = failure(json!({"phase": "Failed", "initContainerStatuses": init}));
        assert_eq!(cause.message, "container fetch exited with code 3: no such file");
    }

    #[test]
    fn an_announced_eviction_is_no_disruption_until_the_pod_ends() {
        let conditions = json!([{"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}]);
        assert_eq!(worker("actor-0-0", json!({"conditions": conditions})).disruption, None);
        let ended = worker("actor-0-0", json!({"phase": "Failed", "conditions": conditions}));
        assert_eq!(ended.disruption.unwrap().reason, "PreemptionByScheduler");
    }
}
