//! Settings and spaces for tests. They are spelt out, so that tuning a default changes no test here.

use rljob_agent::{Agent, AgentError, Backend, Job, Update};
use rljob_config::settings::*;
use rljob_core::{
    counters::Counters,
    policy::{GradientWorker, PolicyOutput},
    space::{ACTION_MASK, Dtype, Space, Spaces},
};
use serde_json::json;
use tch::Device;

pub const IMPALA: Algorithm = Algorithm::Impala(Impala { lambda: 0.9, rho_clip: 1., c_clip: 1. });
pub const PPO: Algorithm = Algorithm::Ppo(Ppo {
    lambda: 0.9,
    clip: 0.2,
    epochs: 2,
    epochs_follow_task: false,
    minibatches: 3,
    normalize_advantages: true,
    kl_penalty: Some(KlPenalty { target: 0.01, initial_cost: 0.2 }),
});
pub const A2C: Algorithm = Algorithm::A2c(ActorCritic { lambda: 0.9 });
pub const A3C: Algorithm = Algorithm::A3c(ActorCritic { lambda: 0.9 });

/// Returns settings for batches of 7 unrolls of 4 steps.
pub fn settings(algorithm: Algorithm) -> Settings {
    let settings = json!({
        "environment": {"id": "Test-v0"},
        "algorithm": algorithm,
        "loss": {"discount": 0.9, "valueCost": 0.5, "entropyCost": constant(0.01)},
        "model": {"encoder": "auto", "memory": "none", "memorySize": 8, "separateValue": false},
        "training": {
            "unrollLength": 4,
            "batchSize": 28,
            "maxPolicyLag": 0,
            "learningRate": constant(1e-3),
            "optimizer": {"adam": {"beta1": 0.9, "beta2": 0.999, "epsilon": 1e-5}},
            "maxGradNorm": 0.5,
            "rewardScale": 1,
            "normalizeObservations": false,
            "normalizeReturns": false,
            "seed": 1,
            "precision": "f32",
        },
        "learners": {"replicas": 1, "cpuRanks": 1, "hostNetwork": false},
        "inference": {"location": "learner", "gpus": []},
        "actors": {"envsPerActor": 1, "groups": 1},
        "storage": {"checkpointSeconds": 1, "keepLast": 1},
        "defaultsVersion": rljob_config::defaults::VERSION,
    });
    serde_json::from_value(settings).unwrap()
}

/// Returns [`settings`] with both normalizers on.
pub fn normalized(algorithm: Algorithm) -> Settings {
    let mut settings = settings(algorithm);
    (settings.training.normalize_observations, settings.training.normalize_returns) = (Some(true), true);
    settings
}

pub fn agent(settings: &Settings, spaces: &Spaces) -> Agent {
    one_thread();
    Agent::new(settings, spaces, Backend::new(Device::Cpu)).unwrap()
}

pub fn gradient_worker(
    settings: &Settings,
    spaces: &Spaces,
    device: Device,
) -> Result<Box<dyn GradientWorker>, AgentError> {
    rljob_agent::builder(settings).gradient_worker(Job { settings, spaces }, device)
}

/// The column of extras in which the actor-critic policies store log-probabilities.
pub const LOG_PROB: &str = "log_prob";

pub fn log_probs(output: &PolicyOutput) -> Vec<f32> {
    output.extras.get(LOG_PROB).to_vec()
}

/// Uses one thread of libtorch, since tests already run side by side. The setting belongs to the calling thread.
pub fn one_thread() {
    use_threads(1);
}

pub fn use_threads(count: i32) {
    // A thread's first use of libtorch takes the count that any thread has set last, so that must come first.
    tch::get_num_threads();
    tch::set_num_threads(count);
}

pub fn counters(settings: &Settings, updates: usize) -> Counters {
    Counters {
        updates: updates as u64,
        weight_version: updates as u64,
        env_steps: updates as u64 * u64::from(settings.training.batch_size),
        step_limit: None,
    }
}

pub fn metric(update: &Update, name: &str) -> f64 {
    update.metrics.iter().find(|metric| metric.0 == name).unwrap_or_else(|| panic!("no {name} in {update:?}")).1
}

/// Returns every parameter, at the agent's own precision.
pub fn parameters(agent: &Agent) -> Vec<f64> {
    let arrays = agent.named_parameters().unwrap();
    arrays.iter().flat_map(|(_, array)| Vec::<f64>::try_from(array.view([-1])).unwrap()).collect()
}

/// Returns the largest difference, or NaN if any difference is NaN.
pub fn distance(left: &[f64], right: &[f64]) -> f64 {
    assert_eq!(left.len(), right.len());
    left.iter().zip(right).map(|(left, right)| (left - right).abs()).max_by(f64::total_cmp).unwrap()
}

pub fn array(dtype: Dtype, shape: &[usize]) -> Space {
    Space::Box { dtype, shape: shape.to_vec(), low: vec![0.], high: vec![255.] }
}

pub fn dict<const N: usize>(entries: [(&str, Space); N]) -> Space {
    Space::Dict(entries.map(|(key, space)| (key.into(), space)).into())
}

/// Returns spaces with two discrete actions.
pub fn choice(observation: Space) -> Spaces {
    Spaces::new(observation, Space::Discrete(2))
}

/// Returns spaces with every kind of action. The observation has an action mask, a discrete value and `seen`.
pub fn mixed(seen: Space) -> Spaces {
    Spaces::new(
        dict([(ACTION_MASK, Space::MultiBinary(7)), ("mode", Space::Discrete(3)), ("seen", seen)]),
        Space::Tuple(vec![Space::MultiDiscrete(vec![3, 2]), Space::symmetric(&[1., 1.]), Space::MultiBinary(2)]),
    )
}

pub fn constant(value: f64) -> Schedule {
    Schedule { start: value, points: Vec::new(), ends_at_limit: false }
}
