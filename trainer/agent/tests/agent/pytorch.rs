//! Losses, gradients and optimiser steps against `fixtures/make_updates.py`.

use std::collections::BTreeMap;

use rljob_agent::{Agent, Engine};
use rljob_config::Settings;
use rljob_core::{
    env::Ending,
    seed::Key,
    space::{Dtype, Space},
    unrolls::{Shape, Unrolls, count_truncations},
};
use rljob_torch::SingleRank;
use serde::Deserialize;
use serde_json::{Map, Value};
use tch::{Device, Kind, Tensor};

use crate::{jobs::*, world::random};

/// Relative. The agent normalises in f32 even when it trains in f64, and the reference does not.
const TOLERANCE: f64 = 1e-5;

#[derive(Deserialize)]
struct Case {
    settings: Map<String, Value>,
    seen: Vec<usize>,
    updates: Vec<Recorded>,
    changes: BTreeMap<String, [f64; 2]>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Recorded {
    state: Vec<f32>,
    actions: Vec<f32>,
    log_probs: Vec<f32>,
    rewards: Vec<f32>,
    endings: Vec<u8>,
    metrics: BTreeMap<String, f64>,
}

impl Recorded {
    fn unrolls(&self, shape: Shape, space: &Space, update: usize) -> Unrolls {
        let endings: Vec<_> = self.endings.iter().map(|&byte| Ending::from_byte(byte).unwrap()).collect();
        let (steps, truncated) = (endings.len(), count_truncations(&endings));
        let observations = |stream: u64, count: usize| {
            let mut rng = Key(update as u64).child(stream).rng();
            (0..count).flat_map(|_| random(space, &mut rng)).collect()
        };
        Unrolls {
            shape,
            observations: observations(0, steps + steps / shape.length),
            actions: self.actions.clone(),
            log_probs: self.log_probs.clone(),
            rewards: self.rewards.clone(),
            endings,
            versions: vec![0; steps],
            state: self.state.clone(),
            final_observations: observations(1, truncated),
            episodes: Vec::new(),
        }
    }
}

/// The reference's first weights.
fn first_weights(name: &str, shape: &[i64]) -> Tensor {
    let mut rng = name.bytes().fold(Key(0), |key, byte| key.child(byte.into())).rng();
    let fan_in = if shape.len() > 1 { shape[1..].iter().product() } else { 20 };
    let values: Vec<_> = (0..shape.iter().product()).map(|_: i64| rng.within((2. / fan_in as f64).sqrt())).collect();
    Tensor::from_slice(&values).view(shape)
}

fn check(index: usize, case: Case, loops: bool) {
    let mut merged = serde_json::to_value(settings(A2C)).unwrap();
    merged.as_object_mut().unwrap().extend(case.settings);
    merged["training"]["precision"] = "f32".into();
    let settings: Settings = serde_json::from_value(merged).unwrap();
    let spaces = mixed(array(if case.seen.len() == 3 { Dtype::U8 } else { Dtype::F32 }, &case.seen));
    let mut agent =
        Agent::with_engine(&settings, &spaces, Engine { device: Device::Cpu, kind: Kind::Double, loops }).unwrap();
    for (name, mut array) in agent.named_parameters().unwrap() {
        array.copy_(&first_weights(name, &array.size()));
    }

    let (length, observation_bytes) = (settings.training.unroll_length as usize, spaces.observation.bytes());
    let shape =
        Shape { length, observation_bytes, action_width: 6, state_size: agent.shape(&settings.training).state_size };
    for (update, recorded) in case.updates.iter().enumerate() {
        let unrolls = recorded.unrolls(shape, &spaces.observation, update);
        let outcome = agent.update(&unrolls, 0, position(&settings, update), &mut SingleRank).unwrap();
        assert_eq!(outcome.metrics.len(), recorded.metrics.len(), "case {index}: {outcome:?}");
        for (name, &theirs) in &recorded.metrics {
            let ours = metric(&outcome, name);
            let close = (ours - theirs).abs() <= TOLERANCE * theirs.abs().max(0.01);
            assert!(close, "case {index}, update {update}: {name} is {ours}, not {theirs}");
        }
    }

    let arrays = agent.named_parameters().unwrap();
    assert_eq!(arrays.len(), case.changes.len(), "case {index}");
    for (name, array) in arrays {
        let change = (&array - first_weights(name, &array.size())).view([-1]);
        let wave = Tensor::arange(change.numel() as i64, (Kind::Double, Device::Cpu)).cos();
        let (ours, theirs) = ([change.norm(), change.dot(&wave)].map(|sum| sum.double_value(&[])), case.changes[name]);
        assert!(
            distance(&ours, &theirs) < TOLERANCE * theirs[0],
            "case {index}: {name} moved by {ours:?}, not {theirs:?}"
        );
    }
}

#[test]
fn every_algorithm_model_and_optimiser_matches_pytorch_with_a_cpus_loops_and_a_gpus_operations() {
    one_thread();
    for loops in [true, false] {
        let cases: [Case; 7] = serde_json::from_str(include_str!("../../fixtures/updates.json")).unwrap();
        cases.into_iter().enumerate().for_each(|(index, case)| check(index, case, loops));
    }
}
