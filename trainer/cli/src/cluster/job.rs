//! A job and its pods, as a cluster has them.

use anyhow::{Context, Result};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, Pod};
use rljob_config::Settings;
use rljob_crds::{
    RLJob, RLJobStatus,
    pods::{ATTEMPT_LABEL, INDEX_LABEL, ROLE_LABEL, Role, STORAGE_ROLE, UID_LABEL},
};
use serde_json::Value;

use super::Kubectl;

pub const KIND: &str = "rljobs.rljob.dev";

/// A job's name, which may have its kind before it, as kubectl prints it.
pub fn parse_name(text: &str) -> Result<String, &'static str> {
    let is_kind = |kind: &str| ["rlj", "rljob", "rljobs"].contains(&kind.trim_end_matches(".rljob.dev"));
    let name = text.split_once('/').filter(|(kind, _)| is_kind(kind)).map_or(text, |(_, name)| name);
    let is_plain = !name.is_empty() && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
    is_plain.then(|| name.into()).ok_or("a job's name has only a-z, 0-9 and '-'; `rljob status` lists the jobs")
}

pub fn object(name: &str) -> String {
    format!("{KIND}/{name}")
}

pub struct Job {
    pub name: String,
    pub uid: String,
    pub typed: RLJob,
    pub status: RLJobStatus,
    pub object: Value,
}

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
        let typed: RLJob = serde_json::from_value(object.clone())
            .with_context(|| format!("cannot understand {name}; use the rljob of the cluster's release"))?;
        let (uid, status) = (typed.metadata.uid.clone().unwrap_or_default(), typed.status.clone().unwrap_or_default());
        Ok(Some(Self { name: name.into(), uid, typed, status, object }))
    }

    pub fn get(kubectl: &Kubectl, name: &str) -> Result<Self> {
        let missing = || format!("this namespace has no RLJob {name}; `rljob status -A` lists the jobs of all");
        Self::find(kubectl, name)?.with_context(missing)
    }

    /// Those that it was started with.
    pub fn settings(&self) -> Settings {
        let pinned = self.status.pinned.as_ref().and_then(|it| serde_json::from_value(it.settings.clone()).ok());
        pinned.unwrap_or_else(|| self.typed.spec.resolve())
    }

    /// Whether its status tells of the spec as it is now.
    pub fn is_current(&self) -> bool {
        self.status.observed_generation >= self.typed.metadata.generation
    }

    /// In order: learners first, and earlier attempts before later ones.
    pub fn workers(&self, kubectl: &Kubectl, role: Option<Role>) -> Result<Vec<Worker>> {
        let role: String = role.iter().map(|role| format!(",{ROLE_LABEL}={role}")).collect();
        let pods = kubectl.list("pods", &format!("--selector={UID_LABEL}={}{role}", self.uid))?;
        let mut workers: Vec<_> = pods.into_iter().filter_map(Worker::new).collect();
        workers.sort_by_key(|worker| (worker.role, worker.index, worker.attempt));
        Ok(workers)
    }

    /// The pod that serves the job's volume, if one runs.
    pub fn storage_pod(&self, kubectl: &Kubectl) -> Result<Option<Pod>> {
        let pods: Vec<Pod> =
            kubectl.list("pods", &format!("--selector={UID_LABEL}={},{ROLE_LABEL}={STORAGE_ROLE}", self.uid))?;
        let runs = |pod: &Pod| pod.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Running"));
        Ok(pods.into_iter().find(|pod| runs(pod) && pod.metadata.deletion_timestamp.is_none()))
    }

    /// The oldest first. They outlast the job.
    pub fn events(&self, kubectl: &Kubectl) -> Result<Vec<Event>> {
        let mut events: Vec<Event> =
            kubectl.list("events", &format!("--field-selector=involvedObject.uid={}", self.uid))?;
        // Times are whole seconds. In practice, versions count up.
        let version = |event: &Event| event.metadata.resource_version.as_ref()?.parse::<u64>().ok();
        events.sort_by_key(|event| (time_of(event), version(event)));
        Ok(events)
    }
}

pub fn time_of(event: &Event) -> Option<Timestamp> {
    let latest = event.series.as_ref().and_then(|series| series.last_observed_time.as_ref());
    latest.or(event.event_time.as_ref()).map(|it| it.0).or(event.last_timestamp.as_ref().map(|it| it.0))
}

impl Worker {
    fn new(pod: Pod) -> Option<Self> {
        let labels = pod.metadata.labels.as_ref()?;
        let number = |label| labels.get(label)?.parse().ok();
        let (role, name) = (labels.get(ROLE_LABEL)?.parse().ok()?, pod.metadata.name.clone()?);
        Some(Self { role, index: number(INDEX_LABEL)?, attempt: number(ATTEMPT_LABEL)?, name, pod })
    }

    /// As in a local run: `learner-0`.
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
