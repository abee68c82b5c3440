//! Builds a worker's pod. A running job's new pods must work with its old pods, so an incompatible change needs a new
//! version of the pinned settings.

use std::collections::BTreeMap;

use rljob_config::{
    Plan, Settings,
    folder::Owner,
    plan::Launch,
    settings::Tracking,
    worker::{
        ADDRESS_VAR, Addresses, CONFIG_VAR, CPUS_VAR, FILES_VAR, LOG_FORMAT_VAR, Limits, Listen, METRICS_PORT_VAR,
        OUTCOME_VAR, TOKEN_VAR, Transport,
    },
};
use rljob_crds::{
    RLJobSpec,
    pods::{self, push, template},
    spec::PodTemplate,
    status::Images,
};
use rljob_membership::View;
use serde_json::{Value, json};

use super::{gang, gpus, metadata::metadata, network, own_trainer};
use crate::{
    cause::Cause,
    job::Job,
    names::{
        self, ATTEMPT_LABEL, CONTAINER, INDEX_LABEL, LEARNER_PORT, METRICS_PORT, MOUNTS_CLAIM_LABEL, ROLE_LABEL, Role,
        SERVING_LABEL, STORAGE_PORT, TOKEN_KEY, WorkerId,
    },
};

pub const INVALID_TEMPLATE: &str = "InvalidTemplate";
const OUTCOME_FILE: &str = "/dev/termination-log";
const FILES_FOLDER: &str = "/etc/rljob/files";
const CPU_REQUEST: &str = "100m";
/// An actor's and a learner's requests for memory, apart from replay, GPUs and PyTorch.
const ACTOR_BYTES: u64 = 256 << 20;
const LEARNER_BYTES: u64 = 512 << 20;
/// An estimate of the host's memory that CUDA's libraries and NCCL take for each GPU.
const GPU_BYTES: u64 = 1536 << 20;
/// The memory of a process that has imported PyTorch, for an agent in Python.
const PYTORCH_BYTES: u64 = 512 << 20;
/// The termination grace period, in which a learner finishes an update and writes a checkpoint.
pub(super) const GRACE_SECONDS: u32 = 60;
/// How long a pod stays on a node that Kubernetes has found to be lost, instead of the usual five minutes.
pub(super) const LOST_NODE_SECONDS: u32 = 5;
/// The same for a learner, which may alone have the job's state. The operator removes it sooner if another has that too.
const LOST_LEARNER_SECONDS: u32 = 300;

/// Builds a job's pods from its spec, pinned settings and images.
pub struct PodBuilder<'a> {
    pub(super) job: &'a Job,
    pub spec: &'a RLJobSpec,
    pub(super) images: Images,
    plan: Plan,
    view: Option<View>,
    /// Whether learners reach the job's volume through a storage pod.
    pub has_storage_pod: bool,
    /// The least memory that the pods of a role request.
    pub min_memory_mib: BTreeMap<Role, u32>,
}

impl<'a> PodBuilder<'a> {
    pub fn new(job: &'a Job, spec: &'a RLJobSpec, settings: &Settings, images: Images) -> Self {
        let mut settings = settings.clone();
        settings.learners.replicas = spec.learners.size().replicas;
        Self {
            job,
            spec,
            images,
            plan: Plan::new(&settings),
            view: None,
            has_storage_pod: job.status.storage.is_some(),
            min_memory_mib: BTreeMap::new(),
        }
    }

    /// Returns whether the job runs this release's trainer, which has views and can use a storage pod.
    pub fn is_elastic(&self) -> bool {
        !self.job.is_first_version() && !self.spec.has_own_trainer()
    }

    /// Sets the number of learner pods, which may exceed `learners.replicas` for a while, and the view that they start with.
    pub fn prepare_learners(&mut self, count: u32, view: View) {
        if count != self.learners() {
            self.plan.settings.learners.replicas = count;
            self.plan = Plan::new(&self.plan.settings);
        }
        self.view = Some(view);
    }

    pub fn learners(&self) -> u32 {
        self.plan.settings.learners.replicas
    }

    pub fn settings(&self) -> &Settings {
        &self.plan.settings
    }

    /// Returns whether the job can have actors. A user-supplied trainer has actors only if it has an actor template.
    pub fn has_actors(&self) -> bool {
        !self.spec.has_own_trainer() || self.spec.actors.template.is_some()
    }

    /// Returns the names of `files.configMap` and of the ConfigMap that pods mount. Pods mount a copy, so that all of a
    /// job's pods run the same code.
    pub fn config_maps(&self) -> Option<(String, String)> {
        let source = self.plan.settings.files.as_ref()?.config_map.clone();
        let mounted =
            if self.job.is_first_version() { source.clone() } else { pods::files_copy(&self.job.name, &self.job.uid) };
        Some((source, mounted))
    }

    /// Returns the claim that every learner mounts.
    pub fn claim(&self) -> Option<&str> {
        self.plan.settings.storage.claim_name.as_deref().filter(|_| !self.has_storage_pod)
    }

    pub fn has_storage(&self) -> bool {
        self.plan.settings.storage.folder(&self.job.name, None).is_some()
    }

    pub fn limits(&self) -> Limits {
        self.spec.limits(self.job.generation.unsigned_abs())
    }

    pub fn pod(&self, id: WorkerId) -> Result<Value, Cause> {
        let template = match id.role {
            Role::Learner => &self.spec.learners.template,
            Role::Actor => &self.spec.actors.template,
        };
        let empty = PodTemplate::new();
        let template = template.as_ref().unwrap_or(&empty);
        let gpu_tolerations = gpus::tolerations(self.settings(), id.role, &template::trainer(template)["resources"]);
        let has_state = id.role == Role::Learner && (self.is_elastic() || self.learners() == 1);
        let lost_node_seconds = if has_state { LOST_LEARNER_SECONDS } else { LOST_NODE_SECONDS };
        self.generate(id, template)
            .and_then(|generated| template::merge(&generated, template))
            .map(|pod| add_tolerations(pod, Some(lost_node_seconds), gpu_tolerations))
            .map_err(|problem| invalid_template(id.role, &problem))
    }

    /// Returns the pod before the template is merged. The template is read only to leave out what would conflict with
    /// it.
    fn generate(&self, id: WorkerId, template: &PodTemplate) -> Result<Value, String> {
        let job = self.job;
        let user_resources = &template::trainer(template)["resources"];
        let mut metadata = metadata(job, &id.pod_name(&job.name));
        metadata["labels"][ROLE_LABEL] = json!(id.role.to_string());
        metadata["labels"][INDEX_LABEL] = json!(id.index.to_string());
        metadata["labels"][ATTEMPT_LABEL] = json!(id.attempt.to_string());
        if id.role == Role::Learner {
            metadata["labels"][SERVING_LABEL] = json!("true");
        }
        metadata["annotations"] = json!({"kubectl.kubernetes.io/default-container": CONTAINER});
        if id.role == Role::Learner {
            metadata["annotations"]["karpenter.sh/do-not-disrupt"] = json!("true");
            if self.claim().is_some() && self.is_elastic() {
                metadata["labels"][MOUNTS_CLAIM_LABEL] = json!("true");
            }
        }

        let mut env = match self.spec.has_own_trainer() {
            true => own_trainer::variables(job, self.settings(), id, gpus::requested(user_resources)),
            false => self.variables(id),
        };
        env.extend(identity_variables(job));
        // Python packages keep caches in the home folder, and /tmp is writable for any user.
        env.push(json!({"name": "HOME", "value": "/tmp"}));
        if id.role == Role::Actor {
            env.push(cpus_variable(user_resources));
        }
        // The runtime's own /dev/shm has 64 MB, which is too little for NCCL and for a learner's ranks.
        let mut volumes =
            vec![json!({"name": "shm", "emptyDir": {"medium": "Memory"}}), json!({"name": "tmp", "emptyDir": {}})];
        let mut mounts =
            vec![json!({"name": "shm", "mountPath": "/dev/shm"}), json!({"name": "tmp", "mountPath": "/tmp"})];
        if let Some((_, name)) = self.config_maps() {
            volumes.push(json!({"name": "files", "configMap": {"name": name}}));
            mounts.push(json!({"name": "files", "mountPath": FILES_FOLDER, "readOnly": true}));
            env.push(json!({"name": FILES_VAR, "value": FILES_FOLDER}));
        }
        let mut pod = json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": metadata,
            "spec": {
                "hostname": names::hostname(&job.name, id.role, id.index),
                "restartPolicy": "Never",
                "automountServiceAccountToken": false,
                "enableServiceLinks": false,
                "securityContext": pods::restricted_pod(),
                "containers": [{
                    "name": CONTAINER,
                    "imagePullPolicy": self.images.pull_policy,
                    "command": ["rljob-trainer", id.role.to_string()],
                    "env": env,
                    "resources": resources(user_resources, self.memory_request_mib(id)),
                    "terminationMessagePath": OUTCOME_FILE,
                    "terminationMessagePolicy": "FallbackToLogsOnError",
                    "volumeMounts": mounts,
                }],
                "volumes": volumes,
            },
        });
        let (spec, settings) = (&mut pod["spec"], &self.plan.settings);
        if id.role == Role::Learner {
            self.configure_learner(spec);
            pods::attach_storage(spec, &settings.storage, self.claim(), &self.images);
        }
        if let Some(secret) = self.tracking_of(id).and_then(|tracking| tracking.secret_name.as_ref()) {
            push(&mut spec["containers"][0]["envFrom"], json!({"secretRef": {"name": secret}}));
        }
        let template_has_host_network = template.get("spec").is_some_and(|spec| spec["hostNetwork"] == true);
        if template_has_host_network || (id.role == Role::Learner && settings.learners.host_network) {
            spec["hostNetwork"] = json!(true);
            // Otherwise the pod would use its host's resolver, which does not know the learners' names.
            spec["dnsPolicy"] = json!("ClusterFirstWithHostNet");
        }
        let has_gpus = gpus::configure(spec, settings, id.role, user_resources)?;
        spec["containers"][0]["image"] = json!(if has_gpus { &self.images.cuda } else { &self.images.cpu });
        if !self.images.pull_secrets.is_empty() {
            spec["imagePullSecrets"] = self.images.pull_secrets.iter().map(|name| json!({"name": name})).collect();
        }
        if self.spec.has_own_trainer() {
            own_trainer::configure(&mut pod, template, &self.images)?;
        } else if id.role == Role::Learner || !template_has_host_network {
            // Actors on the host's network serve no metrics, since the port would allow only one actor on each host.
            serve_metrics(&mut spec["containers"][0]);
        }
        if let Some(scheduling) = &self.spec.scheduling {
            gang::add_to_gang(&mut pod, job, scheduling, id.role);
        }
        Ok(pod)
    }

    /// Returns the job's tracking if this worker may do it, as any learner does while it leads.
    fn tracking_of(&self, id: WorkerId) -> Option<&Tracking> {
        self.settings().tracking.as_ref().filter(|_| id.role == Role::Learner)
    }

    fn memory_request_mib(&self, id: WorkerId) -> u64 {
        let settings = self.settings();
        let (base, replay, processes_with_agent) = match id.role {
            Role::Learner => {
                let gpus = settings.learners.gpus.as_ref().map_or(0, |gpus| u64::from(gpus.count));
                let ranks = settings.learners.ranks_per_learner().into();
                (LEARNER_BYTES + gpus * GPU_BYTES, settings.planned_replay_memory(), ranks)
            }
            Role::Actor => (ACTOR_BYTES, None, u64::from(settings.actor_has_policy(id.index))),
        };
        let pytorch = settings.python_agent().map_or(0, |_| processes_with_agent * PYTORCH_BYTES);
        // The final policy is exported for the tracker with PyTorch.
        let tracker = self.tracking_of(id).map_or(0, |_| PYTORCH_BYTES);
        let bytes = replay.map_or(0, |memory| memory.bytes_per_learner).saturating_add(base + pytorch + tracker);
        bytes.div_ceil(1 << 20).max(self.min_memory_mib.get(&id.role).map_or(0, |&mebibytes| mebibytes.into()))
    }

    /// Adds what only a learner has: a DNS name, a port, a readiness probe and anti-affinity to other learners.
    fn configure_learner(&self, spec: &mut Value) {
        spec["subdomain"] = json!(self.job.name);
        spec["terminationGracePeriodSeconds"] = json!(GRACE_SECONDS);
        let trainer = &mut spec["containers"][0];
        trainer["ports"] = json!([{"name": "grpc", "containerPort": LEARNER_PORT}]);
        trainer["readinessProbe"] = json!({"tcpSocket": {"port": LEARNER_PORT}, "periodSeconds": 2});
        spec["affinity"] = json!({"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{
            "weight": 100,
            "podAffinityTerm": {
                "topologyKey": "kubernetes.io/hostname",
                "labelSelector": {"matchLabels": network::learners(self.job)},
            },
        }]}});
    }

    fn variables(&self, WorkerId { role, index, attempt }: WorkerId) -> Vec<Value> {
        let Job { name: job, uid, namespace, .. } = self.job;
        let host = names::learner_host(namespace, job, "{}");
        let learners = Addresses::Numbered { count: self.learners(), host, port: LEARNER_PORT, port_step: 0 };
        let owner = Owner::job(namespace, job);
        let server = format!("{}.{job}.{namespace}.svc:{STORAGE_PORT}", names::storage(job));
        let launch = Launch {
            job,
            uid,
            output: None,
            learners: if self.job.is_first_version() { Addresses::Listed(learners.list()) } else { learners },
            transport: Transport::MutualTls,
            index,
            attempt,
            owner: Some(&owner),
            storage_server: self.has_storage_pod.then_some(&server),
            view: self.view.as_ref(),
        };
        let mut config = match role {
            Role::Learner => self.plan.learner(launch, Listen::Port(LEARNER_PORT), self.limits()),
            Role::Actor => self.plan.actor(launch),
        };
        if self.job.is_first_version() {
            (config.version, config.transport) = (1, Transport::Plaintext);
        }
        // Kubernetes expands `$(NAME)` and `$$` in a value. The JSON escape hides dollar signs from that expansion.
        let config = json!(config).to_string().replace('$', "\\u0024");
        let mut variables =
            vec![json!({"name": CONFIG_VAR, "value": config}), json!({"name": OUTCOME_VAR, "value": OUTCOME_FILE})];
        variables.extend(self.images.log_format.iter().map(|format| json!({"name": LOG_FORMAT_VAR, "value": format})));
        variables
    }
}

pub fn invalid_template(role: Role, problem: &str) -> Cause {
    let field = role.template_field();
    Cause::new(INVALID_TEMPLATE, format!("{field}: {problem}"))
}

/// Returns the variables that hold the job's token and the pod's address.
pub(super) fn identity_variables(job: &Job) -> [Value; 2] {
    [
        json!({"name": TOKEN_VAR, "valueFrom": {"secretKeyRef": {"name": names::secret(job), "key": TOKEN_KEY}}}),
        json!({"name": ADDRESS_VAR, "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}),
    ]
}

fn serve_metrics(trainer: &mut Value) {
    push(&mut trainer["ports"], json!({"name": "metrics", "containerPort": METRICS_PORT}));
    push(&mut trainer["env"], json!({"name": METRICS_PORT_VAR, "value": METRICS_PORT.to_string()}));
}

/// Adds tolerations for lost nodes and for GPU nodes, except for taints that the template already tolerates.
pub(super) fn add_tolerations(mut pod: Value, lost_node_seconds: Option<u32>, gpu_tolerations: Vec<Value>) -> Value {
    let lost_node_tolerations = ["node.kubernetes.io/unreachable", "node.kubernetes.io/not-ready"].map(
        |key| json!({"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": lost_node_seconds}),
    );
    let tolerations = &mut pod["spec"]["tolerations"];
    if tolerations.is_null() {
        *tolerations = json!([]);
    }
    for wanted in lost_node_tolerations.into_iter().chain(gpu_tolerations) {
        if let Some(list) =
            tolerations.as_array_mut().filter(|list| list.iter().all(|toleration| toleration["key"] != wanted["key"]))
        {
            list.push(wanted);
        }
    }
    pod
}

/// Returns the variable that holds an actor's cores, which Kubernetes rounds up to a whole number. Without a CPU limit
/// it refers to the request, since an absent limit reads as all of the node's cores.
fn cpus_variable(user_resources: &Value) -> Value {
    let resource = if user_resources["limits"]["cpu"].is_null() { "requests.cpu" } else { "limits.cpu" };
    json!({"name": CPUS_VAR, "valueFrom": {"resourceFieldRef": {"resource": resource, "divisor": "1"}}})
}

fn resources(user_resources: &Value, memory_mib: u64) -> Value {
    let memory = format!("{memory_mib}Mi");
    let requests = [("cpu", CPU_REQUEST), ("memory", &memory)];
    let mut resources = json!({"requests": {}});
    // Kubernetes takes a lone limit as the request too, and refuses a request above the limit.
    for (name, amount) in requests.into_iter().filter(|(name, _)| user_resources["limits"][name].is_null()) {
        resources["requests"][name] = json!(amount);
    }
    resources
}

#[cfg(test)]
mod tests;
