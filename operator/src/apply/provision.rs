//! Creates a job's Service, Secret, ConfigMap, NetworkPolicy, claim, PodGroup and pods, in that order, and backs off
//! while creation fails.

use std::time::Duration;

use futures::future::join_all;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{
    Api, ResourceExt,
    api::{DynamicObject, GetParams},
};
use rljob_proto::auth::Token;
use serde_json::Value;
use tokio::time::Instant;

use super::{Applier, CONCURRENCY, claim, explain};
use crate::{
    cause::Cause,
    names::{self, Role, TOKEN_KEY, WorkerId},
    observe::{Refusal, Volume},
    plan::Decision,
    render::{self, Visitors},
};

const LONGEST_BACK_OFF: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Provisioner {
    /// The job's token, once it has been read or generated.
    secret: Option<String>,
    refused: Option<Refused>,
    pub volume: Option<Volume>,
}

struct Refused {
    refusal: Refusal,
    back_off: Duration,
    until: Instant,
    /// The learners that were to be created when the error occurred. Any other learner is tried at once, since the
    /// whole job waits for it.
    learners: Vec<WorkerId>,
}

impl Provisioner {
    pub fn refusal(&self) -> Option<&Refusal> {
        self.refused.as_ref().map(|refused| &refused.refusal)
    }

    pub fn token(&self) -> Option<Token> {
        Token::new(self.secret.as_ref()?).ok()
    }

    /// Creates the decision's objects. Returns the time until the job needs another reconcile, if it needs one. Without
    /// `peers`, the job gets no NetworkPolicy.
    pub async fn provide(
        &mut self,
        applier: &Applier<'_>,
        decision: &Decision,
        visitors: Option<&Visitors>,
    ) -> Option<Duration> {
        let learners: Vec<_> = decision.create.iter().map(|pod| pod.id).filter(|id| id.role == Role::Learner).collect();
        let standing = self.refused.as_ref().filter(|it| learners.iter().all(|id| it.learners.contains(id)));
        if let Some(rest) = standing.and_then(|it| it.until.checked_duration_since(Instant::now())) {
            return Some(rest);
        }
        let (before, volume) = (self.refused.take(), self.volume.clone());
        if let Err(refusal) = self.create_all(applier, decision, visitors).await {
            let back_off = before.as_ref().map_or(Duration::from_secs(1), |it| LONGEST_BACK_OFF.min(it.back_off * 2));
            self.refused = Some(Refused { refusal, back_off, until: Instant::now() + back_off, learners });
        }
        // Reconcile again at once, so that the status shows a new error, the end of an error, or the volume.
        (volume != self.volume || before.is_some() || self.refused.is_some()).then_some(Duration::ZERO)
    }

    async fn create_all(
        &mut self,
        applier: &Applier<'_>,
        decision: &Decision,
        visitors: Option<&Visitors>,
    ) -> Result<(), Refusal> {
        if let Some(service) = &decision.service {
            create(applier, "services", service, None).await?;
        }
        if !decision.create.is_empty()
            || decision.storage_pod.is_some()
            || (decision.poll.is_some() && self.secret.is_none())
        {
            self.ensure_secret(applier, !decision.status.learners.starts.is_empty()).await?;
        }
        if let Some((source, copy)) = decision.config_maps.as_ref().filter(|_| !decision.create.is_empty()) {
            copy_files(applier, source, copy).await?;
        }
        if let Some(visitors) = visitors.filter(|_| decision.create.iter().any(|pod| pod.id.role == Role::Learner)) {
            create(applier, "networkpolicies", &render::policy(applier.job, visitors), None).await?;
        }
        if let Some((name, pods)) = &decision.claim {
            self.volume = Some(claim::check(applier, name, *pods).await?);
        }
        if let Some(claim) = &decision.own_claim {
            self.volume = Some(claim::provide(applier, claim).await?);
        }
        if let Some(pod) = &decision.storage_pod {
            create(applier, "pods", pod, Some(Role::Learner)).await?;
        }
        if let Some(group) = &decision.pod_group {
            create(applier, "podgroups", group, None).await?;
        }
        // Batches start small, so that a quota or a bad template costs few requests.
        let (mut rest, mut size) = (decision.create.as_slice(), 1);
        while !rest.is_empty() {
            let batch;
            (batch, rest) = rest.split_at(size.min(rest.len()));
            let requests = batch.iter().map(|pod| create(applier, "pods", &pod.manifest, Some(pod.id.role)));
            join_all(requests).await.into_iter().collect::<Result<(), _>>()?;
            size = CONCURRENCY.min(size * 2);
        }
        Ok(())
    }

    /// Reads or creates the job's Secret. Secrets are fetched by name, so the operator needs no permission to list or
    /// watch them.
    async fn ensure_secret(&mut self, applier: &Applier<'_>, in_use: bool) -> Result<(), Refusal> {
        let (job, name) = (applier.job, names::secret(&applier.job.name));
        let secrets = Api::<Secret>::namespaced(applier.client.clone(), &job.namespace);
        let Some(secret) = secrets.get_opt(&name).await.map_err(|error| refused(&error, None))? else {
            let token = match &self.secret {
                Some(token) => token.clone(),
                None if in_use => return Err(token_lost(&name)),
                None => Token::generate().map_err(|error| passing("FailedCreate", format!("no token: {error}")))?,
            };
            applier.create("secrets", &render::secret(job, &token)).await.map_err(|error| refused(&error, None))?;
            self.secret = Some(token);
            return Ok(());
        };
        check_owner(applier, "secrets", &secret)?;
        let token = secret.data.and_then(|mut data| String::from_utf8(data.remove(TOKEN_KEY)?.0).ok());
        self.secret = Some(token.filter(|token| Token::new(token).is_ok()).ok_or_else(|| token_lost(&name))?);
        Ok(())
    }
}

/// Creates an object. An existing object that this job owns counts as success, since the cache may not have shown it
/// yet.
pub(super) async fn create(
    applier: &Applier<'_>,
    plural: &str,
    manifest: &Value,
    role: Option<Role>,
) -> Result<(), Refusal> {
    match applier.create(plural, manifest).await {
        Err(kube::Error::Api(status)) if status.is_already_exists() => {
            let name = manifest["metadata"]["name"].as_str().unwrap_or_default();
            let existing = async {
                let request = applier.collection(plural, manifest).get(name, &GetParams::default());
                applier.client.request::<DynamicObject>(request.map_err(kube::Error::BuildRequest)?).await
            };
            check_owner(applier, plural, &existing.await.map_err(|error| refused(&error, None))?)
        }
        Err(kube::Error::Api(status)) if status.code == 404 && plural == "podgroups" => {
            let version = manifest["apiVersion"].as_str().unwrap_or_default();
            let message = format!(
                "spec.scheduling: this cluster has no PodGroup CRD of {version}; install that scheduler, or create \
                 the job again without spec.scheduling"
            );
            Err(passing("PodGroupCRDMissing", message))
        }
        result => result.map_err(|error| refused(&error, role)),
    }
}

/// Copies the user's ConfigMap before any pod is created. A pod whose volume is missing would hold its node's GPUs
/// without showing the cause in its status.
async fn copy_files(applier: &Applier<'_>, name: &str, copy: &str) -> Result<(), Refusal> {
    let namespace = &applier.job.namespace;
    let config_maps = Api::<ConfigMap>::namespaced(applier.client.clone(), namespace);
    if config_maps.get_metadata_opt(copy).await.map_err(|error| refused(&error, None))?.is_some() {
        return Ok(());
    }
    if let Some(source) = config_maps.get_opt(name).await.map_err(|error| refused(&error, None))? {
        return create(applier, "configmaps", &render::files(applier.job, copy, &source), None).await;
    }
    let message = format!(
        "spec.files.configMap: there is no ConfigMap {name}; the job's pods start after \
         `kubectl -n {namespace} create configmap {name} --from-file=FOLDER`"
    );
    Err(passing("ConfigMapNotFound", message))
}

fn check_owner(applier: &Applier<'_>, plural: &str, object: &impl ResourceExt) -> Result<(), Refusal> {
    if object.owner_references().iter().any(|owner| owner.uid == applier.job.uid) {
        return Ok(());
    }
    let name = object.name_any();
    Err(passing("NameTaken", format!("{plural}/{name} exists and is not this job's; delete it, or rename the job")))
}

/// Classifies an error of the API server. `role` is the role of the pod that was being created, if the object was a
/// pod.
pub(super) fn refused(error: &kube::Error, role: Option<Role>) -> Refusal {
    // Admission policies and webhooks also use these codes, and may accept a later attempt. The API server's own
    // validation never will.
    let malformed = matches!(error, kube::Error::Api(status) if match status.code {
        400 => status.message.contains("cannot be handled as a Pod"),
        422 => status.message.starts_with("Pod \"") && status.message.contains("\" is invalid"),
        _ => false,
    });
    match role {
        Some(role) if malformed => Refusal { cause: render::invalid_template(role, &explain(error)), permanent: true },
        _ => passing("FailedCreate", explain(error)),
    }
}

fn token_lost(secret: &str) -> Refusal {
    let message = format!(
        "Secret {secret} no longer holds the token of the running learners, so no worker can be added and no \
         progress read; delete the job and create it again"
    );
    passing("TokenLost", message)
}

pub(super) fn passing(reason: &str, message: String) -> Refusal {
    Refusal { cause: Cause::new(reason, message), permanent: false }
}
