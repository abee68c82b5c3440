//! Every item is a true stretch of one episode, however unrolls are lost, restarted, padded and evicted.

use std::collections::BTreeSet;

use rljob_core::env::Ending;
use rljob_replay::{DISCOUNT, ItemKind, ReplayShard};

use crate::simulation::{self, LENGTH, Simulation, draw_all, layout, number_of, shaped_reward};

fn filled(seed: u64, kind: ItemKind, capacity: u64, disorder: f64) -> (Simulation, ReplayShard) {
    let (mut simulation, mut shard) =
        (Simulation::new(seed, 3, disorder), ReplayShard::new(layout(kind), capacity, 0.));
    for _ in 0..12 {
        shard.insert(&simulation.collect(), &[], 0.);
        assert!(shard.summary().steps <= capacity.max(LENGTH as u64));
    }
    (simulation, shard)
}

/// Checks every transition, and returns the first observation's number and the steps of each.
fn check_transitions(simulation: &Simulation, shard: &ReplayShard, n_steps: usize) -> BTreeSet<(u32, usize)> {
    let batch = draw_all(shard).unrolls;
    let check = |(row, pair): (usize, &[u8])| {
        let (observation, next_observation) = pair.split_at(batch.schema.observation_bytes);
        let (first, discount) = (number_of(observation), batch.extras.get::<f64>(DISCOUNT)[row]);
        assert_eq!((observation, batch.actions[row]), (&simulation.truth[&first].observation[..], first as f32));
        let (mut number, mut sum, mut steps) = (first, 0., 0);
        loop {
            let truth = &simulation.truth[&number];
            assert!(truth.is_delivered && steps < n_steps, "the item from {first} runs past {number}");
            sum += simulation::DISCOUNT.powi(steps as i32) * shaped_reward(number);
            (number, steps) = (truth.next.unwrap(), steps + 1);
            if truth.is_terminal {
                assert_eq!((discount, batch.endings[row]), (0., Ending::Terminated));
                break;
            }
            if number == number_of(next_observation) && discount > 0. {
                assert_eq!(next_observation, simulation.truth[&number].observation);
                assert_eq!(discount, simulation::DISCOUNT.powi(steps as i32));
                break;
            }
        }
        assert_eq!(f64::from(batch.rewards[row]), sum);
        (first, steps)
    };
    batch.observations.chunks(2 * batch.schema.observation_bytes).enumerate().map(check).collect()
}

#[test]
fn every_transition_is_true_and_every_stored_step_starts_one() {
    for seed in 0..200 {
        let (n_steps, capacity) = (1 + seed as usize % 9, [1, 20, 100, 1000][seed as usize % 4]);
        let (simulation, shard) = filled(seed, ItemKind::Transition { n_steps }, capacity, 0.15);
        let found = check_transitions(&simulation, &shard, n_steps).len();
        assert_eq!(found as u64, shard.summary().steps, "seed {seed}");
        if capacity == 1000 {
            assert_eq!(found, simulation.truth.values().filter(|truth| truth.is_delivered).count());
        }
    }
}

#[test]
fn a_transition_is_short_only_where_later_steps_have_not_arrived() {
    let (simulation, shard) = filled(0, ItemKind::Transition { n_steps: 8 }, 1000, 0.);
    let short = check_transitions(&simulation, &shard, 8).into_iter().filter(|&(_, steps)| steps < 8);
    assert_eq!(short.count(), 3 * 7);
}

/// Checks every sequence, and returns the first trained observation's number, the burn-in and the steps of each.
pub fn check_sequences(simulation: &Simulation, shard: &ReplayShard) -> BTreeSet<(u32, usize, usize)> {
    let (batch, burn_in) = (draw_all(shard).unrolls, shard.layout().kind.burn_in());
    let (length, bytes) = (batch.schema.length, batch.schema.observation_bytes);
    let check = |row: usize| {
        let observation = |step: usize| &batch.observations[(row * (length + 1) + step) * bytes..][..bytes];
        let steps: Vec<_> = (0..length).filter(|step| batch.endings[row * length + step] != Ending::Absent).collect();
        let burnt = steps.partition_point(|&step| step < burn_in);
        assert!((0..burnt).chain(burn_in..burn_in + steps.len() - burnt).eq(steps.iter().copied()));

        let mut number = number_of(observation(steps[0]));
        let (previous, context) = (simulation.truth[&number].previous, &batch.context);
        assert_eq!((batch.state[row], context.is_first[row]), (simulation.state(number), previous.is_none()));
        assert_eq!(context.previous_actions[row], previous.unwrap_or(0) as f32);
        assert_eq!(f64::from(context.previous_rewards[row]), shaped_reward(previous.unwrap_or(0)));
        let mut is_terminal = false;
        for &step in &steps {
            let (truth, at) = (&simulation.truth[&number], row * length + step);
            assert!(truth.is_delivered && observation(step) == truth.observation);
            assert_eq!((batch.actions[at], batch.rewards[at].into()), (number as f32, shaped_reward(number)));
            assert_eq!(
                batch.extras.get::<f64>(DISCOUNT)[at],
                if truth.is_terminal { 0. } else { simulation::DISCOUNT }
            );
            (number, is_terminal) = (truth.next.unwrap(), truth.is_terminal);
        }
        assert!(is_terminal || observation(steps[steps.len() - 1] + 1) == simulation.truth[&number].observation);
        (number_of(observation(burn_in)), burnt, steps.len() - burnt)
    };
    (0..batch.count()).map(check).collect()
}

#[test]
fn every_sequence_is_true_and_starts_from_the_state_before_its_burn_in() {
    for seed in 0..200 {
        let (burn_in, capacity) = (seed as usize % (LENGTH + 1), [1, 20, 100, 1000][seed as usize % 4]);
        let (simulation, shard) = filled(seed, ItemKind::Sequence { burn_in }, capacity, 0.15);
        let trained: usize = check_sequences(&simulation, &shard).iter().map(|(_, _, steps)| steps).sum();
        assert_eq!(trained as u64, shard.summary().steps, "seed {seed}");
    }
}

#[test]
fn only_the_oldest_sequence_of_each_environment_lacks_a_burn_in() {
    for capacity in [90, 1000] {
        let (simulation, shard) = filled(0, ItemKind::Sequence { burn_in: 4 }, capacity, 0.);
        let burn_ins: Vec<_> = check_sequences(&simulation, &shard).iter().map(|(_, burnt, _)| *burnt).collect();
        assert!(burn_ins[..3] == [0; 3] && burn_ins[3..].iter().all(|&burnt| burnt == 4), "{burn_ins:?}");
    }
}
