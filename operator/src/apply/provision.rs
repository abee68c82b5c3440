//! Creates a job's Service, Secret, ConfigMap, NetworkPolicy, PodDisruptionBudget, claim, PodGroup, pods and Workloads,
//! in that order, and backs off while creation fails.

use std::time::Duration;

use futures::future::join_all;
use k8s_openapi::api::{core::v1::ConfigMap, networking::v1::NetworkPolicy};
use kube::{Api, api::ListParams};
use rljob_config::worker::Transport;
use rljob_proto::credentials::Credentials;
use serde_json::Value;
use tracing::warn;

use super::{
    applier::{Applier, CONCURRENCY},
    budget::DisruptionBudget,
    claim,
    create::{classify, create, create_or_update, transient},
    kueue,
    retry::{MAX_DELAY, Retry},
    token,
};
use crate::{
    key::OperatorKey,
    names::{Role, UID_LABEL, WorkerId},
    observe::{CreateError, Volume},
    plan::Decision,
    render::{self, IngressPeers},
};

/// Creates one job's objects, and keeps its credentials, volume and back-off between reconciles.
#[derive(Default)]
pub struct Provisioner {
    /// They are made when the job's learners are first polled.
    pub credentials: Option<Credentials>,
    token: Option<String>,
    pub lacks_token: bool,
    failed: Option<FailedAttempt>,
    has_deleted_pod_group: bool,
    budget: DisruptionBudget,
    /// The PodGroup that was last sent.
    pod_group: Option<Value>,
    pub volume: Option<Volume>,
}

struct FailedAttempt {
    error: CreateError,
    retry: Retry,
    /// The learners that were to be created when the error occurred. Any other learner is tried at once, since the
    /// whole job waits for it.
    learners: Vec<WorkerId>,
}

impl Provisioner {
    pub fn create_error(&self) -> Option<&CreateError> {
        self.failed.as_ref().map(|failed| &failed.error)
    }

    /// Creates the decision's objects. Returns the time until the job needs another reconcile, if it needs one. Without
    /// `peers`, the job gets no NetworkPolicy.
    pub async fn provision(
        &mut self,
        applier: &Applier<'_>,
        decision: &Decision,
        peers: Option<&IngressPeers>,
        key: &OperatorKey,
    ) -> Option<Duration> {
        let job = applier.job;
        if let Some(version) = decision.obsolete_pod_group.filter(|_| !self.has_deleted_pod_group) {
            if let Err(error) = applier.delete_pod_group(version).await {
                warn!(namespace = job.namespace, job = job.name, "could not delete the PodGroup: {error}");
                return Some(MAX_DELAY);
            }
            self.has_deleted_pod_group = true;
        }
        let learners: Vec<_> = decision.create.iter().map(|pod| pod.id).filter(|id| id.role == Role::Learner).collect();
        if let Some(failed) = &self.failed
            && learners.iter().all(|id| failed.learners.contains(id))
            && !failed.retry.is_due()
        {
            return Some(failed.retry.remaining());
        }
        let previous = self.failed.take();
        let had_failed = previous.is_some();
        let (volume, lacked_token) = (self.volume.clone(), self.lacks_token);
        if let Err(error) = self.create_all(applier, decision, peers, key).await {
            let retry = Retry::after(previous.map(|failed| failed.retry));
            self.failed = Some(FailedAttempt { error, retry, learners });
        }
        // Reconcile again at once, so that the status shows what has changed.
        let has_news = volume != self.volume || lacked_token != self.lacks_token || had_failed || self.failed.is_some();
        has_news.then_some(Duration::ZERO).or(self.budget.time_until_retry()).or(self.lacks_token.then_some(MAX_DELAY))
    }

    async fn create_all(
        &mut self,
        applier: &Applier<'_>,
        decision: &Decision,
        peers: Option<&IngressPeers>,
        key: &OperatorKey,
    ) -> Result<(), CreateError> {
        if let Some(service) = &decision.service {
            create(applier, "services", service, None).await?;
        }
        if !decision.create.is_empty() || decision.storage_pod.is_some() {
            // Pods that the first release started have a random token, which a derived one would not match.
            let has_pods = decision.status.learners.ready + decision.status.actors.ready > 0;
            let derived = (!applier.job.is_first_version() || !has_pods).then(|| key.token(&applier.job.uid));
            if let Some(token) = self.token.clone().or(derived) {
                token::create(applier, &token).await?;
            }
        }
        if decision.poll.is_some() && self.credentials.is_none() {
            self.ensure_credentials(applier, key).await?;
        }
        let needs_files = !decision.create.is_empty() || !decision.workloads.create.is_empty();
        if let Some((source, copy)) = decision.config_maps.as_ref().filter(|_| needs_files) {
            copy_files(applier, source, copy).await?;
        }
        let has_new_learner = decision.create.iter().any(|pod| pod.id.role == Role::Learner);
        if let Some(peers) = peers.filter(|_| has_new_learner) {
            set_network_policy(applier, peers, decision.opens_grpc).await?;
        }
        self.budget.sync(applier, decision.disruption_budget.as_ref(), has_new_learner).await;
        if let Some((name, pods)) = &decision.claim {
            self.volume = Some(claim::check(applier, name, *pods).await?);
        }
        if let Some(claim) = &decision.own_claim {
            self.volume = Some(claim::create_default(applier, claim).await?);
        }
        if let Some(pod) = &decision.storage_pod {
            create(applier, "pods", pod, Some(Role::Learner)).await?;
        }
        if let Some(group) =
            decision.pod_group.as_ref().filter(|&it| self.pod_group.as_ref() != Some(it) || has_new_learner)
        {
            self.has_deleted_pod_group = false;
            create_or_update(applier, "podgroups", group).await?;
            self.pod_group = Some(group.clone());
        }
        let flavors = &kueue::flavors(applier, &decision.create).await?;
        // Batches start small, so that a quota or a bad template costs few requests.
        let (mut rest, mut size) = (decision.create.as_slice(), 1);
        while !rest.is_empty() {
            let (batch, later) = rest.split_at(size.min(rest.len()));
            rest = later;
            let requests = batch.iter().map(|pod| async move {
                let mut manifest = pod.manifest.clone();
                pod.flavors.iter().for_each(|name| render::add_placement(&mut manifest, &flavors[name]));
                create(applier, "pods", &manifest, Some(pod.id.role)).await
            });
            join_all(requests).await.into_iter().collect::<Result<(), _>>()?;
            size = CONCURRENCY.min(size * 2);
        }
        kueue::create_workloads(applier, decision).await
    }

    /// Makes the credentials with which the job's learners are polled.
    async fn ensure_credentials(&mut self, applier: &Applier<'_>, key: &OperatorKey) -> Result<(), CreateError> {
        let (token, transport) = match applier.job.is_first_version() {
            true => (token::read(applier).await?, Transport::Plaintext),
            false => (Some(key.token(&applier.job.uid)), Transport::MutualTls),
        };
        self.credentials = token.as_ref().and_then(|token| Credentials::new(token, transport).ok());
        self.token = token;
        self.lacks_token = self.credentials.is_none();
        Ok(())
    }
}

/// Creates the job's NetworkPolicy, or adapts it to the namespace's other policies.
async fn set_network_policy(applier: &Applier<'_>, peers: &IngressPeers, opens_grpc: bool) -> Result<(), CreateError> {
    let policies = Api::<NetworkPolicy>::namespaced(applier.client.clone(), &applier.job.namespace);
    let of_no_job = ListParams::default().labels(&format!("!{UID_LABEL}")).match_any();
    let others = policies.list(&of_no_job).await.map_err(|error| classify(&error, None))?;
    let is_egress_limited = others.iter().any(|policy| render::limits_egress(applier.job, policy));
    create_or_update(applier, "networkpolicies", &render::policy(applier.job, peers, opens_grpc, is_egress_limited))
        .await
}

/// Copies the user's ConfigMap before any pod is created. A pod whose volume is missing would hold its node's GPUs
/// without showing the cause in its status.
async fn copy_files(applier: &Applier<'_>, name: &str, copy: &str) -> Result<(), CreateError> {
    let namespace = &applier.job.namespace;
    let config_maps = Api::<ConfigMap>::namespaced(applier.client.clone(), namespace);
    if config_maps.get_metadata_opt(copy).await.map_err(|error| classify(&error, None))?.is_some() {
        return Ok(());
    }
    if let Some(source) = config_maps.get_opt(name).await.map_err(|error| classify(&error, None))? {
        return create(applier, "configmaps", &render::files(applier.job, copy, &source), None).await;
    }
    let message = format!(
        "spec.files.configMap: there is no ConfigMap {name}; the job's pods start after \
         `kubectl -n {namespace} create configmap {name} --from-file=FOLDER`"
    );
    Err(transient("ConfigMapNotFound", message))
}
