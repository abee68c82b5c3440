//! Whole updates against `dreamer.py` and `director.py`, which also check which networks each loss reaches. `--nocapture` shows the
//! differences.

use std::{collections::BTreeMap, path::Path, process::Command};

use rljob_agent::{Agent, Backend};
use rljob_config::settings::Algorithm;
use rljob_core::{
    arrays::Values,
    env::Ending,
    seed::{Key, Purpose},
    space::Space,
    unrolls::Unrolls,
};
use rljob_torch::SingleRank;
use serde::Deserialize;
use serde_json::{Value, json};
use tch::{Device, Kind};

use super::{IMAGE, everything};
use crate::{collector::batches, exporting::leaves, jobs::*, oracles::compare};

/// Relative to the largest value of the reference's array. The agent scales images in f32.
const TOLERANCE: f64 = 1e-5;

type Named = BTreeMap<String, Vec<f64>>;

#[derive(Deserialize)]
struct Outcome {
    metrics: Named,
    /// The root of the optimizer's running mean of the squared gradient.
    squares: Named,
    weights: Named,
}

fn describe(item: &Unrolls, space: &Space) -> Value {
    let steps = item.endings.iter().filter(|&&ending| ending != Ending::Absent).count();
    let position = |(index, observation): (usize, &[u8])| {
        let leaves =
            leaves(space, &[observation]).into_iter().map(|leaf| Vec::<f64>::try_from(leaf.view([-1])).unwrap());
        let step = index.checked_sub(1);
        json!({
            "leaves": leaves.collect::<Vec<_>>(),
            "action": step.and_then(|step| item.actions.chunks(item.schema.action_width).nth(step)).map(widen),
            "reward": f64::from(step.map_or(item.context.previous_rewards[0], |step| item.rewards[step])),
            "isTerminal": step.is_some_and(|step| item.endings[step].is_terminal()),
        })
    };
    let positions = item.observations.chunks(item.schema.observation_bytes).take(steps + 1).enumerate().map(position);
    json!({"state": widen(&item.state), "positions": positions.collect::<Vec<_>>()})
}

/// Gives values to the weights that start at 0 or 1, so that every path carries a gradient.
fn perturb(agent: &mut Agent) {
    let (mut weights, mut rng) = (state(agent).weights, Key(3).rng());
    for (name, array) in weights.iter_mut().filter(|(name, _)| name.contains('.')) {
        let is_value = ["critic.output.bias", "reward.output.bias"].iter().any(|end| name.ends_with(end));
        let is_categorical = ["posterior.output", "prior.output"].iter().any(|start| name.starts_with(start));
        let perturbed = floats(array).into_iter().enumerate().map(|(index, value)| match is_value {
            // Values of some hundreds make the spread of the returns pass 1.
            true => -(index as f64 - 160.).abs() / 2.,
            // The divergence of the posterior from the prior then lies on both sides of the free nats.
            false if is_categorical => 0.56 * value + rng.within(0.03),
            false => value + rng.within(0.15),
        });
        array.values = Values::from_slice(&perturbed.collect::<Vec<_>>());
    }
    agent.load_weights(&weights).unwrap();
}

#[test]
fn dreamers_losses_gradients_and_steps_match_the_equations() {
    check(DREAMER);
}

#[test]
fn directors_losses_gradients_and_steps_match_the_equations() {
    check(DIRECTOR);
}

fn check(algorithm: Algorithm) {
    one_thread();
    let (name, own_settings) = (algorithm.name(), json!(algorithm)[algorithm.name()].clone());
    let (mut settings, spaces) = (settings(algorithm), everything());
    (settings.training.batch_size, settings.training.learning_rate) = (5 * 4, constant(0.02));
    let mut agent =
        Agent::new(&settings, &spaces, Backend { kind: Kind::Double, ..Backend::new(Device::Cpu) }).unwrap();
    perturb(&mut agent);
    let batches = batches(&settings, &spaces, 3);
    let endings: Vec<_> = batches.iter().flat_map(|batch| &batch.endings).collect();
    assert!(endings.iter().any(|ending| ending.is_terminal()) && endings.contains(&&Ending::Absent));

    let items = |batch: &Unrolls| -> Vec<_> {
        (0..batch.count()).map(|item| describe(&batch.slice(item..item + 1), &spaces.observation)).collect()
    };
    let first = state(&agent).weights.into_iter().filter(|(name, _)| name.contains('.'));
    let mut case = json!({
        "weights": first.map(|(name, array)| (name, (array.shape.clone(), floats(&array)))).collect::<BTreeMap<_, _>>(),
        "batches": batches.iter().map(items).collect::<Vec<_>>(),
        "key": Key::new(settings.training.seed, Purpose::UpdateNoise).0,
        "image": IMAGE,
        "discount": settings.loss.discount,
        "entropyCost": settings.loss.entropy_cost.start,
        "learningRate": settings.training.learning_rate.start,
    });
    case.as_object_mut().unwrap().extend(own_settings.as_object().unwrap().clone());
    let (here, file) =
        (Path::new(env!("CARGO_MANIFEST_DIR")), Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}.json")));
    std::fs::write(&file, case.to_string()).unwrap();
    let mut python = Command::new(here.join("../../.venv/bin/python"));
    python.arg("-B").arg(here.join("tests/agent/world_models/reference.py")).arg(file);
    let output = python.env("JAX_PLATFORMS", "cpu").env("PYTHONPATH", here.join("fixtures")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let references: [Outcome; 3] = serde_json::from_slice(&output.stdout).unwrap();

    for (index, (batch, theirs)) in batches.iter().zip(&references).enumerate() {
        let update = agent.update(batch, 0, counters(&settings, index), &mut SingleRank).unwrap();
        let metrics = update.metrics.into_iter().map(|(name, value)| (name, vec![value])).collect();
        let state = state(&agent);
        let mut roots = floats(&state.optimizer["optimizer.v"]).into_iter().map(f64::sqrt);
        let parameters = agent.named_parameters().unwrap().into_iter();
        let squares = parameters.map(|(name, array)| (name, roots.by_ref().take(array.numel()).collect())).collect();
        let weights = state.weights.iter().map(|(name, array)| (name.clone(), floats(array))).collect();
        let differences = [
            compare("losses", [&metrics, &theirs.metrics], TOLERANCE),
            compare("gradients", [&squares, &theirs.squares], TOLERANCE),
            compare("weights", [&weights, &theirs.weights], TOLERANCE),
        ];
        println!("{name}, update {index}: losses, gradients and weights differ by {differences:?}");
    }
}
