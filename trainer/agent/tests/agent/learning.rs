//! Each algorithm, space and encoder learns a small task with a planted answer.

use std::collections::VecDeque;

use rljob_config::settings::{Algorithm, Encoder, Memory, Settings};
use rljob_core::{
    actions::ActionLayout,
    env::Ending,
    seed::Rng,
    space::{ACTION_MASK, Dtype, Space, Spaces},
};
use rljob_torch::SingleRank;

use crate::{
    collector::{Collector, EnvState, Task, pack},
    jobs::*,
    replay::Replay,
};

/// Guessing earns at most 0.5 on every task here, and the right answer 1.
const SOLVED: f64 = 0.9;

pub fn quick(algorithm: Algorithm) -> Settings {
    let mut settings = settings(algorithm);
    settings.training.batch_size = 64;
    settings.training.learning_rate = crate::jobs::constant(3e-3);
    if let Algorithm::R2d2(r2d2) = &mut settings.algorithm {
        // Random actions count towards the returns, and R2D2 never stops taking them.
        r2d2.epsilon = 0.2;
    }
    settings
}

/// Trains until the episodes of five batches in a row average [`SOLVED`], and returns their last average.
fn train(task: Task, settings: &Settings, updates: usize) -> f64 {
    let mut agent = agent(settings, &task.spaces);
    let mut worker = gradient_worker(settings, &task.spaces, tch::Device::Cpu).ok();
    let mut replay = settings.replay.map(|_| Replay::new(settings, &task.spaces, &agent));
    let mut collector = Collector::new(task, settings);
    let (mut queue, mut returns, mut mean) = (VecDeque::new(), Vec::new(), 0.);
    for update in 0..updates {
        while queue.len() <= settings.training.max_policy_lag as usize {
            queue.push_back((collector.collect(&agent), agent.weights().unwrap()));
        }
        let ((batch, weights), counters) = (queue.pop_front().unwrap(), counters(settings, update));
        let outcome = match (&mut worker, &mut replay) {
            (Some(worker), _) => {
                worker.load(&weights).unwrap();
                agent.apply(&worker.gradient(&batch, counters).unwrap(), counters)
            }
            (_, Some(replay)) => {
                agent.observe(&batch, &mut SingleRank).unwrap();
                replay.insert(&batch);
                agent.update(&replay.draw(), 0, counters, &mut SingleRank)
            }
            _ => agent.update(&batch, 0, counters, &mut SingleRank),
        };
        assert_eq!(outcome.unwrap().skipped, None);
        returns.push(batch.episodes.iter().map(|episode| episode.total).collect::<Vec<_>>());
        let recent = returns[returns.len().saturating_sub(5)..].concat();
        mean = recent.iter().sum::<f64>() / recent.len() as f64;
        if mean >= SOLVED && returns.len() >= 5 {
            break;
        }
    }
    mean
}

#[track_caller]
pub fn solves(task: Task, settings: &Settings, updates: usize) {
    let spaces = task.spaces.clone();
    let mean = train(task, settings, updates);
    assert!(mean >= SOLVED, "{:?} with {:?} reached {mean} on {spaces}", settings.algorithm, settings.model);
}

/// Episodes of one step, in which the answer is the cue that `observe` shows.
pub fn guess(space: Space, observe: impl Fn(f64, &mut Rng) -> Vec<u8> + 'static) -> Task {
    Task {
        spaces: choice(space),
        observe: Box::new(move |env, rng| observe(env.cue.into(), rng)),
        respond: Box::new(|env, action, _| (f32::from(action[0] == f32::from(env.cue)), Ending::Terminated)),
    }
}

/// The cue in plain sight, and a reward for an action that `fits` it.
fn answer(action: Space, fits: fn(f32, &[f32]) -> bool) -> Task {
    Task {
        spaces: Spaces::new(Space::Discrete(2), action),
        observe: Box::new(|env, _| pack(Dtype::I64, [env.cue.into()])),
        respond: Box::new(move |env, action, _| (f32::from(fits(env.cue.into(), action)), Ending::Terminated)),
    }
}

#[test]
fn every_algorithm_gives_up_a_reward_now_for_a_larger_one_later() {
    // Action 0 ends the episode with 0.3. Three of action 1 in a row earn 1.
    let respond = |env: EnvState, action: &[f32], _: &mut Rng| match (action[0], env.time) {
        (0., _) => (0.3, Ending::Terminated),
        (_, 2) => (1., Ending::Terminated),
        _ => (0., Ending::Continues),
    };
    for (algorithm, lag) in [(IMPALA, 0), (IMPALA, 4), (PPO, 0), (PPO, 4), (A2C, 0), (A3C, 2), (DQN, 2), (R2D2, 2)] {
        let observe = Box::new(|env: EnvState, _: &mut Rng| pack(Dtype::I64, [env.time as f64]));
        let mut settings = quick(algorithm);
        settings.training.max_policy_lag = lag;
        solves(Task { spaces: choice(Space::Discrete(3)), observe, respond: Box::new(respond) }, &settings, 200);
    }
}

#[test]
fn a_time_limit_is_not_taken_for_the_end() {
    // Action 0 ends it all with 1. Action 1 earns only 0.5 before the time limit, but could have gone on for 5.
    let respond = |_, action: &[f32], _: &mut Rng| match action[0] {
        0. => (1., Ending::Terminated),
        _ => (0.5, Ending::Truncated),
    };
    let observe = Box::new(|_, _: &mut Rng| pack(Dtype::I64, [0.]));
    let task = Task { spaces: choice(Space::Discrete(1)), observe, respond: Box::new(respond) };
    let settings = quick(A2C);
    let mut agent = agent(&settings, &task.spaces);
    let mut collector = Collector::new(task, &settings);
    for update in 0..150 {
        agent.update(&collector.collect(&agent), 0, counters(&settings, update), &mut SingleRank).unwrap();
    }
    let actions = collector.collect(&agent).actions;
    assert!(f64::from(actions.iter().sum::<f32>()) >= SOLVED * actions.len() as f64, "{actions:?}");
}

#[test]
fn boxes_of_every_type_are_read() {
    use Dtype::*;
    for dtype in [Bool, U8, I8, U16, I16, U32, I32, U64, I64, F16, F32, F64] {
        // The byte in front puts the box off its alignment.
        let space = Space::Tuple(vec![Space::MultiBinary(1), array(dtype, &[2])]);
        let high = if dtype == U8 { 255. } else { 1. };
        solves(guess(space, move |cue, _| [vec![1], pack(dtype, [0., cue * high])].concat()), &quick(A2C), 200);
    }
}

#[test]
fn discrete_and_nested_observations_are_read() {
    let coin = |rng: &mut Rng| f64::from(rng.uniform() < 0.5);
    let nested = dict([("a", Space::Discrete(2)), ("b", Space::Tuple(vec![dict([("c", Space::Discrete(5))])]))]);
    let tasks = [
        guess(Space::MultiDiscrete(vec![2, 4]), move |cue, rng| pack(Dtype::I64, [coin(rng), 2. + cue])),
        guess(Space::MultiBinary(3), move |cue, rng| pack(Dtype::I8, [coin(rng), cue, coin(rng)])),
        guess(nested, move |cue, rng| pack(Dtype::I64, [coin(rng), 4. * cue])),
    ];
    tasks.into_iter().for_each(|task| solves(task, &quick(A2C), 200));
}

#[test]
fn every_kind_of_action_is_learned() {
    let continuous = || Space::symmetric(&[2.]);
    let both = dict([("a", Space::Tuple(vec![continuous(), Space::Discrete(2)])), ("b", continuous())]);
    let tasks = [
        answer(Space::Discrete(5), |cue, action| action[0] == 3. + cue),
        answer(Space::MultiDiscrete(vec![3, 2]), |cue, action| action == [2. * cue, 1. - cue]),
        answer(Space::MultiBinary(3), |cue, action| action == [cue, 1. - cue, 1.]),
        // The target is narrow enough that the standard deviation must shrink.
        answer(continuous(), |cue, action| (action[0] - (2. * cue - 1.)).abs() < 0.6),
        answer(both, |cue, action| (action[0] > 0.) == (cue == 1.) && action[1] == cue && action[2] < 0.),
    ];
    tasks.into_iter().for_each(|task| solves(task, &quick(PPO), 300));
}

#[test]
fn a_masked_action_is_never_taken_and_the_best_of_the_rest_is_learned() {
    for (algorithm, memory) in [(IMPALA, Memory::None), (IMPALA, Memory::Gru), (DQN, Memory::None), (R2D2, Memory::Gru)]
    {
        let observation = dict([(ACTION_MASK, array(Dtype::F32, &[4])), ("seen", Space::Discrete(1))]);
        let observe = |env: EnvState, _: &mut Rng| {
            let cue = f64::from(env.cue);
            [pack(Dtype::F32, [1., 1. - cue, cue, 1.]), pack(Dtype::I64, [0.])].concat()
        };
        let respond = |env: EnvState, action: &[f32], _: &mut Rng| {
            let cue = f32::from(env.cue);
            assert_ne!(action[0], 2. - cue, "a forbidden action");
            (f32::from(action[0] == 1. + cue), Ending::Terminated)
        };
        let spaces = Spaces::new(observation, Space::Discrete(4));
        let mut settings = quick(algorithm);
        settings.model.memory = memory;
        solves(Task { spaces, observe: Box::new(observe), respond: Box::new(respond) }, &settings, 300);
    }
}

#[test]
fn image_encoders_see_which_half_is_brighter() {
    let cases = [
        (Encoder::Auto, Dtype::U8, vec![2, 36, 36], 36),
        (Encoder::NatureCnn, Dtype::F32, vec![36, 36, 2], 72),
        (Encoder::ImpalaResnet, Dtype::U8, vec![8, 8, 3], 24),
    ];
    for (encoder, dtype, shape, row) in cases {
        let (size, high) = (shape.iter().product::<usize>(), if dtype == Dtype::U8 { 127. } else { 0.5 });
        let observe = move |cue: f64, rng: &mut Rng| {
            let lit = |at: usize| f64::from((at % row < row / 2) == (cue == 1.));
            pack(dtype, (0..size).map(|at| high * (lit(at) + rng.uniform())))
        };
        let mut settings = quick(A2C);
        (settings.model.encoder, settings.training.batch_size) = (encoder, 32);
        settings.training.learning_rate = crate::jobs::constant(1e-3);
        solves(guess(array(dtype, &shape), observe), &settings, 150);
    }
}

#[test]
fn sac_learns_actions_within_asymmetric_bounds_from_an_image() {
    let observe = |env: EnvState, rng: &mut Rng| {
        let lit = |at: usize| f64::from((at % 36 < 18) == env.cue);
        pack(Dtype::U8, (0..36 * 36).map(|at| 127. * (lit(at) + rng.uniform())))
    };
    let spaces = Spaces::new(array(Dtype::U8, &[36, 36]), bounded(&[2.], &[6.]));
    let layout = ActionLayout::new(&spaces.action);
    let respond = move |env: EnvState, action: &[f32], _: &mut Rng| {
        let mut action = action.to_vec();
        layout.scale_to_bounds(&mut action);
        (f32::from((action[0] - if env.cue { 5. } else { 3. }).abs() < 1.), Ending::Terminated)
    };
    let mut settings = quick(SAC);
    settings.training.unroll_length = 1;
    (settings.training.learning_rate, settings.training.reward_scale) = (constant(5e-4), 5.);
    // With narrow layers, the action is lost among the image's 512 features.
    (settings.model.hidden, settings.training.max_grad_norm) = (None, 0.);
    solves(Task { spaces, observe: Box::new(observe), respond: Box::new(respond) }, &settings, 300);
}

#[test]
fn the_causal_encoder_finds_a_cue_at_either_end_of_its_window() {
    for (steps, cued) in [(4096, 0..512), (100, 99..100)] {
        let observe = move |cue: f64, rng: &mut Rng| {
            let level = |step| if cued.contains(&step) { 2. * cue - 1. } else { 0. };
            pack(Dtype::F32, (0..steps).map(|step| level(step) + rng.within(0.3)))
        };
        let mut settings = quick(A2C);
        settings.training.batch_size = 32;
        solves(guess(array(Dtype::F32, &[steps, 1]), observe), &settings, 150);
    }
}

#[test]
fn only_memory_recalls_a_cue_from_an_earlier_step() {
    let recall = || Task {
        spaces: choice(Space::Discrete(3)),
        observe: Box::new(|env, _| pack(Dtype::I64, [if env.time == 0 { env.cue.into() } else { 2. }])),
        respond: Box::new(|env, action, _| match env.time {
            2 => (f32::from(action[0] == f32::from(env.cue)), Ending::Terminated),
            _ => (0., Ending::Continues),
        }),
    };
    for (algorithm, memory) in [(PPO, Memory::Lstm), (IMPALA, Memory::Gru)] {
        let mut settings = quick(algorithm);
        assert!(train(recall(), &settings, 300) < 0.7);
        settings.model.memory = memory;
        solves(recall(), &settings, 300);
    }
    solves(recall(), &quick(R2D2), 300);
}

#[test]
fn normalizers_rescue_observations_and_rewards_of_awkward_sizes() {
    let task = || guess(array(Dtype::F32, &[1]), |cue, _| pack(Dtype::F32, [5000. + cue]));
    let mut settings = quick(A2C);
    assert!(train(task(), &settings, 200) < 0.7);
    settings.training.reward_scale = 1e4;
    (settings.training.normalize_observations, settings.training.normalize_returns) = (Some(true), true);
    solves(task(), &settings, 200);
}
