//! Losses, gradients and optimizer steps against `fixtures/make_updates.py`.

use std::collections::BTreeMap;

use rljob_agent::{Agent, Backend};
use rljob_config::Settings;
use rljob_core::{
    arrays::Values,
    columns::Columns,
    context::StepContext,
    env::{Ending, count_final_observations},
    seed::Key,
    space::{Dtype, Space},
    unrolls::{Schema, Unrolls},
};
use rljob_torch::SingleRank;
use serde::Deserialize;
use serde_json::{Map, Value};
use tch::{Device, Kind, Tensor};

use crate::{collector::random, jobs::*};

/// The tolerance is relative. The agent normalizes in f32 even when it trains in f64, and the reference does not.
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
    fn unrolls(&self, schema: &Schema, space: &Space, update: usize) -> Unrolls {
        let endings: Vec<_> = self.endings.iter().map(|&byte| Ending::from_byte(byte).unwrap()).collect();
        let (steps, truncated) = (endings.len(), count_final_observations(&endings));
        let observations = |stream: u64, count: usize| {
            let mut rng = Key(update as u64).child(stream).rng();
            (0..count).flat_map(|_| random(space, &mut rng)).collect()
        };
        Unrolls {
            stacks: Vec::new(),
            schema: schema.clone(),
            context: StepContext::after_reset(0..(steps / schema.length) as u64, schema.action_width),
            observations: observations(0, steps + steps / schema.length),
            actions: self.actions.clone(),
            extras: Columns::new(&schema.extras, vec![Values::from_slice(&self.log_probs)]),
            rewards: self.rewards.clone(),
            endings,
            versions: vec![0; steps],
            state: self.state.clone(),
            final_observations: observations(1, truncated),
            episodes: Vec::new(),
        }
    }
}

/// Returns the reference's first weights.
fn first_weights(name: &str, shape: &[i64]) -> Tensor {
    let mut rng = name.bytes().fold(Key(0), |key, byte| key.child(byte.into())).rng();
    let fan_in = if shape.len() > 1 { shape[1..].iter().product() } else { 20 };
    let values: Vec<_> = (0..shape.iter().product()).map(|_: i64| rng.within((2. / fan_in as f64).sqrt())).collect();
    Tensor::from_slice(&values).view(shape)
}

fn check(index: usize, case: Case, kernels: bool) {
    let mut merged = serde_json::to_value(settings(A2C)).unwrap();
    merged.as_object_mut().unwrap().extend(case.settings);
    merged["training"]["precision"] = "f32".into();
    let settings: Settings = serde_json::from_value(merged).unwrap();
    let spaces = mixed(array(if case.seen.len() == 3 { Dtype::U8 } else { Dtype::F32 }, &case.seen));
    let mut agent =
        Agent::new(&settings, &spaces, Backend { kind: Kind::Double, kernels, ..Backend::new(Device::Cpu) }).unwrap();
    for (name, mut array) in agent.named_parameters().unwrap() {
        array.copy_(&first_weights(&name, &array.size()));
    }

    for (update, recorded) in case.updates.iter().enumerate() {
        let unrolls = recorded.unrolls(agent.schema(), &spaces.observation, update);
        let outcome = agent.update(&unrolls, 0, counters(&settings, update), &mut SingleRank).unwrap();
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
        let change = (&array - first_weights(&name, &array.size())).view([-1]);
        let wave = Tensor::arange(change.numel() as i64, (Kind::Double, Device::Cpu)).cos();
        let (ours, theirs) = ([change.norm(), change.dot(&wave)].map(|sum| sum.double_value(&[])), case.changes[&name]);
        assert!(
            distance(&ours, &theirs) < TOLERANCE * theirs[0],
            "case {index}: {name} moved by {ours:?}, not {theirs:?}"
        );
    }
}

#[test]
fn every_algorithm_model_and_optimizer_matches_pytorch_with_and_without_kernels() {
    one_thread();
    for kernels in [true, false] {
        let cases: [Case; 7] = serde_json::from_str(include_str!("../../fixtures/updates.json")).unwrap();
        cases.into_iter().enumerate().for_each(|(index, case)| check(index, case, kernels));
    }
}
