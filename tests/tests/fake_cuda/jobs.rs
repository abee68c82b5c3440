//! Every kind of job trains on GPUs with no detector firing, on the GPUs that it was given, and with a known number of
//! synchronizations in each update. A new algorithm, encoder or placement needs one row in the table.

use std::{collections::BTreeSet, fs, sync::LazyLock};

use rljob_config::defaults::ALGORITHMS;
use rljob_tests::{
    fake_cuda::{FakeCuda, assert_no_errors, events, synchronizations_per_update},
    local::{Run, python},
    programs::{repository, succeed},
};
use serde_json::Value;

use crate::CARTPOLE;

/// Settings for four small updates on one GPU. Each row's settings are applied after these.
const BASE: [&str; 5] = [
    "learners.gpus=1",
    "training={unrollLength: 8, batchSize: 64}",
    "actors={replicas: 1, envsPerActor: 8}",
    "stop={envSteps: 256}",
    "backoffLimit=0",
];

/// PPO with four optimizer steps in each update.
const PPO: &str = "algorithm={ppo: {epochs: 2, minibatches: 2}}";
/// A batch of these images is large enough to be uploaded on the copy stream.
const IMAGES: &str = "environment={id: Synthetic-v0, kwargs: {observationShape: [4, 84, 84], stacksFrames: true}}";
const SERIES: &str = "environment={id: Synthetic-v0, kwargs: {observationShape: [40, 2]}}";
const ON_ACTOR: &str = "inference.location=actor";
/// With these settings an agent with replay makes one update for each collected batch, and overwrites old steps.
const REPLAY: &str = "replay={capacity: 128, minSize: 1, samplesPerInsert: 1}";
/// The target network is copied in every second update.
const DQN: &str = "algorithm={dqn: {targetUpdatePeriod: 2}}";
const R2D2: &str = "algorithm={r2d2: {targetUpdatePeriod: 2, burnIn: 4, previousReward: true}}";
const SAC: &str = "algorithm={sac: {}}";
const DREAMER: &str = "algorithm={dreamer: {horizon: 2}}";
const DIRECTOR: &str = "algorithm={director: {horizon: 4, goalSteps: 2}}";
const PIXELS: &str = "environment={id: PinPad-v0, kwargs: {pixels: true}}";
const PENDULUM: &str = "environment.id=Pendulum-v1";
/// No native environment has both images and Box actions.
const IMAGES_AND_BOX_ACTIONS: &str = "environment={factory: 'tasks:Steering'}";
const MASKED_ACTIONS: &str = "environment={factory: 'tasks:Masked'}";
const PYTHON_PPO: &str = "algorithm={python: {factory: 'ppo:PPO', kwargs: {epochs: 2, minibatches: 2}}}";
const PYTHON_DQN: &str = "algorithm={python: {factory: 'dqn:DQN', kwargs: {target_update_period: 2}}}";
const PYTHON_RECURRENT: &str = "algorithm={python: {factory: 'agents:Recurrent'}}";
/// `{encoder}` stands for the file that `tests/gpu/encoder.py` saves.
const OWN_ENCODER: &str = "model.encoderFile={encoder}";

struct Job {
    /// How often each rank waits for its GPU in an update: once to read each optimizer step's gradient norm and
    /// metrics, or all of PPO's together, and with several ranks once for each all-reduce. Dreamer also reads its returns, and Director its returns and its entropies.
    /// An agent in Python also waits for the metrics and
    /// priorities that it returns, and wherever its own code reads a tensor.
    synchronizations: u32,
    /// The GPUs that each learner infers and trains on, and those that the actor uses, by each worker's local index.
    placement: &'static str,
    settings: &'static [&'static str],
}

macro_rules! jobs {
    ($($name:ident: $synchronizations:expr, $placement:expr, $settings:expr;)*) => {
        const JOBS: &[Job] = &[$(Job { synchronizations: $synchronizations, placement: $placement, settings: &$settings }),*];
        $(
            #[test]
            fn $name() {
                check(Job { synchronizations: $synchronizations, placement: $placement, settings: &$settings });
            }
        )*
    };
}

const ONE_GPU: &str = "infer 0, train 0";

jobs! {
    impala: 1, ONE_GPU, ["algorithm={impala: {}}", "model={encoder: mlp, memory: none}", "training.precision=f32"];
    ppo: 1, ONE_GPU, [PPO];
    asynchronous_ppo: 1, ONE_GPU, [PPO, "algorithm.ppo.maxPolicyLag=2", "algorithm.ppo.klPenalty={}"];
    a2c: 1, ONE_GPU, ["algorithm={a2c: {}}"];
    a3c: 1, "train 0", ["algorithm={a3c: {}}"];
    rms_prop: 1, ONE_GPU, ["training.optimizer={rmsProp: {momentum: 0.5}}"];
    normalizers: 1, ONE_GPU, ["training.normalizeObservations=true", "training.normalizeReturns=true"];
    continuous_actions: 1, ONE_GPU, [PPO, "environment.id=Pendulum-v1", "model.valueNetwork=separate"];
    deterministic: 1, ONE_GPU, ["training.deterministic=true"];
    evaluation: 1, ONE_GPU, ["evaluation={environments: 1}"];

    nature_cnn: 1, ONE_GPU, [IMAGES, "model.encoder=natureCnn"];
    impala_resnet: 1, ONE_GPU, [IMAGES, "model.encoder=impalaResnet", "training.microBatchSize=40"];
    causal_conv: 1, ONE_GPU, [SERIES, "model.encoder=causalConv"];
    automatic_encoder: 1, ONE_GPU, [IMAGES, PPO, "model.encoder=auto", "training.normalizeObservations=true"];
    lstm: 1, ONE_GPU, ["model.memory=lstm"];
    gru: 1, ONE_GPU, [PPO, "model.memory=gru"];
    tf32: 1, ONE_GPU, [IMAGES, "training.precision=tf32"];
    bf16: 1, ONE_GPU, [IMAGES, "training.precision=bf16", "model.memory=lstm"];
    own_encoder: 1, ONE_GPU, [OWN_ENCODER];
    own_encoder_in_bf16: 1, ONE_GPU, [OWN_ENCODER, "training.precision=bf16"];
    own_encoder_on_single_rows: 1, ONE_GPU, [OWN_ENCODER, "training.unrollLength=1", "training.microBatchSize=1"];
    own_encoder_on_two_ranks: 6, "infer 0, train 1 2", [OWN_ENCODER, PPO, "learners.gpus=3"];

    first_gpu_infers: 2, "infer 0, train 1 2 3", ["learners.gpus=4"];
    inference_on_cpus: 2, "train 0 1", ["learners.gpus=2", "inference.device=cpu"];
    shared_gpu: 2, "infer 0, train 0 1", ["learners.gpus=2", "inference.device=sharedGpu"];
    dedicated_gpu: 1, "infer 0, train 1", ["learners.gpus=2", "inference.device=dedicatedGpu"];
    named_gpus: 1, "infer 0 1 2, train 3", ["learners.gpus=4", "inference.gpuIndices=[0, 1, 2]", "training.gpuIndices=[3]"];
    gpu_of_two_processes: 2, "infer 1, train 0 1", ["learners.gpus=2", "inference.gpuIndices=[1]", "training.gpuIndices=[0, 1]"];
    two_learners: 2, "infer 0, train 1", [IMAGES, "learners={replicas: 2, gpus: 2}"];
    two_learners_of_two_ranks: 6, "train 0 1", [PPO, "learners={replicas: 2, gpus: 2}", "inference.device=cpu"];
    a_rank_with_no_share: 2, "train 0 1 2", ["learners.gpus=3", "inference.device=cpu", "training.unrollLength=32"];

    actor_infers_on_a_gpu: 1, "train 0, actor 0", [ON_ACTOR, "actors.gpus=0.25", "model.memory=lstm", IMAGES];
    actor_shares_the_learners_gpu: 1, "train 0, actor 0", [ON_ACTOR, "actors.gpus=0.25", "actors.gpuIndices=[0]"];
    actor_evaluates_on_a_gpu: 1, "train 0, actor 0", [ON_ACTOR, "actors.gpus=0.5", "evaluation={environments: 1}"];
    a3c_on_an_actors_gpu: 1, "train 0, actor 0", ["algorithm={a3c: {}}", "actors.gpus=0.5", OWN_ENCODER];
    actors_gpu_only_renders: 1, ONE_GPU, ["actors.gpus=0.5"];

    dqn: 1, ONE_GPU, [DQN, REPLAY, "training.normalizeObservations=true", "evaluation={environments: 1}"];
    dqn_on_images_and_two_ranks: 2, "infer 0, train 1 2", [DQN, REPLAY, IMAGES, "learners.gpus=3"];
    dqn_on_an_actors_gpu: 1, "train 0, actor 0", [DQN, REPLAY, MASKED_ACTIONS, ON_ACTOR, "actors.gpus=0.5"];
    r2d2: 1, ONE_GPU, [R2D2, REPLAY, MASKED_ACTIONS, "training.microBatchSize=24"];
    r2d2_on_two_learners: 2, "infer 0, train 1", [R2D2, REPLAY, "model.memory=gru", "learners={replicas: 2, gpus: 2}"];
    r2d2_on_images_and_an_actors_gpu: 1, "train 0, actor 0", [R2D2, REPLAY, IMAGES, ON_ACTOR, "actors.gpus=0.5", "training.precision=bf16"];
    sac: 2, ONE_GPU, [SAC, REPLAY, IMAGES_AND_BOX_ACTIONS, "training.precision=bf16"];
    sac_on_two_ranks: 4, "infer 0, train 1 2", [SAC, REPLAY, PENDULUM, "learners.gpus=3", "replay.priorityExponent=0.5"];
    sac_on_an_actors_gpu: 2, "train 0, actor 0", [SAC, REPLAY, PENDULUM, ON_ACTOR, "actors.gpus=0.5"];
    dreamer: 2, ONE_GPU, [DREAMER, REPLAY, PIXELS, "training.precision=bf16", "training.microBatchSize=24"];
    dreamer_on_two_ranks: 3, "infer 0, train 1 2", [DREAMER, REPLAY, PENDULUM, "learners.gpus=3"];
    dreamer_on_an_actors_gpu: 2, "train 0, actor 0", [DREAMER, REPLAY, MASKED_ACTIONS, ON_ACTOR, "actors.gpus=0.5"];
    director: 3, ONE_GPU, [DIRECTOR, REPLAY, PIXELS, "training.precision=bf16", "training.microBatchSize=24"];
    director_on_two_ranks: 4, "infer 0, train 1 2", [DIRECTOR, REPLAY, MASKED_ACTIONS, "learners.gpus=3"];

    python_ppo_on_two_ranks: 13, "infer 0, train 1 2", [PYTHON_PPO, PENDULUM, "learners.gpus=3"];
    python_dqn_on_images: 3, ONE_GPU, [PYTHON_DQN, REPLAY, IMAGES, "replay.priorityExponent=0.5"];
    python_recurrent_on_an_actors_gpu: 4, "train 0, actor 0", [PYTHON_RECURRENT, ON_ACTOR, "actors.gpus=0.5"];
}

static ENCODER: LazyLock<String> = LazyLock::new(|| {
    let path = format!("{}/fake-cuda-encoder.pt", env!("CARGO_TARGET_TMPDIR"));
    succeed(python().args(["tests/gpu/encoder.py", &path]));
    path
});

fn check(job: Job) {
    let Some(cuda) = FakeCuda::new() else { return };
    let substitute = |setting: &&str| match *setting {
        OWN_ENCODER => setting.replace("{encoder}", &ENCODER),
        other => other.into(),
    };
    let settings: Vec<_> = BASE.iter().chain(job.settings).map(substitute).collect();
    let mut rljob = cuda.rljob();
    let folders = ["tests/tests/fake_cuda", "examples/python-agents"].map(|folder| repository().join(folder));
    rljob.env("PYTHONPATH", std::env::join_paths(folders).unwrap());
    let mut run = Run::start_with(rljob, CARTPOLE, &settings.iter().map(String::as_str).collect::<Vec<_>>());
    let summary = run.complete();
    assert_no_errors(&run);
    assert!(summary["updates"] == 4 && summary["skippedUpdates"] == 0, "{summary}");

    let learners = ["learner-0", "learner-1"].map(|learner| run.log(learner));
    for log in learners.iter().filter(|log| !log.is_empty()) {
        assert_eq!(placement(&run, log), job.placement);
        for (device, counts) in synchronizations_per_update(log) {
            assert_eq!(counts, [job.synchronizations; 3], "synchronizations of {device}");
        }
    }
    for log in learners.iter().chain([&run.log("actor-0")]) {
        assert!(!log.contains("Warning"), "libtorch warned:\n{log}");
        assert!(!log.contains("which is slower"), "an optimization was given up:\n{log}");
    }
}

/// Returns the observed placement in the format of [`Job::placement`]. Also checks that no process has a context on a
/// GPU that it does not use.
fn placement(run: &Run, learner: &str) -> String {
    let actor = run.log("actor-0");
    let infers = events(learner, "synchronise").filter(|(thread, _)| *thread == "inference").map(|(_, device)| device);
    let infers: BTreeSet<_> = infers.collect();
    let trains: Vec<_> = synchronizations_per_update(learner).into_keys().collect();
    let in_first_process: BTreeSet<_> = infers.iter().chain(trains.first()).copied().collect();
    let mut expected: Vec<_> = in_first_process.into_iter().chain(trains.iter().skip(1).copied()).collect();
    let mut contexts: Vec<_> = events(learner, "context").map(|(_, device)| device).collect();
    expected.sort_unstable();
    contexts.sort_unstable();
    assert_eq!(contexts, expected, "contexts");

    let acts: BTreeSet<_> = events(&actor, "synchronise").map(|(_, device)| device).collect();
    let uses = [("infer", Vec::from_iter(infers)), ("train", trains), ("actor", Vec::from_iter(acts))];
    let used = uses.iter().filter(|(_, devices)| !devices.is_empty());
    used.map(|(work, devices)| format!("{work} {}", devices.join(" ").replace("cuda:", "")))
        .collect::<Vec<_>>()
        .join(", ")
}

#[test]
fn the_table_has_every_algorithm_encoder_memory_precision_and_choice_of_device() {
    let schema: Value =
        serde_json::from_slice(&fs::read(repository().join("crds/rljob.schema.json")).unwrap()).unwrap();
    let settings: Vec<_> = JOBS.iter().flat_map(|job| job.settings).map(|setting| setting.replace(": ", "=")).collect();
    let mut wanted: Vec<_> =
        ALGORITHMS.iter().map(|algorithm| format!("algorithm={{{}=", algorithm.algorithm)).collect();
    for (section, name) in
        [("model", "encoder"), ("model", "memory"), ("training", "precision"), ("inference", "device")]
    {
        let choices =
            schema["properties"]["spec"]["properties"][section]["properties"][name]["enum"].as_array().unwrap();
        wanted.extend(choices.iter().filter_map(Value::as_str).map(|choice| format!("{name}={choice}")));
    }
    // `auto` is the default, so every job that names no device covers it.
    wanted.retain(|choice| choice != "device=auto" && !settings.iter().any(|setting| setting.contains(choice)));
    assert_eq!(wanted, [""; 0]);
}

#[test]
fn pong_trains_on_two_learners_with_no_detector_firing() {
    let Some(cuda) = FakeCuda::new() else { return };
    let settings = ["learners={replicas: 2, gpus: 2}", "actors.envsPerActor=16", "stop={envSteps: 2048}"];
    let mut run = cuda
        .start("examples/gpus/auto.yaml", &[&settings[..], &["actors.replicas=1", "training.batchSize=512"]].concat());
    let summary = run.complete();
    assert_no_errors(&run);
    assert!(summary["updates"] == 4 && summary["skippedUpdates"] == 0 && summary["learnerRestarts"] == 0, "{summary}");
    assert_eq!(placement(&run, &run.log("learner-1")), "infer 0, train 1");
}
