//! Resolves the settings of learners and actors, including which devices infer and which train.

use rljob_config::{
    defaults::{self, Defaults},
    settings::*,
};

use crate::spec::*;

pub fn resolve(spec: &RLJobSpec, defaults: &Defaults, envs_per_actor: u32) -> (Learners, Inference, Actors) {
    let location = spec.inference.location.unwrap_or_else(|| default_location(spec, defaults));
    let choice = spec.inference.device.unwrap_or(DeviceChoice::Auto);
    // With replay, each learner gets groups of its own, so that an environment's unrolls can be joined.
    let learners_to_pin = spec.learners.replicas.filter(|_| defaults.replay.is_some()).unwrap_or(1);
    let actors = actors(&spec.actors, envs_per_actor, defaults::GROUPS.max(learners_to_pin));
    let (inferring, training) = match location {
        Location::Learner => split_gpus(spec, choice),
        Location::Actor => {
            let on_gpu = actors.gpu.is_some() && choice == DeviceChoice::Auto;
            (on_gpu.then_some(0).into_iter().collect(), split_gpus(spec, DeviceChoice::Cpu).1)
        }
    };
    (learners(&spec.learners, training), Inference { location, gpus: inferring }, actors)
}

fn default_location(spec: &RLJobSpec, defaults: &Defaults) -> Location {
    let has_gpus = spec.learners.has_gpus() || spec.actors.gpus.unwrap_or(0.) > 0.;
    // Deterministic mode needs the learner, and a user's encoder file may be only in the learners' pods.
    let needs_learner = spec.training.deterministic == Some(true) || spec.model.encoder_file.is_some();
    if defaults.actors_infer_on_cpus && !has_gpus && !needs_learner {
        Location::Actor
    } else {
        defaults.inference_location
    }
}

/// Returns the default number of environments per actor.
pub fn envs_per_actor(spec: &RLJobSpec, environment: &Environment, training: &Training, defaults: &Defaults) -> u32 {
    // One message to a learner costs as much as hundreds of steps of a classic native task, so such a task needs many
    // environments per message. No one rule suits all environments: a Python environment is slow and takes much
    // memory, and the cost and size of a step of the other two are whatever their arguments say.
    let is_classic_native = environment.python.is_none() && ![SYNTHETIC, PIN_PAD].contains(&environment.id.as_str());
    if !is_classic_native || !defaults.scales_native_envs {
        return defaults.envs_per_actor;
    }
    let batches = defaults::NATIVE_BATCHES.min(training.max_policy_lag / 2);
    let per_actor = (training.unrolls() as u32).saturating_mul(batches) / spec.actors.initial().max(defaults::ACTORS);
    per_actor.clamp(defaults.envs_per_actor, defaults::NATIVE_ENVS_PER_ACTOR)
}

/// Returns a learner's inference GPUs and its training GPUs.
fn split_gpus(spec: &RLJobSpec, choice: DeviceChoice) -> (Vec<u32>, Vec<u32>) {
    let all: Vec<u32> = (0..spec.learners.gpus.unwrap_or(0)).collect();
    let all_except = |taken: &[u32]| {
        Some(all.iter().copied().filter(|gpu| !taken.contains(gpu)).collect::<Vec<_>>()).filter(|rest| !rest.is_empty())
    };
    let first = |gpus: &[u32]| gpus.iter().copied().take(1).collect::<Vec<_>>();
    let named = spec.training.gpu_indices.as_deref();
    let inferring = match (choice, &spec.inference.gpu_indices, named) {
        (_, Some(inferring), _) => inferring.clone(),
        (DeviceChoice::Cpu, ..) => Vec::new(),
        (DeviceChoice::SharedGpu, ..) | (.., None) => first(named.unwrap_or(&all)),
        (.., Some(training)) => match all_except(training) {
            // Deterministic mode infers on one GPU, since different GPUs could round differently.
            Some(rest) if spec.training.deterministic == Some(true) => first(&rest),
            rest => rest.unwrap_or_else(|| first(training)),
        },
    };
    let free = all_except(&inferring).filter(|_| choice != DeviceChoice::SharedGpu);
    (inferring, named.map(Vec::from).or(free).unwrap_or(all))
}

fn learners(spec: &LearnersSpec, training: Vec<u32>) -> Learners {
    Learners {
        replicas: spec.size().replicas,
        gpus: spec.gpus.filter(|&count| count > 0).map(|count| LearnerGpus {
            count,
            training,
            resource: resource(&spec.gpu_resource),
            memory_fraction: spec.gpu_memory_fraction.unwrap_or(defaults::GPU_MEMORY_FRACTION),
            rdma: spec.rdma.clone(),
            nccl: spec.nccl.clone().unwrap_or_default(),
        }),
        cpu_ranks: spec.cpu_ranks.unwrap_or(1),
        host_network: spec.host_network == Some(true),
    }
}

fn actors(spec: &ActorsSpec, default_envs: u32, default_groups: u32) -> Actors {
    let groups = spec.groups.unwrap_or(default_groups);
    let envs_per_actor = spec.envs_per_actor.unwrap_or(default_envs.max(groups));
    let gpu = |share| ActorGpu { share, resource: resource(&spec.gpu_resource), indices: spec.gpu_indices.clone() };
    Actors { envs_per_actor, groups: groups.min(envs_per_actor), gpu: spec.gpus.filter(|&share| share > 0.).map(gpu) }
}

fn resource(named: &Option<String>) -> String {
    named.as_deref().unwrap_or(defaults::GPU_RESOURCE).into()
}
