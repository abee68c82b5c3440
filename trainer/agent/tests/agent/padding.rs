//! Padding for agents that are not in the episode has no effect on training.

use rljob_agent::{Update, policy};
use rljob_config::settings::{Algorithm, Memory, Settings};
use rljob_core::{
    counters::Counters,
    env::Ending,
    seed::{Key, Rng},
    space::{Dtype, Spaces},
    unrolls::{Schema, Unrolls},
};
use rljob_torch::SingleRank;
use tch::{Device, Kind};

use crate::{
    collector::{Collector, Task, batches},
    jobs::*,
    ranks::{Rank, train},
};

fn spaces() -> Spaces {
    mixed(array(Dtype::F32, &[4]))
}

/// Returns unrolls of nothing but padding, whose bytes and numbers would each ruin an update.
pub fn padding(schema: &Schema, count: usize) -> Unrolls {
    let mut padding = Unrolls::zeroed(schema, count);
    padding.endings.fill(Ending::Absent);
    padding.observations.fill(0xff);
    for numbers in [&mut padding.actions, padding.extras.get_mut(LOG_PROB), &mut padding.rewards] {
        numbers.fill(f32::NAN);
    }
    padding
}

/// Ends an episode with each unroll, so that nothing depends on what follows it.
fn close(batch: &mut Unrolls) {
    let lasts = batch.endings.chunks_mut(batch.schema.length).filter_map(|endings| endings.last_mut());
    lasts.filter(|ending| !ending.ends()).for_each(|ending| *ending = Ending::Terminated);
    batch.state.fill(0.);
}

/// Lengthens each unroll by 3 absent steps, split between its two ends, and adds a wholly absent unroll at each end.
fn pad(batch: &Unrolls) -> Unrolls {
    let Schema { length, observation_bytes: bytes, action_width: width, .. } = batch.schema;
    let schema = &Schema { length: length + 3, ..batch.schema.clone() };
    let mut padded = padding(schema, 1);
    for index in 0..batch.count() {
        let (from, mut to, lead) = (batch.slice(index..index + 1), padding(schema, 1), index % 4);
        to.observations[lead * bytes..][..length * bytes].copy_from_slice(&from.observations[..length * bytes]);
        to.actions[lead * width..][..length * width].copy_from_slice(&from.actions);
        to.extras.scatter(lead, 1, &from.extras, 0..length);
        to.rewards[lead..][..length].copy_from_slice(&from.rewards);
        to.endings[lead..][..length].copy_from_slice(&from.endings);
        to.final_observations = from.final_observations;
        padded.extend(&to, 0..1);
    }
    padded.extend(&padding(schema, 1), 0..1);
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
        let mut plain = normalized(algorithm);
        (plain.model.memory, plain.model.separate_value) = (memory, true);
        if let Algorithm::Ppo(ppo) = &mut plain.algorithm {
            // Several minibatches would be drawn differently from a longer batch.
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
    let mut settings = normalized(IMPALA);
    (settings.model.memory, settings.training.micro_batch_size) = (Memory::Lstm, Some(12));
    let task = Task { respond: Box::new(respond), ..Task::noise(&spaces()) };
    let (mut agent, mut collector) = (agent(&settings, &spaces()), Collector::new(task, &settings));
    for update in 0..5 {
        let outcome =
            agent.update(&collector.collect(&agent), 0, counters(&settings, update), &mut SingleRank).unwrap();
        assert!(metric(&outcome, "losses/approx_kl") < 1e-11, "{outcome:?}");
    }
}

#[test]
fn ppo_passes_over_minibatches_of_nothing_but_padding_on_any_ranks() {
    for (memory, minibatches) in [(Memory::None, 40), (Memory::Gru, 9)] {
        let mut plain = normalized(PPO);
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
fn a_batch_of_nothing_but_padding_changes_nothing_and_is_not_an_error() {
    for algorithm in [IMPALA, PPO, A2C, A3C] {
        let mut settings = normalized(algorithm);
        settings.model.memory = Memory::Gru;
        let batch = batches(&settings, &spaces(), 1).remove(0);
        let [mut idle, mut twin] = [(); 2].map(|()| agent(&settings, &spaces()));
        // After this the optimizer has momentum, which a step along a zero gradient would follow.
        for agent in [&mut idle, &mut twin] {
            agent.update(&batch, 0, Counters::default(), &mut SingleRank).unwrap();
        }
        let empty = padding(&batch.schema, 7);
        let Update { skipped, metrics, .. } = match gradient_worker(&settings, &spaces(), Device::Cpu) {
            Ok(mut worker) => {
                idle.apply(&worker.gradient(&empty, Counters::default()).unwrap(), Counters::default()).unwrap()
            }
            Err(_) => idle.update(&empty, 0, Counters::default(), &mut SingleRank).unwrap(),
        };
        assert_eq!(skipped, None);
        assert!(metrics.iter().all(|metric| metric.0.starts_with("charts/")), "{metrics:?}");
        for agent in [&mut idle, &mut twin] {
            agent.update(&batch, 0, Counters::default(), &mut SingleRank).unwrap();
        }
        assert_eq!(idle.checksum().unwrap(), twin.checksum().unwrap());
    }
}

#[test]
fn an_observation_of_zeros_with_every_action_masked_is_acted_and_trained_on_without_nan() {
    for memory in [Memory::None, Memory::Lstm] {
        let mut settings = normalized(PPO);
        settings.model.memory = memory;
        let mut agent = agent(&settings, &spaces());
        let mut policy = policy(&settings, &spaces(), Device::Cpu).unwrap();
        policy.load(&agent.weights().unwrap()).unwrap();
        // Each step is an episode, and so starts from the state that it was acted on with.
        let mut batch = Unrolls { endings: vec![Ending::Terminated; 28], ..Unrolls::zeroed(agent.schema(), 7) };
        let mut state = vec![0.; 28 * policy.schema().state_size];
        let keys: Vec<_> = (0..28).map(Key).collect();
        let output = policy
            .act_after_reset(&batch.observations[..28 * batch.schema.observation_bytes], &keys, &mut state)
            .unwrap();
        assert!(output.actions.iter().chain(&log_probs(&output)).chain(&state).all(|value| value.is_finite()));

        (batch.actions, batch.extras) = (output.actions, output.extras);
        let update = agent.update(&batch, 0, Counters::default(), &mut SingleRank).unwrap();
        assert_eq!(update.skipped, None);
        assert!(metric(&update, "losses/lag_kl") < 1e-11);
    }
}
