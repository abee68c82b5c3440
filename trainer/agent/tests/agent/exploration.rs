//! How the agents with replay explore.

use rljob_agent::{Agent, DevicePolicy, greedy_policy, policy};
use rljob_config::settings::Settings;
use rljob_core::{
    context::StepContext,
    counters::Counters,
    policy::PolicyInput,
    seed::Key,
    space::{ACTION_MASK, Dtype, Space, Spaces},
};
use rljob_torch::SingleRank;
use serde_json::json;
use tch::{Device, Tensor};

use crate::{
    collector::{batches, pack},
    jobs::*,
};

const DRAWS: usize = 4000;

/// An agent whose network is only the bias of one output layer, and that no update changes.
struct Fixed {
    settings: Settings,
    spaces: Spaces,
    agent: Agent,
}

impl Fixed {
    fn new(mut settings: Settings, spaces: Spaces, name: &str, bias: &[f64]) -> Self {
        settings.training.learning_rate = constant(0.);
        let agent = agent(&settings, &spaces);
        for (own_name, mut array) in agent.named_parameters().unwrap() {
            array.copy_(&if own_name == name { Tensor::from_slice(bias) } else { array.zeros_like() });
        }
        Self { settings, spaces, agent }
    }

    /// Action 1 is the best, and the mask forbids it. Action 2 is the best of the rest.
    fn q_learning(settings: Settings) -> Self {
        let observation = dict([(ACTION_MASK, Space::MultiBinary(4)), ("seen", Space::MultiBinary(1))]);
        let spaces = Spaces::new(observation, Space::Discrete(4));
        Self::new(settings, spaces, "online.advantages.output.bias", &[1., 9., 3., 2.])
    }

    fn update_at(&mut self, env_steps: u64) -> rljob_agent::Update {
        let batch = &batches(&self.settings, &self.spaces, 1)[0];
        self.agent.update(batch, 0, Counters { env_steps, ..Counters::default() }, &mut SingleRank).unwrap()
    }

    /// Returns [`DRAWS`] actions of one environment, each from another key.
    fn actions(&self, mut policy: Box<dyn DevicePolicy>, env_id: u64) -> Vec<f32> {
        policy.load(&self.agent.weights().unwrap()).unwrap();
        let observations = pack(Dtype::I8, [1., 0., 1., 1., 0.]).repeat(DRAWS);
        let context = StepContext::after_reset([env_id; DRAWS], policy.schema().action_width);
        let keys: Vec<_> = (0..DRAWS as u64).map(Key).collect();
        let mut state = vec![0.; DRAWS * policy.schema().state_size];
        policy
            .act(PolicyInput { observations: &observations, context: &context, keys: &keys }, &mut state)
            .unwrap()
            .actions
    }

    fn sampled(&self, env_id: u64) -> Vec<f32> {
        self.actions(policy(&self.settings, &self.spaces, Device::Cpu).unwrap(), env_id)
    }

    fn greedy(&self) -> Vec<f32> {
        self.actions(greedy_policy(&self.settings, &self.spaces, Device::Cpu).unwrap(), 0)
    }
}

/// Fails unless the share of `values` that `counts` is within four standard errors of `chance`.
#[track_caller]
fn assert_chance(values: &[f32], counts: impl Fn(f32) -> bool, chance: f64) {
    let share = values.iter().filter(|&&value| counts(value)).count() as f64 / values.len() as f64;
    let error = (chance * (1. - chance) / values.len() as f64).sqrt();
    assert!((share - chance).abs() <= 4. * error, "a share of {share} where the chance is {chance}");
}

#[track_caller]
fn assert_epsilon_greedy(actions: &[f32], epsilon: f64) {
    let each = epsilon / 3.;
    for (action, chance) in [(0., each), (1., 0.), (2., 1. - 2. * each), (3., each)] {
        assert_chance(actions, |taken| taken == action, chance);
    }
}

#[test]
fn dqns_epsilon_falls_in_a_line_and_never_picks_a_masked_action() {
    let schedule = [("/algorithm/dqn/epsilon", json!(0.1)), ("/algorithm/dqn/epsilonSteps", json!(1000))];
    let mut dqn = Fixed::q_learning(changed(&settings(DQN), &schedule));
    assert_epsilon_greedy(&dqn.sampled(0), 1.);
    assert_eq!(dqn.greedy(), [2.; DRAWS]);
    for (env_steps, epsilon) in [(0, 1.), (250, 0.775), (500, 0.55), (1000, 0.1), (5000, 0.1)] {
        assert!((metric(&dqn.update_at(env_steps), "charts/epsilon") - epsilon).abs() < 1e-12);
        assert_epsilon_greedy(&dqn.sampled(env_steps), epsilon);
    }
}

#[test]
fn each_of_r2d2s_environments_keeps_its_own_epsilon_and_never_picks_a_masked_action() {
    let range = [("/algorithm/r2d2/epsilon", json!(0.7)), ("/algorithm/r2d2/epsilonExponent", json!(8))];
    let mut r2d2 = Fixed::q_learning(changed(&settings(R2D2), &range));
    assert_epsilon_greedy(&r2d2.sampled(1), 1.);
    assert_eq!(r2d2.greedy(), [2.; DRAWS]);
    assert_eq!(metric(&r2d2.update_at(0), "charts/epsilon"), 0.7);
    // These are the paper's exponents for nine environments, in another order.
    for (env_id, exponent) in (0..).zip([1, 9, 5, 3, 7, 2, 6, 4, 8]) {
        assert_epsilon_greedy(&r2d2.sampled(env_id), 0.7f64.powi(exponent));
    }
}

#[test]
fn sac_acts_uniformly_until_its_first_update_and_then_draws_from_a_squashed_gaussian() {
    let (mean, deviation) = (0.5f32, 0.3f32);
    let spaces = Spaces::new(Space::MultiBinary(5), bounded(&[2.], &[6.]));
    let mut sac = Fixed::new(settings(SAC), spaces, "actor.mlp.output.bias", &widen(&[mean, deviation.ln()]));
    assert!(distance(&widen(&sac.greedy()), &[mean.tanh().into(); DRAWS]) < 1e-6);
    let actions = sac.sampled(0);
    for (bound, chance) in [(-1., 0.), (-0.5, 0.25), (0.8, 0.9), (1., 1.)] {
        assert_chance(&actions, |action| action < bound, chance);
    }
    sac.update_at(0);
    let actions = sac.sampled(0);
    for (deviations, chance) in [(-1., 0.1587), (0., 0.5), (2., 0.9772)] {
        assert_chance(&actions, |action| action < (mean + deviations * deviation).tanh(), chance);
    }
}
