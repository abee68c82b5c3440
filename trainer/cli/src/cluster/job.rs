//! Reads an RLJob, its pods and its events from the cluster.

use anyhow::{Context, Result};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, Pod};
use rljob_config::Settings;
use rljob_crds::{
    RLJob, RLJobStatus,
    pods::{ATTEMPT_LABEL, INDEX_LABEL, QUEUE_LABEL, ROLE_LABEL, Role, STORAGE_ROLE, UID_LABEL},
};
use serde_json::Value;

use super::kubectl::Kubectl;

pub const KIND: &str = "rljobs.rljob.dev";

/// Parses a job's name, which may be prefixed with its kind, as in kubectl's `rljob.rljob.dev/NAME`.
pub fn parse_name(text: &str) -> Result<String, &'static str> {
    let is_kind = |kind: &str| ["rlj", "rljob", "rljobs"].contains(&kind.trim_end_matches(".rljob.dev"));
    let name = text.split_once('/').filter(|(kind, _)| is_kind(kind)).map_or(text, |(_, name)| name);
    let is_valid = !name.is_empty() && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
    is_valid.then(|| name.into()).ok_or("a job's name has only a-z, 0-9 and '-'; `rljob status` lists the jobs")
}

/// Returns the `kind/name` by which kubectl refers to a job.
pub fn object(name: &str) -> String {
    format!("{KIND}/{name}")
}

pub struct Job {
    pub name: String,
    pub uid: String,
    /// The job, with the administrator's defaults filled in.
    pub typed: RLJob,
    pub status: RLJobStatus,
    /// The job's JSON, as the API server returned it.
    pub object: Value,
}

/// The pod of one attempt of a learner or an actor.
pub struct Worker {
    pub role: Role,
    pub index: u32,
    pub attempt: u32,
    pub name: String,
    pub pod: Pod,
}

impl Job {
    pub fn find(kubectl: &Kubectl, name: &str) -> Result<Option<Self>> {
        let Some(object) = kubectl.get::<Value>(&object(name))? else { return Ok(None) };
        let mut typed: RLJob = serde_json::from_value(object.clone())
            .with_context(|| format!("cannot understand {name}; use the rljob of the cluster's release"))?;
        let uid = typed.metadata.uid.clone().unwrap_or_default();
        let status = typed.status.clone().unwrap_or_default();
        if let Some(defaults) = status.pinned.as_ref().and_then(|pinned| pinned.defaults.as_ref()) {
            let has_queue_label = !object["metadata"]["labels"][QUEUE_LABEL].is_null();
            defaults.apply(&mut typed.spec, has_queue_label);
        }
        Ok(Some(Self { name: name.into(), uid, typed, status, object }))
    }

    pub fn get(kubectl: &Kubectl, name: &str) -> Result<Self> {
        let missing = || format!("this namespace has no RLJob {name}; `rljob status -A` lists the jobs of all");
        Self::find(kubectl, name)?.with_context(missing)
    }

    /// Returns the settings that were pinned when the job started, or else the spec's.
    pub fn settings(&self) -> Settings {
        let pinned =
            self.status.pinned.as_ref().and_then(|pinned| serde_json::from_value(pinned.settings.clone()).ok());
        pinned.unwrap_or_else(|| self.typed.spec.resolve())
    }

    /// Returns whether the status reflects the latest generation of the spec.
    pub fn is_current(&self) -> bool {
        self.status.observed_generation >= self.typed.metadata.generation
    }

    /// Returns the job's workers, sorted by role (learners first), index and attempt.
    pub fn workers(&self, kubectl: &Kubectl, role: Option<Role>) -> Result<Vec<Worker>> {
        let role: String = role.iter().map(|role| format!(",{ROLE_LABEL}={role}")).collect();
        let pods = kubectl.list("pods", &format!("--selector={UID_LABEL}={}{role}", self.uid))?;
        let mut workers: Vec<_> = pods.into_iter().filter_map(Worker::new).collect();
        workers.sort_by_key(|worker| (worker.role, worker.index, worker.attempt));
        Ok(workers)
    }

    /// Returns the pod that serves the job's volume, if one runs.
    pub fn storage_pod(&self, kubectl: &Kubectl) -> Result<Option<Pod>> {
        let pods: Vec<Pod> =
            kubectl.list("pods", &format!("--selector={UID_LABEL}={},{ROLE_LABEL}={STORAGE_ROLE}", self.uid))?;
        let is_running =
            |pod: &Pod| pod.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Running"));
        Ok(pods.into_iter().find(|pod| is_running(pod) && pod.metadata.deletion_timestamp.is_none()))
    }

    /// Returns the job's events, oldest first. They can still be read after the job has been deleted.
    pub fn events(&self, kubectl: &Kubectl) -> Result<Vec<Event>> {
        let mut events: Vec<Event> =
            kubectl.list("events", &format!("--field-selector=involvedObject.uid={}", self.uid))?;
        // Times are whole seconds, so ties are broken by the resource version, which increases in practice.
        let version = |event: &Event| event.metadata.resource_version.as_ref()?.parse::<u64>().ok();
        events.sort_by_key(|event| (event_time(event), version(event)));
        Ok(events)
    }
}

/// Returns when the event last occurred.
pub fn event_time(event: &Event) -> Option<Timestamp> {
    let latest = event.series.as_ref().and_then(|series| series.last_observed_time.as_ref());
    latest.or(event.event_time.as_ref()).map(|time| time.0).or(event.last_timestamp.as_ref().map(|time| time.0))
}

impl Worker {
    fn new(pod: Pod) -> Option<Self> {
        let labels = pod.metadata.labels.as_ref()?;
        let number = |label| labels.get(label)?.parse().ok();
        let role = labels.get(ROLE_LABEL)?.parse().ok()?;
        let name = pod.metadata.name.clone()?;
        Some(Self { role, index: number(INDEX_LABEL)?, attempt: number(ATTEMPT_LABEL)?, name, pod })
    }

    /// Returns the name that the worker would have in a local run, such as `learner-0`.
    pub fn title(&self) -> String {
        format!("{}-{}", self.role, self.index)
    }

    pub fn phase(&self) -> &str {
        self.pod.status.as_ref().and_then(|status| status.phase.as_deref()).unwrap_or("Pending")
    }

    pub fn node(&self) -> Option<&str> {
        self.pod.spec.as_ref()?.node_name.as_deref()
    }
}
