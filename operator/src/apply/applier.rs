//! The requests that write a job's status and Events, create its objects and remove its pods.

use futures::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client,
    api::{DeleteParams, DynamicObject, ListParams, Patch, PatchParams, PostParams, Preconditions},
    core::Request,
};
use rljob_crds::RLJobStatus;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tracing::{info, warn};

use super::kueue;
use crate::{
    job::Job,
    names::{SERVING_LABEL, UID_LABEL},
    plan::{Decision, Event, PodRef},
};

/// The most requests that one job has in flight.
pub(super) const CONCURRENCY: usize = 32;

#[derive(Debug, thiserror::Error)]
#[error("could not {action}: {}", error_message(.error))]
pub struct Error {
    action: String,
    error: kube::Error,
}

/// A client for the requests of one job.
pub struct Applier<'a> {
    pub(super) client: Client,
    pub(super) job: &'a Job,
}

impl<'a> Applier<'a> {
    pub fn new(client: Client, job: &'a Job) -> Self {
        Self { client, job }
    }

    /// Returns the job's new resource version, or `None` if the job has changed since it was read.
    pub async fn write_status(&self, status: &RLJobStatus) -> Result<Option<String>, Error> {
        let (job, resource) = (self.job, Job::resource());
        let mut object = DynamicObject::new(&job.name, &resource).data(json!({"status": status}));
        object.metadata.uid = Some(job.uid.clone());
        object.metadata.resource_version = Some(job.resource_version.clone());
        let jobs = Api::<DynamicObject>::namespaced_with(self.client.clone(), &job.namespace, &resource);
        match jobs.replace_status(&job.name, &PostParams::default(), &object).await {
            Ok(written) => Ok(written.metadata.resource_version),
            Err(error) if is_stale(&error) => Ok(None),
            Err(error) => Err(Error { action: "write the status".into(), error }),
        }
    }

    /// Publishes and logs each Event. A lost Event is not retried, since the status holds the same information.
    pub async fn publish(&self, events: &[Event]) {
        let (job, resource) = (self.job, Job::resource());
        let now = Timestamp::now();
        for Event { warning, cause } in events {
            info!(namespace = job.namespace, job = job.name, reason = cause.reason, detail = ?cause.message);
            let event = json!({
                "metadata": {"generateName": format!("{}-", job.name)},
                "involvedObject": {
                    "apiVersion": resource.api_version, "kind": resource.kind,
                    "namespace": job.namespace, "name": job.name, "uid": job.uid,
                },
                "type": if *warning { "Warning" } else { "Normal" },
                "reason": cause.reason,
                "message": cause.message,
                "source": {"component": "rljob-operator"},
                "count": 1,
                "firstTimestamp": now.to_string(),
                "lastTimestamp": now.to_string(),
            });
            if let Err(error) = self.create("events", &event).await {
                warn!(
                    namespace = job.namespace,
                    job = job.name,
                    "could not publish an Event: {}",
                    error_message(&error)
                );
            }
        }
    }

    /// Deletes, stops and relabels the pods that the decision lists, updates its Workloads, and then deletes the job if it
    /// has expired. A failed request for one pod does not cancel the others.
    pub async fn remove(&self, decision: &Decision) -> Result<(), Error> {
        let removals = [
            (&decision.unpublish, Removal::Unpublish),
            (&decision.delete, Removal::Delete),
            (&decision.stop, Removal::Stop),
        ];
        let requests: Vec<_> =
            removals.iter().flat_map(|(pods, removal)| pods.iter().map(|pod| self.remove_pod(pod, *removal))).collect();
        let results = stream::iter(requests).buffer_unordered(CONCURRENCY).collect::<Vec<_>>().await;
        results.into_iter().collect::<Result<(), _>>()?;
        kueue::change_workloads(self, decision).await?;
        if decision.delete_job { self.delete_job().await } else { Ok(()) }
    }

    /// Each request names the pod's UID, so it cannot affect a newer pod with the same name.
    async fn remove_pod(&self, pod: &PodRef, removal: Removal) -> Result<(), Error> {
        let pods = Api::<Pod>::namespaced(self.client.clone(), &self.job.namespace);
        let patch = async |mut patch: Value| {
            patch["metadata"]["uid"] = json!(pod.uid);
            pods.patch(&pod.name, &PatchParams::default(), &Patch::Merge(patch)).await.map(drop)
        };
        let (verb, result) = match removal {
            Removal::Stop => ("stop", patch(json!({"spec": {"activeDeadlineSeconds": 1}})).await),
            Removal::Unpublish => ("relabel", patch(json!({"metadata": {"labels": {SERVING_LABEL: null}}})).await),
            Removal::Delete => {
                let preconditions = Some(Preconditions { uid: Some(pod.uid.clone()), resource_version: None });
                let params =
                    DeleteParams { preconditions, grace_period_seconds: pod.grace_seconds, ..Default::default() };
                ("delete", pods.delete(&pod.name, &params).await.map(drop))
            }
        };
        ignore_stale(result, format!("{verb} pod {}", pod.name))
    }

    /// Deletes the job only at the resource version that was read, since an edit may have lengthened its TTL.
    async fn delete_job(&self) -> Result<(), Error> {
        let (job, resource) = (self.job, Job::resource());
        let read = Preconditions { uid: Some(job.uid.clone()), resource_version: Some(job.resource_version.clone()) };
        let jobs = Api::<DynamicObject>::namespaced_with(self.client.clone(), &job.namespace, &resource);
        let deleted = jobs.delete(&job.name, &DeleteParams::background().preconditions(read)).await;
        ignore_stale(deleted.map(drop), "delete the job".into())
    }

    /// Deletes the PodGroup that carries the job's UID, if there is one.
    pub(super) async fn delete_pod_group(&self, version: &str) -> kube::Result<()> {
        let own = ListParams::default().labels(&format!("{UID_LABEL}={}", self.job.uid));
        let groups = self.collection("podgroups", &json!({"apiVersion": version}));
        let request = groups.delete_collection(&DeleteParams::default(), &own).map_err(kube::Error::BuildRequest)?;
        let result = self.client.request::<IgnoredAny>(request).await.map(drop);
        result.or_else(|error| if is_stale(&error) { Ok(()) } else { Err(error) })
    }

    /// Returns a request builder for the collection that `manifest` belongs to.
    pub(super) fn collection(&self, plural: &str, manifest: &Value) -> Request {
        let group = match manifest["apiVersion"].as_str().filter(|version| version.contains('/')) {
            Some(version) => format!("apis/{version}"),
            None => "api/v1".into(),
        };
        Request::new(format!("/{group}/namespaces/{}/{plural}", self.job.namespace))
    }

    /// Creates an object. The manifest is sent as plain JSON with strict field validation, so a template may use any
    /// field that the cluster knows, and a misspelled field is an error.
    pub(super) async fn create(&self, plural: &str, manifest: &Value) -> kube::Result<()> {
        let request =
            self.collection(plural, manifest).create(&PostParams::default(), manifest.to_string().into_bytes());
        let mut request = request.map_err(kube::Error::BuildRequest)?;
        let strict = format!("{}?fieldValidation=Strict", request.uri().path());
        *request.uri_mut() = strict.parse().expect("a valid path stays valid with this query");
        self.client.request::<IgnoredAny>(request).await.map(drop)
    }
}

#[derive(Clone, Copy)]
enum Removal {
    /// Removes the pod from the job's Service.
    Unpublish,
    /// Stops the pod's containers and keeps their logs.
    Stop,
    Delete,
}

pub(super) fn ignore_stale(result: kube::Result<()>, action: String) -> Result<(), Error> {
    result.or_else(|error| if is_stale(&error) { Ok(()) } else { Err(Error { action, error }) })
}

/// Returns whether the object was deleted or changed after it was read.
fn is_stale(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if status.is_not_found() || status.is_conflict())
}

/// Returns the API server's message, or else the client's error.
pub(super) fn error_message(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message.clone(),
        other => other.to_string(),
    }
}
