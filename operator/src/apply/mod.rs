//! Carries out a decision. Every request that the operator makes to change the cluster is here.

mod provision;

use futures::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client,
    api::{DeleteParams, DynamicObject, Patch, PatchParams, PostParams, Preconditions},
    core::Request,
};
use rljob_crds::RLJobStatus;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tracing::{info, warn};

pub use self::provision::Provisioner;
use crate::{
    job::Job,
    plan::{Event, PodRef},
};

/// The most requests that one job has in flight.
const CONCURRENCY: usize = 32;

#[derive(Debug, thiserror::Error)]
#[error("could not {action}: {}", explain(.error))]
pub struct Error {
    action: String,
    error: kube::Error,
}

pub struct Applier<'a> {
    client: Client,
    job: &'a Job,
}

impl<'a> Applier<'a> {
    pub fn new(client: Client, job: &'a Job) -> Self {
        Self { client, job }
    }

    /// Gives the job's new version, or `None` if the job is no longer the version that was read.
    pub async fn write_status(&self, status: &RLJobStatus) -> Result<Option<String>, Error> {
        let (job, resource) = (self.job, Job::resource());
        let mut object = DynamicObject::new(&job.name, &resource).data(json!({"status": status}));
        object.metadata.uid = Some(job.uid.clone());
        object.metadata.resource_version = Some(job.resource_version.clone());
        let jobs = Api::<DynamicObject>::namespaced_with(self.client.clone(), &job.namespace, &resource);
        match jobs.replace_status(&job.name, &PostParams::default(), &object).await {
            Ok(written) => Ok(written.metadata.resource_version),
            Err(error) if is_outdated(&error) => Ok(None),
            Err(error) => Err(Error { action: "write the status".into(), error }),
        }
    }

    /// Each Event is also logged. One that is lost is not worth a retry, since the status has the same news.
    pub async fn publish(&self, events: &[Event]) {
        let (job, resource, now) = (self.job, Job::resource(), Timestamp::now());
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
                warn!(namespace = job.namespace, job = job.name, "could not publish an Event: {}", explain(&error));
            }
        }
    }

    /// Deletes some pods, and stops the containers of others while keeping their logs. Tries them all.
    pub async fn remove(&self, delete: &[PodRef], halt: &[PodRef]) -> Result<(), Error> {
        let requests: Vec<_> = (delete.iter().map(|pod| self.remove_pod(pod, false)))
            .chain(halt.iter().map(|pod| self.remove_pod(pod, true)))
            .collect();
        stream::iter(requests).buffer_unordered(CONCURRENCY).collect::<Vec<_>>().await.into_iter().collect()
    }

    /// Either request names the pod's UID, so it cannot hit another pod that has taken the name.
    async fn remove_pod(&self, pod: &PodRef, keep_logs: bool) -> Result<(), Error> {
        let pods = Api::<Pod>::namespaced(self.client.clone(), &self.job.namespace);
        let (verb, result) = if keep_logs {
            let patch = json!({"metadata": {"uid": pod.uid}, "spec": {"activeDeadlineSeconds": 1}});
            ("stop", pods.patch(&pod.name, &PatchParams::default(), &Patch::Merge(patch)).await.map(drop))
        } else {
            let preconditions = Preconditions { uid: Some(pod.uid.clone()), resource_version: None };
            ("delete", pods.delete(&pod.name, &DeleteParams::default().preconditions(preconditions)).await.map(drop))
        };
        match result {
            Err(error) if !is_outdated(&error) => Err(Error { action: format!("{verb} pod {}", pod.name), error }),
            _ => Ok(()),
        }
    }

    fn collection(&self, plural: &str) -> Request {
        Request::new(format!("/api/v1/namespaces/{}/{plural}", self.job.namespace))
    }

    /// Manifests go as plain JSON under strict validation, so a template may use any field that the cluster knows,
    /// and a misspelt one is an error.
    async fn create(&self, plural: &str, manifest: &Value) -> kube::Result<()> {
        let request = self.collection(plural).create(&PostParams::default(), manifest.to_string().into_bytes());
        let mut request = request.map_err(kube::Error::BuildRequest)?;
        let strict = format!("{}?fieldValidation=Strict", request.uri().path());
        *request.uri_mut() = strict.parse().expect("a valid path stays valid with this query");
        self.client.request::<IgnoredAny>(request).await.map(drop)
    }
}

/// The object has gone or changed since it was read.
fn is_outdated(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if status.is_not_found() || status.is_conflict())
}

/// The cluster's own words.
fn explain(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message.clone(),
        other => other.to_string(),
    }
}
