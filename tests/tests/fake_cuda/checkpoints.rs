//! What a job learns does not depend on where it trains.

use rljob_config::settings::Precision;
use rljob_core::arrays::Values;
use rljob_tests::{
    fake_cuda::{FakeCuda, assert_no_errors},
    local::{Run, read_checkpoint},
};

use crate::CARTPOLE;

const JOB: [&str; 4] = [
    "training={unrollLength: 8, batchSize: 96, deterministic: true, normalizeObservations: true, precision: f32}",
    "model.memory=lstm",
    "actors={replicas: 1, envsPerActor: 12}",
    "stop={envSteps: 288}",
];

/// Returns the weights and the optimizer's state in the newest checkpoint.
fn saved_state(run: &Run) -> Vec<f64> {
    let state = read_checkpoint(run.checkpoints().last().unwrap()).state_dict;
    let arrays = state.weights.into_values().chain(state.optimizer.into_values());
    let numbers = |values: Values| match values.as_slice::<f32>() {
        Some(values) => values.iter().copied().map(f64::from).collect(),
        None => values.as_slice::<f64>().unwrap().to_vec(),
    };
    arrays.flat_map(|array| numbers(array.values)).collect()
}

fn largest_difference(left: &[f64], right: &[f64]) -> f64 {
    assert_eq!(left.len(), right.len());
    left.iter().zip(right).map(|(left, right)| (left - right).abs()).max_by(f64::total_cmp).unwrap()
}

#[test]
fn a_job_that_moves_between_gpus_and_the_cpu_learns_what_one_on_the_cpu_does() {
    let Some(cuda) = FakeCuda::new() else { return };
    let mut on_cpu = cuda.start(CARTPOLE, &JOB);
    let mut moving = cuda.start(CARTPOLE, &[&JOB[..], &["learners.gpus=1"]].concat());
    for (updates, next) in [(3, Some("learners.gpus=0")), (6, Some("learners.gpus=3")), (9, None)] {
        assert!(on_cpu.complete()["updates"] == updates && moving.complete()["updates"] == updates);
        let difference = largest_difference(&saved_state(&on_cpu), &saved_state(&moving));
        assert!(difference < 1e-4, "{difference} after {updates} updates");
        if let Some(placement) = next {
            let limit = format!("stop.envSteps={}", (updates + 3) * 96);
            on_cpu.resume_with(cuda.rljob(), &[&JOB[..], &[&limit]].concat());
            moving.resume_with(cuda.rljob(), &[&JOB[..], &[&limit, placement]].concat());
        }
    }
    assert_eq!(moving.log("learner-0").matches("resuming from").count(), 2);
    assert_no_errors(&moving);
}

#[test]
fn each_precision_takes_effect_and_stays_close_to_f32() {
    let Some(cuda) = FakeCuda::new() else { return };
    let [f32, again, tf32, bf16] = ["f32", "f32", "tf32", "bf16"].map(|precision| {
        let overrides = ["learners.gpus=1", "stop.envSteps=96", &format!("training.precision={precision}")];
        let mut run = cuda.start(CARTPOLE, &[&JOB[..], &overrides].concat());
        run.complete();
        assert_no_errors(&run);
        saved_state(&run)
    });
    assert_eq!(f32, again);
    let [tf32, bf16] = [tf32, bf16].map(|other| largest_difference(&f32, &other));
    assert!(0. < tf32 && tf32 < bf16 && bf16 < 1e-2, "{tf32} and {bf16}");
}

#[test]
fn gpus_have_defaults_of_their_own_and_a_run_keeps_its_batch_size_when_it_moves() {
    let Some(cuda) = FakeCuda::new() else { return };
    let trained_with = |run: &mut Run| {
        run.complete();
        let training = read_checkpoint(run.checkpoints().last().unwrap()).state.settings.training;
        (training.batch_size, training.precision)
    };
    for (gpus, size) in [([1, 0], 2048), ([0, 1], 512)] {
        let precision = gpus.map(|gpus| if gpus > 0 { Precision::Tf32 } else { Precision::F32 });
        let [first, second] = gpus.map(|gpus| format!("learners.gpus={gpus}"));
        let mut run = cuda.start(CARTPOLE, &[&first, "stop={envSteps: 2048}"]);
        assert_eq!(trained_with(&mut run), (size, precision[0]));
        run.resume_with(cuda.rljob(), &[&second, "stop={envSteps: 4096}"]);
        assert_eq!(trained_with(&mut run), (size, precision[1]));
        assert_no_errors(&run);
    }
}
