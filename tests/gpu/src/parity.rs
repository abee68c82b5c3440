//! Compares updates and actions on a CPU and on the device. If the device is a CPU too, it runs the operations that a
//! GPU would.

use std::thread;

use anyhow::{Context, Result, anyhow, ensure};
use rljob_agent::{Agent, Backend, greedy_policy};
use rljob_config::Settings;
use rljob_core::{
    counters::Counters,
    seed::Key,
    space::{Dtype, Space, Spaces},
};
use rljob_torch::{
    SingleRank,
    device::{StreamPurpose, set_thread_stream},
};
use serde_json::{Value, json};
use tch::{Device, Kind, Tensor};

use crate::jobs::{array, batch, require_optimizations, settings};

const UPDATES: u64 = 3;

pub fn measure(device: Device, encoder_file: &str) -> Result<Value> {
    let (vector, image) = (array(Dtype::F32, &[8]), array(Dtype::U8, &[4, 36, 36]));
    let (choice, torques) = (Space::Discrete(4), Space::symmetric(&[1., 1.]));
    let (frames, cartpole) = (array(Dtype::U8, &[4, 112, 112]), array(Dtype::F32, &[4]));
    let cases = [
        ("f32", "impala", json!({}), &vector, &choice),
        ("f32", "ppo", json!({"memory": "gru"}), &vector, &torques),
        ("f64", "impala", json!({"encoder": "impalaResnet", "memory": "lstm"}), &image, &choice),
        ("f64", "ppo", json!({"encoder": "natureCnn", "hidden": [32]}), &image, &choice),
        // Each micro-batch of these frames is large enough to be uploaded on the copy stream.
        ("f64", "impala", json!({"encoder": "natureCnn", "hidden": [32]}), &frames, &choice),
        ("f64", "a2c", json!({"encoder": "causalConv"}), &array(Dtype::F32, &[40, 2]), &torques),
        ("f32", "dqn", json!({"hidden": [32]}), &vector, &choice),
        ("f32", "r2d2", json!({"memory": "gru"}), &vector, &choice),
        ("f32", "sac", json!({"hidden": [32]}), &vector, &torques),
        ("f64", "dqn", json!({"encoder": "natureCnn", "hidden": [32]}), &image, &choice),
        ("f64", "r2d2", json!({"encoder": "natureCnn", "hidden": [32], "memory": "lstm"}), &image, &choice),
        ("f64", "sac", json!({"encoder": "natureCnn", "hidden": [32]}), &image, &torques),
    ];
    let mut largest = json!({"f32": 0., "f64": 0., "acting": 0., "priorities": 0.});
    for (precision, algorithm, model, observation, action) in cases {
        let training = json!({"unrollLength": 8, "batchSize": 64, "microBatchSize": 24, "normalizeObservations": true});
        // The last update uses a target network that has been copied.
        let options = match algorithm {
            "dqn" => json!({"targetUpdatePeriod": UPDATES - 1}),
            "r2d2" => json!({"targetUpdatePeriod": UPDATES - 1, "burnIn": 4}),
            _ => json!({}),
        };
        let settings = settings(json!({"algorithm": {algorithm: options}, "model": model, "training": training}))?;
        let spaces = Spaces::new(observation.clone(), action.clone());
        let kind = if precision == "f64" { Kind::Double } else { Kind::Float };
        let (reference, reference_errors) = train(&settings, &spaces, Backend { kind, ..Backend::new(Device::Cpu) })?;
        let (candidate, errors) = train(&settings, &spaces, Backend { kind, ..Backend::without_kernels(device) })?;
        let acted = act(&settings, &spaces, &reference, Device::Cpu)? - act(&settings, &spaces, &candidate, device)?;
        let mut differences = vec![(precision, parameters(&reference)? - parameters(&candidate)?), ("acting", acted)];
        if settings.replay.is_some() {
            differences.push(("priorities", reference_errors - errors));
        }
        for (name, difference) in differences {
            record(&mut largest, name, &difference).with_context(|| format!("{algorithm} with {model}"))?;
        }
    }

    for algorithm in ["dreamer", "director"] {
        // Their optimizer magnifies the rounding of f32, and rounding can change a draw.
        let training = json!({"unrollLength": 4, "batchSize": 16, "microBatchSize": 12});
        let settings = settings(json!({"algorithm": {algorithm: {"horizon": 8}}, "training": training}))?;
        let (spaces, kind) = (Spaces::new(image.clone(), torques.clone()), Kind::Double);
        let (reference, _) = train(&settings, &spaces, Backend { kind, ..Backend::new(Device::Cpu) })?;
        let (candidate, _) = train(&settings, &spaces, Backend { kind, ..Backend::without_kernels(device) })?;
        record(&mut largest, "f64", &(parameters(&reference)? - parameters(&candidate)?)).context(algorithm)?;
    }

    // Dropout draws different numbers on each device, so a user's encoder trains only on the CPU and acts on both.
    let settings = settings(json!({"model": {"encoderFile": encoder_file}}))?;
    let spaces = Spaces::new(cartpole, choice);
    let (agent, _) = train(&settings, &spaces, Backend::new(Device::Cpu))?;
    let acted = act(&settings, &spaces, &agent, Device::Cpu)? - act(&settings, &spaces, &agent, device)?;
    record(&mut largest, "acting", &acted).context("a user's encoder")?;
    require_optimizations(&agent)?;
    Ok(largest)
}

fn record(largest: &mut Value, name: &str, difference: &Tensor) -> Result<()> {
    let difference = difference.abs().max().double_value(&[]);
    ensure!(difference.is_finite(), "the difference in {name} is {difference}");
    largest[name] = json!(difference.max(largest[name].as_f64().unwrap_or_default()));
    Ok(())
}

/// Returns the trained agent, and the TD errors from which replay would compute priorities.
fn train(settings: &Settings, spaces: &Spaces, backend: Backend) -> Result<(Agent, Tensor)> {
    let mut agent = Agent::new(settings, spaces, backend)?;
    let mut errors = Vec::new();
    for updates in 0..UPDATES {
        let batch = batch(&agent, settings, spaces, updates);
        let update = agent.update(&batch, 0, Counters { updates, ..Counters::default() }, &mut SingleRank)?;
        ensure!(update.skipped.is_none(), "{update:?}");
        // A step that is not trained on has NaN.
        errors.extend(update.errors.into_iter().filter(|error| !error.is_nan()));
    }
    let has_priorities = settings.replay.is_some() && settings.world_model().is_none();
    ensure!(errors.is_empty() != has_priorities, "the updates gave {} TD errors", errors.len());
    Ok((agent, Tensor::from_slice(&errors)))
}

fn parameters(agent: &Agent) -> Result<Tensor> {
    let arrays = agent.named_parameters()?.into_iter().map(|(_, array)| array.flatten(0, -1).to(Device::Cpu));
    Ok(Tensor::cat(&arrays.collect::<Vec<_>>(), 0))
}

/// Returns the policy's recurrent state, and its log-probabilities or, with replay, its greedy actions. Inference uses a
/// separate thread and stream, as in a learner.
fn act(settings: &Settings, spaces: &Spaces, agent: &Agent, device: Device) -> Result<Tensor> {
    let (snapshot, batch) = (agent.snapshot()?, batch(agent, settings, spaces, UPDATES));
    let keys = vec![Key(0); batch.observations.len() / batch.schema.observation_bytes];
    let infer = || {
        set_thread_stream(device, StreamPurpose::Inference)?;
        let mut policy = greedy_policy(settings, spaces, device)?;
        let mut state = vec![0.; keys.len() * policy.schema().state_size];
        policy.load_snapshot(&snapshot).map_err(|error| anyhow!(error))?;
        let output = policy.act_after_reset(&batch.observations, &keys, &mut state).map_err(|error| anyhow!(error))?;
        let chosen = if settings.replay.is_some() { &output.actions } else { output.extras.get("log_prob") };
        Ok(Tensor::from_slice(&[chosen, &state].concat()))
    };
    thread::scope(|scope| scope.spawn(infer).join().expect("inference does not panic"))
}
