//! Users' PyTorch modules as encoders. `encoders.py` saves them, with the project's Python environment.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::{LazyLock, Mutex, MutexGuard, PoisonError},
};

use rljob_agent::{Agent, AgentError, Backend, device_reads, greedy_policy, policy};
use rljob_config::settings::{Activation, Algorithm, Memory, Precision, Settings};
use rljob_core::{
    counters::Counters,
    policy::PolicyOutput,
    seed::Key,
    space::{ACTION_MASK, Dtype, Space, Spaces},
    unrolls::Unrolls,
};
use rljob_torch::SingleRank;
use serde::Deserialize;
use tch::{Device, Kind, Tensor};

use crate::{
    collector::{Collector, Task, batches, pack, trained},
    jobs::*,
    learning::{guess, quick, solves},
    padding::padding,
    ranks::{same_from_replay_on_any_ranks, train},
};

static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
    let (here, folder) =
        (Path::new(env!("CARGO_MANIFEST_DIR")), Path::new(env!("CARGO_TARGET_TMPDIR")).join("encoders"));
    fs::remove_dir_all(&folder).ok();
    fs::create_dir_all(&folder).unwrap();
    let mut python = Command::new(here.join("../../.venv/bin/python"));
    python.arg(here.join("tests/agent/encoders.py")).arg(&folder).env("PYTHONPATH", here.join("../python"));
    let output = python.output().expect("`make build` makes the Python environment");
    assert!(output.status.success() && output.stderr.is_empty(), "{}", String::from_utf8_lossy(&output.stderr));
    folder
});

#[derive(Deserialize)]
struct Expected {
    features: Vec<f64>,
    refusals: BTreeMap<String, String>,
}

fn expected() -> Expected {
    serde_json::from_slice(&fs::read(FOLDER.join("facts.json")).unwrap()).unwrap()
}

/// Updates with a user's encoder, and exports, seed libtorch's generator, of which the process has one.
pub fn lock_generator() -> MutexGuard<'static, ()> {
    static LOCK: Mutex<()> = Mutex::new(());
    LOCK.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn with(name: &str, mut settings: Settings) -> Settings {
    settings.model.encoder_file = Some(FOLDER.join(format!("{name}.pt")).display().to_string());
    settings
}

fn vector() -> Spaces {
    choice(array(Dtype::F32, &[3]))
}

fn real_actions() -> Spaces {
    Spaces::new(vector().observation, Space::symmetric(&[1., 1.]))
}

/// Returns a space whose keys are in another order than in the file.
fn nested() -> Space {
    let parts = vec![Space::Discrete(4), Space::MultiDiscrete(vec![2, 3]), array(Dtype::F64, &[2, 2])];
    dict([
        ("parts", Space::Tuple(parts)),
        ("image", array(Dtype::U8, &[1, 3, 3])),
        (ACTION_MASK, Space::MultiBinary(2)),
    ])
}

/// Returns the buffers of `batch_norm.pt`: 3 means, 3 variances, the passes and the rows that it has seen.
fn buffers(weights: &[f32]) -> Vec<f64> {
    weights[weights.len() - 10..][..8].iter().map(|&value| value.into()).collect()
}

fn act(settings: &Settings, spaces: &Spaces, weights: &[f32], observation: &[u8]) -> PolicyOutput {
    let mut policy = greedy_policy(settings, spaces, Device::Cpu).unwrap();
    policy.load(weights).unwrap();
    policy.act_after_reset(observation, &[Key(0)], &mut []).unwrap()
}

#[test]
fn a_nested_observation_gives_the_features_that_pytorch_gives() {
    let action = Space::Tuple(vec![Space::symmetric(&[1.; 18]), Space::Discrete(2)]);
    let (settings, spaces) = (with("nested", settings(A2C)), Spaces::new(nested(), action));
    let agent = agent(&settings, &spaces);
    let mut arrays: BTreeMap<_, _> = agent.named_parameters().unwrap().into_iter().collect();
    arrays.get_mut("policy.weight").unwrap().copy_(&Tensor::eye_m(20, 18, (Kind::Float, Device::Cpu)));
    let observation = [
        pack(Dtype::I64, [3., 1., 2.]),
        pack(Dtype::F64, [1., -2., 0.5, 4.]),
        pack(Dtype::U8, (0..9).map(|at| f64::from(30 * at))),
        pack(Dtype::I8, [0., 1.]),
    ];
    let actions = act(&settings, &spaces, &agent.weights().unwrap(), &observation.concat()).actions;
    let actions: Vec<_> = actions.into_iter().map(f64::from).collect();
    assert!(distance(&actions[..18], &expected().features) < 1e-6, "{actions:?}");
    assert_eq!(actions[18], 1., "the mask forbids the first choice");

    let has = |name: &str| arrays.contains_key(format!("tower.encoder.{name}").as_str());
    assert!(has("first.weight") && !has("second.weight"), "tied weights are one array");
    assert!(!has("image.weight"), "frozen weights are not trained");
}

#[test]
fn without_dropout_or_batch_norm_it_replays_exactly_and_is_the_same_on_any_ranks() {
    let _lock = lock_generator();
    let (mut settings, spaces) = (with("nested", normalized(PPO)), choice(nested()));
    (settings.model.memory, settings.model.separate_value) = (Memory::Lstm, true);
    let (mut trained, mut collector) = (agent(&settings, &spaces), Collector::new(Task::noise(&spaces), &settings));
    let mut batches = Vec::new();
    for update in 0..4 {
        batches.push(collector.collect(&trained));
        let outcome = trained.update(&batches[update], 0, counters(&settings, update), &mut SingleRank).unwrap();
        assert!(metric(&outcome, "losses/lag_kl") < 1e-11);
    }
    let first = agent(&settings, &spaces);
    for ((name, before), (_, after)) in
        first.named_parameters().unwrap().iter().zip(trained.named_parameters().unwrap())
    {
        assert_eq!(before.equal(&after), name.contains("unused"), "{name}");
    }
    let split = train(&settings, &spaces, Kind::Float, &batches, &[2, 0, 5]);
    assert!(distance(&split.parameters, &parameters(&trained)) < 1e-5);
}

#[test]
fn the_agents_with_replay_train_it_and_are_the_same_on_any_ranks() {
    let _lock = lock_generator();
    // The nested encoder reads an action mask, which SAC cannot have.
    let cases =
        [(DQN, "nested", choice(nested())), (R2D2, "nested", choice(nested())), (SAC, "linear", real_actions())];
    for (algorithm, name, spaces) in cases {
        let settings = with(name, settings(algorithm));
        let [before, after] = [0, 2].map(|updates| trained(&settings, &spaces, updates).named_parameters().unwrap());
        assert!(before.iter().any(|(name, _)| name.contains(".torso.encoder.")));
        for ((name, before), (_, after)) in before.iter().zip(&after) {
            assert_eq!(before.equal(after), name.contains("unused"), "{name}");
        }
        // The trace of the nested encoder's GRU makes its first state in f32.
        same_from_replay_on_any_ranks(settings, &spaces, Kind::Float, 1e-5);
    }
}

#[test]
fn with_replay_only_trained_steps_count_in_the_buffers_and_the_target_gets_them() {
    let _lock = lock_generator();
    let cases =
        [(DQN, vector(), &["online"][..]), (R2D2, vector(), &["online"]), (SAC, real_actions(), &["actor", "critics"])];
    for (algorithm, spaces, groups) in cases {
        let settings = with("batch_norm", settings(algorithm));
        let weights = state(&trained(&settings, &spaces, 3)).weights;
        let buffers = |group: &str| floats(&weights[&format!("{group}.encoder.buffers")]);
        for group in groups {
            assert_eq!(buffers(group)[6], 3., "{group} makes one pass in training mode in each update");
        }
        assert_eq!(buffers("target"), buffers(groups.last().unwrap()));
    }
}

#[test]
fn an_encoder_that_does_nothing_trains_exactly_as_the_mlp() {
    let _lock = lock_generator();
    let mut plain = normalized(IMPALA);
    (plain.model.hidden, plain.model.activation) = (Some(vec![5]), Some(Activation::Tanh));
    let batches = batches(&plain, &vector(), 3);
    // With f64, neither agent uses a kernel.
    let [own, plain] = [with("identity", plain.clone()), plain]
        .map(|settings| train(&settings, &vector(), Kind::Double, &batches, &[7]));
    assert_eq!((own.parameters, own.updates), (plain.parameters, plain.updates));
}

/// Returns the mean and the unbiased variance of each value, over the steps of `unrolls`.
fn moments(unrolls: &Unrolls) -> Tensor {
    let all = Tensor::from_data_size(&unrolls.observations, &[unrolls.count() as i64, 5, 3], Kind::Float);
    let steps = all.narrow(1, 0, 4).reshape([-1, 3]).to_kind(Kind::Double);
    Tensor::cat(&[steps.mean_dim(0, false, None), steps.var_dim(0, true, false)], 0)
}

#[test]
fn ranks_agree_on_the_mean_of_their_batch_norm_statistics_weighted_by_present_steps() {
    let _lock = lock_generator();
    let mut settings = with("batch_norm", settings(IMPALA));
    let mut batches = batches(&settings, &vector(), 2);
    let mut expected = Tensor::from_slice(&[0., 0., 0., 1., 1., 1.]);
    for batch in &mut batches {
        expected = expected * 0.75 + (moments(&batch.slice(0..2)) * 2. + moments(&batch.slice(2..7)) * 5.) / 7. * 0.25;
        batch.extend(&padding(&batch.schema.clone(), 2), 0..2);
    }
    // Each update adds one pass, and the mean of 8 rows and 20.
    let expected = [Vec::try_from(expected).unwrap(), vec![2., 2. * (2. * 8. + 5. * 20.) / 7.]].concat();
    settings.training.batch_size = 36;
    for shares in [&[2, 7][..], &[2, 6, 1]] {
        let found = buffers(&train(&settings, &vector(), Kind::Float, &batches, shares).weights);
        assert!(distance(&found, &expected) < 1e-5, "{found:?} against {expected:?}");
    }
}

#[test]
fn batch_norm_trains_in_bf16_with_one_wait_for_the_device() {
    let _lock = lock_generator();
    let [full, half] = [Precision::F32, Precision::Bf16].map(|precision| {
        let mut settings = with("batch_norm", settings(IMPALA));
        settings.training.precision = precision;
        let (batch, mut agent) = (&batches(&settings, &vector(), 1)[0], agent(&settings, &vector()));
        let before = device_reads();
        let update = agent.update(batch, 0, counters(&settings, 0), &mut SingleRank).unwrap();
        assert_eq!((update.skipped.as_deref(), device_reads() - before), (None, 1));
        metric(&update, "losses/grad_norm")
    });
    assert!((1e-5..0.1).contains(&(half / full - 1.).abs()), "{half} against {full}");
}

#[test]
fn buffers_reach_policies_and_the_checksum() {
    let _lock = lock_generator();
    let mut settings = with("batch_norm", settings(A2C));
    settings.training.learning_rate.start = 0.;
    let (mut agent, batch) = (agent(&settings, &vector()), batches(&settings, &vector(), 1).remove(0));
    let look = |agent: &Agent| {
        let output = act(&settings, &vector(), &agent.weights().unwrap(), &batch.observations[..12]);
        (parameters(agent), agent.checksum().unwrap(), log_probs(&output))
    };
    let before = look(&agent);
    agent.update(&batch, 0, Counters::default(), &mut SingleRank).unwrap();
    let after = look(&agent);
    assert!(before.0 == after.0 && before.1 != after.1 && before.2 != after.2);
}

#[test]
fn ppo_replays_batch_norm_as_it_acted_and_survives_passes_of_one_row() {
    let _lock = lock_generator();
    let mut settings = with("batch_norm", settings(PPO));
    let Algorithm::Ppo(ppo) = &mut settings.algorithm else { unreachable!() };
    // 8 minibatches of two rows, and 12 of one.
    ppo.minibatches = 20;
    settings.model.separate_value = true;
    let (mut agent, mut collector) = (agent(&settings, &vector()), Collector::new(Task::noise(&vector()), &settings));
    for update in 0..3 {
        let outcome =
            agent.update(&collector.collect(&agent), 0, counters(&settings, update), &mut SingleRank).unwrap();
        assert!(metric(&outcome, "losses/lag_kl") < 1e-11);
    }
    assert_eq!(buffers(&agent.weights().unwrap())[6..], [3. * 2. * 8., 3. * 2. * 16.]);
}

#[test]
fn a_skipped_update_leaves_no_trace_in_the_buffers() {
    let _lock = lock_generator();
    let settings = with("batch_norm", settings(A2C));
    let clean = batches(&settings, &vector(), 1).remove(0);
    let mut poisoned = clean.clone();
    poisoned.observations[..4].copy_from_slice(&f32::NAN.to_le_bytes());
    let run = |batches: &[Unrolls]| train(&settings, &vector(), Kind::Float, batches, &[3, 4]);
    let found = run(&[poisoned, clean.clone()]);
    assert!(found.updates[0].skipped.is_some());
    assert_eq!(found.checksum, run(&[clean]).checksum);
}

#[test]
fn a3c_carries_buffers_from_the_actor_to_the_server() {
    let _lock = lock_generator();
    let [together, apart] = [A2C, A3C].map(|algorithm| with("batch_norm", settings(algorithm)));
    let (mut a2c, mut server) = (agent(&together, &vector()), agent(&apart, &vector()));
    let mut worker = gradient_worker(&apart, &vector(), Device::Cpu).unwrap();
    for batch in batches(&together, &vector(), 3) {
        worker.load(&server.weights().unwrap()).unwrap();
        let gradient = worker.gradient(&batch, Counters::default()).unwrap();
        assert_eq!(worker.gradient(&batch, Counters::default()).unwrap(), gradient, "the actor's own buffers moved");
        server.apply(&gradient, Counters::default()).unwrap();
        a2c.update(&batch, 0, Counters::default(), &mut SingleRank).unwrap();
        assert_eq!(server.checksum().unwrap(), a2c.checksum().unwrap());
    }
    assert_eq!(buffers(&server.weights().unwrap())[6..], [3., 84.]);
}

#[test]
fn dropout_is_off_for_acting_and_seeded_anew_for_each_update() {
    let _lock = lock_generator();
    let settings = with("dropout", settings(A2C));
    let batch = batches(&settings, &vector(), 1).remove(0);
    let weights = agent(&settings, &vector()).weights().unwrap();
    let [first, second] = [(); 2].map(|()| act(&settings, &vector(), &weights, &batch.observations[..12]));
    assert_eq!(first, second);
    let [first, again, later] = [0, 0, 1].map(|update| {
        agent(&settings, &vector()).update(&batch, 0, counters(&settings, update), &mut SingleRank).unwrap()
    });
    assert!(first == again && first != later);
}

#[test]
fn every_algorithm_learns_through_batch_norm_and_dropout() {
    let _lock = lock_generator();
    for (name, algorithm) in
        [IMPALA, PPO, A2C, A3C, DQN, R2D2].into_iter().flat_map(|a| [("batch_norm", a.clone()), ("dropout", a)])
    {
        // Only statistics that have reached the policy bring these values near zero.
        let offset = if name == "batch_norm" { 100. } else { 0. };
        let task = guess(vector().observation, move |cue, rng| {
            pack(Dtype::F32, [rng.normal(), offset + 2. * cue - 1., rng.normal()])
        });
        solves(task, &with(name, quick(algorithm)), 300);
    }
}

#[test]
fn a_file_that_is_missing_damaged_or_for_other_observations_is_refused_with_the_cause() {
    let sound = fs::read(FOLDER.join("dropout.pt")).unwrap();
    let (version, mut flipped, mut future) = (sound.len() - 17, sound.clone(), sound.clone());
    flipped[sound.len() / 2] ^= 1;
    future[version] = 2;
    // The CRC-32 of these nine digits is the standard check value.
    let foreign = [&b"123456789"[..], &0xcbf4_3926_u32.to_le_bytes(), &sound[version..]].concat();
    let files = [
        ("cut", &sound[..sound.len() / 2]),
        ("empty", &[]),
        ("flipped", &flipped),
        ("future", &future),
        ("foreign", &foreign),
    ];
    files.into_iter().for_each(|(name, bytes)| fs::write(FOLDER.join(format!("{name}.pt")), bytes).unwrap());

    let Space::Dict(mut wider) = nested() else { unreachable!() };
    wider.push(("extra".into(), Space::Discrete(2)));
    let cases = [
        ("missing", vector(), "cannot be read: No such file"),
        ("cut", vector(), "is cut short, or was not written by rljob.save_encoder"),
        ("empty", vector(), "is cut short"),
        ("flipped", vector(), "is damaged"),
        ("future", vector(), "has format 2, but this trainer reads format 1"),
        ("foreign", vector(), "does not load"),
        ("dropout", choice(array(Dtype::F32, &[4])), "was saved for observations Box([3], float32);"),
        ("nested", choice(Space::Dict(wider)), "image: Box([1, 3, 3], uint8), parts.0: Discrete(4)"),
    ];
    for (name, spaces, cause) in cases {
        let settings = with(name, settings(A3C));
        let errors = [
            Agent::new(&settings, &spaces, Backend::new(Device::Cpu)).err(),
            policy(&settings, &spaces, Device::Cpu).err(),
            gradient_worker(&settings, &spaces, Device::Cpu).err(),
        ];
        for error in errors {
            let Some(AgentError::Model(text)) = error else { panic!("{name} gave {error:?}") };
            assert!(
                text.contains(cause) && text.contains(&format!("{name}.pt")) && text.lines().count() == 1,
                "{text}"
            );
            assert_eq!(text.contains(&spaces.to_string()), text.contains("was saved for"), "{text}");
        }
    }
}

#[test]
fn a_policy_refuses_the_weights_of_another_file_of_the_same_shape() {
    let weights = agent(&with("batch_norm", settings(A2C)), &vector()).weights().unwrap();
    let mut other = policy(&with("other_batch_norm", settings(A2C)), &vector(), Device::Cpu).unwrap();
    assert!(other.load(&weights).unwrap_err().to_string().contains("another model.encoderFile"));
}

#[test]
fn a_module_that_would_not_train_as_written_is_refused_when_it_is_saved() {
    let causes = [
        ("branch", "reads a tensor's value in Python"),
        ("class", "an instance of torch.nn.Module"),
        ("divisor", "gives other results on a batch of 2"),
        ("function", "torch.autograd.Function"),
        ("length", "not len(x)"),
        ("narrow", "fails on a batch of 2 observations of Box"),
        ("noisy", "draws random numbers"),
        ("restless", "changes a buffer in evaluation mode"),
        ("scripted", "holds a ScriptModule"),
        ("text", "is not a Box, Discrete"),
        ("tuple", "not a tuple"),
        ("unflattened", "of shape [2, 3, 1]"),
        ("unrecorded", "ignores torch.no_grad"),
    ];
    let refusals = expected().refusals;
    assert_eq!(refusals.len(), causes.len());
    for (name, cause) in causes {
        assert!(refusals[name].contains(cause), "{name}: {}", refusals[name]);
    }
}
