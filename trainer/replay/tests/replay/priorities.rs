//! Shards of any sizes are drawn from, and weighted, as one prioritized buffer.

use std::collections::HashMap;

use rljob_core::seed::Key;
use rljob_replay::{Allocation, ItemKind, ReplayShard, importance_weights};

use crate::simulation::{LENGTH, Simulation, draw_all, layout};

const ALPHA: f64 = 0.7;
const BETA: f64 = 0.4;
const TRANSITION: ItemKind = ItemKind::Transition { n_steps: 1 };

#[test]
fn frequencies_and_weights_are_those_of_one_buffer_even_with_an_empty_shard() {
    let mut simulation = Simulation::new(1, 1, 0.);
    let mut priorities = HashMap::new();
    let shards = [(3, 1.), (0, 1.), (1, 10.), (2, 0.2)].map(|(unrolls, scale)| {
        let mut shard = ReplayShard::new(layout(TRANSITION), 100, ALPHA);
        for unroll in (0..unrolls).map(|_| simulation.collect()) {
            let errors: Vec<_> = unroll.actions.iter().map(|number| -scale * (1. + number % 5.)).collect();
            priorities
                .extend(unroll.actions.iter().zip(&errors).map(|(&at, &it)| (at as u32, f64::from(-it).powf(ALPHA))));
            shard.insert(&unroll, &errors, 0.);
        }
        shard
    });
    let (summaries, total) = (shards.each_ref().map(ReplayShard::summary), priorities.values().sum::<f64>());
    let (batch, batches) = (16, 4000);
    let mut counts = HashMap::<u32, f64>::new();
    for update in 0..batches {
        let (mut numbers, mut drawn) = (Vec::new(), Vec::new());
        for (rank, shard) in shards.iter().enumerate() {
            let allocation = Allocation::new(&summaries, rank, batch, Key(update));
            assert_eq!(allocation.first_item, numbers.len());
            let draw = shard.draw(&allocation.positions);
            numbers.extend(draw.unrolls.actions.iter().map(|&number| number as u32));
            drawn.extend(draw.priorities);
        }
        assert_eq!(numbers.len(), batch);
        // This is the definition of Schaul et al. (2016).
        let weight = |number: &u32| (priorities.len() as f64 * priorities[number] / total).powf(-BETA);
        let largest = numbers.iter().map(weight).fold(0., f64::max);
        let weights = importance_weights(&drawn, drawn.iter().copied().fold(f64::MAX, f64::min), BETA);
        assert!(weights.zip(&numbers).all(|(found, number)| (found - weight(number) / largest).abs() < 1e-5));
        numbers.iter().for_each(|&number| *counts.entry(number).or_default() += 1.);
    }
    for (number, priority) in &priorities {
        let expected = priority / total * batch as f64 * batches as f64;
        assert!((counts[number] - expected).abs() < 4. * expected.sqrt(), "{} against {expected}", counts[number]);
    }
}

#[test]
fn a_sequence_mixes_its_largest_and_mean_error_and_steps_without_a_loss_do_not_count() {
    let mut shard = ReplayShard::new(layout(ItemKind::Sequence { burn_in: 2 }), 100, ALPHA);
    shard.insert(&Simulation::new(1, 1, 0.).collect(), &[], 3.);
    let draw = shard.draw(&[0.]);
    assert_eq!(draw.priorities, [3.]);
    shard.update_priorities(&draw, &[f32::NAN, f32::NAN, 1., -4., 1., 1., 1., 4.]);
    assert!((shard.summary().mass - (0.9 * 4. + 0.1 * 2f64).powf(ALPHA)).abs() < 1e-5);
    let mass = shard.summary().mass;
    shard.update_priorities(&draw, &[f32::INFINITY; 8]);
    assert_eq!((shard.summary().mass, shard.summary().max_priority), (mass, 3.));
}

#[test]
fn a_late_priority_does_not_reach_the_step_that_replaced_its_item() {
    let (mut simulation, mut shard) =
        (Simulation::new(1, 1, 0.), ReplayShard::new(layout(TRANSITION), LENGTH as u64, 1.));
    shard.insert(&simulation.collect(), &[], 0.);
    let draw = draw_all(&shard);
    shard.insert(&simulation.collect(), &[], 0.);
    shard.update_priorities(&draw, &[9.; 2 * LENGTH]);
    assert_eq!(shard.summary().mass, LENGTH as f64);
}
