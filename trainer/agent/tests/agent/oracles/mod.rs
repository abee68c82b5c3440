//! Whole updates of DQN, R2D2 and SAC against Stable-Baselines3 and rlax, which `main.py` runs in the project's Python
//! environment. `--nocapture` shows the differences.
//!
//! Our agents train on the items that replay draws. A reference gets only the raw episodes and the place of each item, so
//! n-step sums, time limits, reward shaping and stored states are compared too.

mod case;
mod episodes;

use std::{collections::BTreeMap, fs, path::Path, process::Command, sync::LazyLock};

use rljob_agent::Backend;
use rljob_config::settings::{Algorithm, Optimizer, Settings};
use serde_json::{Value, json};
use tch::{Device, Kind};

use self::case::{Case, Oracle, Outcome};
use crate::jobs::*;

/// Tolerances are relative to the largest value of the reference's array. TD errors are reported in f32.
const F64_TOLERANCE: f64 = 1e-9;
const ERROR_TOLERANCE: f64 = 1e-7;
const F32_TOLERANCE: f64 = 1e-4;

/// The discount and the reward scale have few binary digits, so that no side rounds an n-step sum in f32.
fn settings_with(algorithm: Algorithm, changes: &[(&str, Value)]) -> Settings {
    let mut settings = settings(algorithm);
    settings.loss.discount = 0.875;
    settings.training.batch_size = 24 * settings.item_length();
    (settings.training.reward_clip, settings.training.reward_scale) = (Some(3.), 1.5);
    // Stable-Baselines3 gives SAC's temperature these settings, whatever the other optimizers have.
    settings.training.optimizer = Optimizer::Adam { beta1: 0.9, beta2: 0.999, epsilon: 1e-8 };
    (settings.training.learning_rate, settings.training.max_grad_norm) = (constant(0.01), 0.);
    changed(&settings, changes)
}

fn cases() -> BTreeMap<&'static str, Case> {
    let sb3 = |algorithm, changes: &[_]| Case::new(Oracle::Sb3, settings_with(algorithm, changes));
    let rlax = |algorithm, changes: &[_]| Case::new(Oracle::Rlax, settings_with(algorithm, changes));
    let nature = [
        ("/algorithm/dqn/nSteps", json!(1)),
        ("/algorithm/dqn/doubleQ", json!(false)),
        ("/algorithm/dqn/dueling", json!(false)),
        ("/training/maxGradNorm", json!(0.5)),
    ];
    let n_step_sac = [("/algorithm/sac/targetEntropy", json!(1.5)), ("/model/activation", json!("tanh"))];
    let gru = [
        ("/model/memory", json!("gru")),
        ("/algorithm/r2d2/nSteps", json!(5)),
        ("/algorithm/r2d2/burnIn", json!(0)),
        ("/algorithm/r2d2/previousReward", json!(false)),
    ];
    let mut clamped = sb3(SAC, &[]);
    clamped.shift_weights("actor.mlp.output.bias", &[0., 0., 2., 0.]);
    // Values of 30 stand for returns of about 900, where the inverse of the rescaling loses digits in f32.
    let mut large = rlax(R2D2, &[]);
    ["online", "target"].iter().for_each(|group| large.shift_weights(&format!("{group}.value.output.bias"), &[-30.]));
    BTreeMap::from([
        ("DQN", sb3(DQN, &nature)),
        ("SAC", sb3(SAC, &[("/algorithm/sac/nSteps", json!(1))])),
        ("n-step SAC", sb3(SAC, &n_step_sac)),
        ("SAC at the largest deviation", clamped),
        ("double DQN", rlax(DQN, &[])),
        ("R2D2", rlax(R2D2, &[])),
        ("R2D2 with a GRU and no burn-in", rlax(R2D2, &gru)),
        ("R2D2 with large values", large),
    ])
}

/// The references' updates for each case. One process makes them all, since importing its packages takes the longest.
static REFERENCES: LazyLock<BTreeMap<String, Vec<Outcome>>> = LazyLock::new(|| {
    let (here, file) =
        (Path::new(env!("CARGO_MANIFEST_DIR")), Path::new(env!("CARGO_TARGET_TMPDIR")).join("oracle-cases.json"));
    let cases: BTreeMap<_, _> = cases().iter().map(|(&name, case)| (name, case.to_json())).collect();
    fs::write(&file, serde_json::to_vec(&cases).unwrap()).unwrap();
    let mut python = Command::new(here.join("../../.venv/bin/python"));
    python.arg("-B").arg(here.join("tests/agent/oracles/main.py")).arg(file).env("JAX_PLATFORMS", "cpu");
    let output = python.output().expect("`make test-crates` makes the Python environment");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
});

/// Returns the largest relative difference in any of the reference's arrays. Fails if it is above `tolerance`.
pub fn compare(what: &str, [ours, theirs]: [&BTreeMap<String, Vec<f64>>; 2], tolerance: f64) -> f64 {
    let difference = |(name, theirs): (&String, &Vec<f64>)| {
        let scale = theirs.iter().fold(0f64, |largest, value| largest.max(value.abs()));
        let difference = distance(&ours[name], theirs) / scale;
        assert!(difference <= tolerance, "{what}: {name} differs by {difference:e} of {scale}");
        difference
    };
    theirs.iter().map(difference).fold(0., f64::max)
}

fn check(name: &str, kinds: &[Kind]) {
    let (case, references) = (&cases()[name], &REFERENCES[name]);
    for &kind in kinds {
        let [tolerance, error_tolerance] =
            if kind == Kind::Double { [F64_TOLERANCE, ERROR_TOLERANCE] } else { [F32_TOLERANCE; 2] };
        let outcomes = case.train(Backend { kind, ..Backend::new(Device::Cpu) });
        assert_eq!(outcomes.len(), references.len());
        let mut largest = [0f64; 4];
        for (update, (ours, theirs)) in outcomes.iter().zip(references).enumerate() {
            assert!(ours.gradients.keys().eq(theirs.gradients.keys()) && ours.weights.keys().eq(theirs.weights.keys()));
            let what = |part: &str| format!("{name} in {kind:?}, update {update}, {part}");
            let differences = [
                compare(&what("metrics"), [&ours.metrics, &theirs.metrics], tolerance),
                compare(&what("gradients"), [&ours.gradients, &theirs.gradients], tolerance),
                compare(&what("weights"), [&ours.weights, &theirs.weights], tolerance),
                compare(&what("TD errors"), [&ours.errors, &theirs.errors], error_tolerance),
            ];
            largest.iter_mut().zip(differences).for_each(|(largest, difference)| *largest = largest.max(difference));
        }
        let [metrics, gradients, weights, errors] = largest;
        println!(
            "{name} in {kind:?}: losses {metrics:.0e}, gradients {gradients:.0e}, weights {weights:.0e}, TD errors {errors:.0e}"
        );
    }
}

const BOTH: &[Kind] = &[Kind::Double, Kind::Float];

#[test]
fn dqn_makes_the_updates_of_stable_baselines3() {
    check("DQN", BOTH);
}

#[test]
fn sac_makes_the_updates_of_stable_baselines3() {
    check("SAC", BOTH);
    check("n-step SAC", BOTH);
}

#[test]
fn sac_clamps_its_deviation_as_stable_baselines3_does() {
    // tanh saturates here, and f32 has too few digits for `1 - action^2`.
    check("SAC at the largest deviation", &[Kind::Double]);
}

#[test]
fn double_dqn_with_n_steps_masks_and_importance_weights_matches_rlax() {
    check("double DQN", BOTH);
}

#[test]
fn r2d2_matches_rlax() {
    ["R2D2", "R2D2 with a GRU and no burn-in", "R2D2 with large values"].iter().for_each(|name| check(name, BOTH));
}
