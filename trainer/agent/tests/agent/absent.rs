//! Padding for agents that are not in the episode counts for nothing.

use rljob_agent::{Position, Update, gradient_source, policy};
use rljob_config::settings::{Algorithm, Memory, Settings};
use rljob_core::{
    env::Ending,
    policy::Decisions,
    seed::{Key, Rng},
    space::{Dtype, Spaces},
    unrolls::{Shape, Unrolls},
};
use rljob_torch::SingleRank;
use tch::{Device, Kind};

use crate::{
    jobs::*,
    ranks::{Rank, train},
    world::{Task, World, batches},
};

fn spaces() -> Spaces {
    mixed(array(Dtype::F32, &[4]))
}

/// Unrolls of nothing but padding, whose bytes and numbers would each ruin an update.
pub fn padding(shape: Shape, count: usize) -> Unrolls {
    let mut padding = Unrolls::zeroed(shape, count);
    padding.endings.fill(Ending::Absent);
    padding.observations.fill(0xff);
    for numbers in [&mut padding.actions, &mut padding.log_probs, &mut padding.rewards] {
        numbers.fill(f32::NAN);
    }
    padding
}

/// Ends an episode with each unroll, so that nothing depends on what follows it.
fn close(batch: &mut Unrolls) {
    let lasts = batch.endings.chunks_mut(batch.shape.length).filter_map(|endings| endings.last_mut());
    lasts.filter(|ending| !ending.ends()).for_each(|ending| *ending = Ending::Terminated);
    batch.state.fill(0.);
}

/// Lengthens each unroll by 3 absent steps, split between its two ends, and adds a wholly absent unroll at each end.
fn pad(batch: &Unrolls) -> Unrolls {
    let Shape { length, observation_bytes: bytes, action_width: width, .. } = batch.shape;
    let shape = Shape { length: length + 3, ..batch.shape };
    let mut padded = padding(shape, 1);
    for index in 0..batch.count() {
        let (from, mut to, lead) = (batch.slice(index..index + 1), padding(shape, 1), index % 4);
        to.observations[lead * bytes..][..length * bytes].copy_from_slice(&from.observations[..length * bytes]);
        to.actions[lead * width..][..length * width].copy_from_slice(&from.actions);
        to.log_probs[lead..][..length].copy_from_slice(&from.log_probs);
        to.rewards[lead..][..length].copy_from_slice(&from.rewards);
        to.endings[lead..][..length].copy_from_slice(&from.endings);
        to.final_observations = from.final_observations;
        padded.extend(&to, 0..1);
    }
    padded.extend(&padding(shape, 1), 0..1);
    padded
}

fn lengthened(settings: &Settings) -> Settings {
    let mut settings = settings.clone();
    (settings.training.unroll_length, settings.training.batch_size) = (7, 9 * 7);
    settings
}

fn numbers(rank: &Rank) -> Vec<f64> {
    assert!(rank.updates.iter().all(|update| update.skipped.is_none()));
    let metrics = rank.updates.iter().flat_map(|update| &update.metrics).map(|metric| metric.1);
    let scales = rank.weights[rank.parameters.len()..].iter().map(|&scale| scale.into());
    rank.parameters.iter().copied().chain(metrics).chain(scales).collect()
}

#[test]
fn a_padded_batch_trains_as_its_present_steps_would_alone_on_any_ranks() {
    for (algorithm, memory) in
        [IMPALA, PPO, A2C].into_iter().flat_map(|a| [(a.clone(), Memory::None), (a, Memory::Lstm)])
    {
        let mut plain = normalised(algorithm);
        (plain.model.memory, plain.model.separate_value) = (memory, true);
        if let Algorithm::Ppo(ppo) = &mut plain.algorithm {
            // More would be dealt out differently in a longer batch.
            ppo.minibatches = 1;
        }
        let mut batches = batches(&plain, &spaces(), 3);
        batches.iter_mut().for_each(close);
        let expected = numbers(&train(&plain, &spaces(), Kind::Double, &batches, &[7]));

        let (mut settings, padded) = (lengthened(&plain), batches.iter().map(pad).collect::<Vec<_>>());
        for (shares, micro_batch_size) in [(&[9][..], None), (&[1, 3, 5], Some(7))] {
            settings.training.micro_batch_size = micro_batch_size;
            let difference = distance(&numbers(&train(&settings, &spaces(), Kind::Double, &padded, shares)), &expected);
            assert!(difference < 1e-10, "{:?} with {memory:?} on {shares:?}: {difference}", settings.algorithm);
        }
    }
}

#[test]
fn memory_replays_as_it_acted_when_agents_leave_and_join_within_an_unroll() {
    let respond = |_, _: &[f32], rng: &mut Rng| {
        let endings = [Ending::Continues, Ending::Continues, Ending::Truncated, Ending::Absent];
        (rng.normal() as f32, endings[(rng.uniform() * 4.) as usize])
    };
    let mut settings = normalised(IMPALA);
    (settings.model.memory, settings.training.micro_batch_size) = (Memory::Lstm, Some(12));
    let task = Task { respond: Box::new(respond), ..Task::noise(&spaces()) };
    let (mut agent, mut world) = (agent(&settings, &spaces()), World::new(task, &settings));
    for update in 0..5 {
        let outcome = agent.update(&world.collect(&agent), 0, position(&settings, update), &mut SingleRank).unwrap();
        assert!(metric(&outcome, "losses/approx_kl") < 1e-11, "{outcome:?}");
    }
}

#[test]
fn ppo_passes_over_minibatches_of_nothing_but_padding_on_any_ranks() {
    for (memory, minibatches) in [(Memory::None, 40), (Memory::Gru, 9)] {
        let mut plain = normalised(PPO);
        plain.model.memory = memory;
        let padded: Vec<_> = batches(&plain, &spaces(), 2)
            .iter_mut()
            .map(|batch| {
                close(batch);
                pad(batch)
            })
            .collect();
        let mut settings = lengthened(&plain);
        let Algorithm::Ppo(ppo) = &mut settings.algorithm else { unreachable!() };
        ppo.minibatches = minibatches;
        let [alone, split] =
            [&[9][..], &[1, 5, 3]].map(|shares| train(&settings, &spaces(), Kind::Double, &padded, shares));
        assert!(metric(&alone.updates[1], "losses/grad_norm") > 0.);
        assert!(distance(&numbers(&alone), &numbers(&split)) < 1e-10);
    }
}

#[test]
fn a_batch_of_nothing_but_padding_changes_nothing_and_is_no_fault() {
    for algorithm in [IMPALA, PPO, A2C, A3C] {
        let mut settings = normalised(algorithm);
        settings.model.memory = Memory::Gru;
        let batch = batches(&settings, &spaces(), 1).remove(0);
        let [mut idle, mut twin] = [(); 2].map(|()| agent(&settings, &spaces()));
        // After this the optimiser has momentum, which a step along a zero gradient would follow.
        for agent in [&mut idle, &mut twin] {
            agent.update(&batch, 0, Position::default(), &mut SingleRank).unwrap();
        }
        let empty = padding(batch.shape, 7);
        let Update { skipped, metrics } = match gradient_source(&settings, &spaces(), Device::Cpu) {
            Ok(mut source) => idle.apply(&source.gradient(&empty, 0, None).unwrap(), Position::default()).unwrap(),
            Err(_) => idle.update(&empty, 0, Position::default(), &mut SingleRank).unwrap(),
        };
        assert_eq!(skipped, None);
        assert!(metrics.iter().all(|metric| metric.0.starts_with("charts/")), "{metrics:?}");
        for agent in [&mut idle, &mut twin] {
            agent.update(&batch, 0, Position::default(), &mut SingleRank).unwrap();
        }
        assert_eq!(idle.checksum().unwrap(), twin.checksum().unwrap());
    }
}

#[test]
fn an_observation_of_zeros_with_every_action_masked_is_acted_and_trained_on_without_nan() {
    for memory in [Memory::None, Memory::Lstm] {
        let mut settings = normalised(PPO);
        settings.model.memory = memory;
        let (mut agent, shape) = (agent(&settings, &spaces()), batches(&settings, &spaces(), 1)[0].shape);
        let mut policy = policy(&settings, &spaces(), Device::Cpu).unwrap();
        policy.load(&agent.weights().unwrap()).unwrap();
        // Each step is an episode, and so starts from the state that it was acted on with.
        let mut batch = Unrolls { endings: vec![Ending::Terminated; 28], ..Unrolls::zeroed(shape, 7) };
        let (mut state, mut decisions) = (vec![0.; 28 * policy.state_size()], Decisions::default());
        let keys: Vec<_> = (0..28).map(Key).collect();
        policy.act(&batch.observations[..28 * shape.observation_bytes], &keys, &mut state, &mut decisions).unwrap();
        assert!(decisions.actions.iter().chain(&decisions.log_probs).chain(&state).all(|value| value.is_finite()));

        (batch.actions, batch.log_probs) = (decisions.actions, decisions.log_probs);
        let update = agent.update(&batch, 0, Position::default(), &mut SingleRank).unwrap();
        assert_eq!(update.skipped, None);
        assert!(metric(&update, "losses/lag_kl") < 1e-11);
    }
}
