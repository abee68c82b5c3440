//! Non-finite numbers, models that do not fit, and data of the wrong size.

use rljob_agent::{Agent, AgentError, Backend, policy};
use rljob_config::settings::{Algorithm, Encoder, Memory};
use rljob_core::{
    counters::Counters,
    policy::Gradient,
    seed::Key,
    space::{ACTION_MASK, Dtype, Space, Spaces},
    unrolls::Unrolls,
};
use rljob_torch::SingleRank;
use tch::{Device, Kind};

use crate::{
    collector::{batches, collected, trained},
    jobs::*,
    ranks::train,
};

fn vector() -> Spaces {
    choice(array(Dtype::F32, &[4]))
}

#[test]
fn a_non_finite_batch_on_one_rank_is_skipped_by_all_and_leaves_no_trace() {
    let poisons: [fn(&mut Unrolls); 3] = [
        |batch| batch.rewards[27] = f32::NAN,
        |batch| batch.rewards[27] = f32::INFINITY,
        // The first observation of the last unroll.
        |batch| batch.observations[30 * 16..][..4].copy_from_slice(&f32::NAN.to_le_bytes()),
    ];
    for algorithm in [IMPALA, PPO, A2C] {
        let mut settings = normalized(algorithm);
        if let Algorithm::Ppo(ppo) = &mut settings.algorithm {
            // With one minibatch, the update's number decides only the order of a sum.
            (ppo.minibatches, ppo.normalize_advantages) = (1, false);
        }
        let clean = batches(&settings, &vector(), 2);
        let poisoned = poisons.map(|poison| {
            let mut batch = clean[0].clone();
            poison(&mut batch);
            batch
        });
        let run = |batches: &[Unrolls]| train(&settings, &vector(), Kind::Double, batches, &[4, 0, 3]);
        let (expected, found) = (run(&clean), run(&[&clean[..1], &poisoned, &clean[1..]].concat()));

        let skipped: Vec<_> = found.updates.iter().map(|update| update.skipped.as_deref()).collect();
        assert_eq!((skipped[0], skipped[4]), (None, None));
        assert!(
            skipped[1..4].iter().all(|cause| cause.is_some_and(|cause| cause.contains("is not finite"))),
            "{skipped:?}"
        );
        assert!(found.updates.iter().flat_map(|update| &update.metrics).all(|metric| metric.1.is_finite()));
        assert!(distance(&found.parameters, &expected.parameters) < 1e-14);
        assert_eq!(found.weights, expected.weights);
    }
}

#[test]
fn with_replay_a_skipped_update_trains_nothing_and_loses_no_copy_to_the_target() {
    // Each spoils the last item.
    let poisons: [fn(&mut Unrolls); 3] = [
        |batch| batch.rewards[6 * batch.schema.length..].fill(f32::NAN),
        |batch| batch.rewards[6 * batch.schema.length..].fill(f32::INFINITY),
        |batch| {
            for observation in
                batch.observations.rchunks_mut(batch.schema.observation_bytes).take(batch.schema.length + 1)
            {
                *observation.last_chunk_mut().unwrap() = f32::NAN.to_le_bytes();
            }
        },
    ];
    for algorithm in OFF_POLICY {
        let (settings, spaces) = (normalized(algorithm.clone()), spaces_for(&algorithm, array(Dtype::F32, &[4])));
        let clean = batches(&settings, &spaces, 3);
        let poisoned = poisons.map(|poison| {
            let mut batch = clean[0].clone();
            poison(&mut batch);
            batch
        });
        let run = |parts: &[&[Unrolls]]| train(&settings, &spaces, Kind::Float, &parts.concat(), &[4, 0, 3]);
        let (found, mut expected) = (run(&[&clean[..2], &poisoned]), run(&[&clean[..2]]).state);
        for update in &found.updates[2..] {
            assert!(update.skipped.as_ref().is_some_and(|cause| cause.contains("is not finite")), "{update:?}");
        }
        if algorithm != SAC {
            // The third update copies to the target network, and epsilon follows the steps.
            for (name, array) in expected.weights.clone() {
                expected.weights.extend(name.strip_prefix("online.").map(|name| (format!("target.{name}"), array)));
            }
            expected.weights.insert("random_action_rate".into(), found.state.weights["random_action_rate"].clone());
        }
        assert!(found.state == expected, "{} has changed", algorithm.name());
    }
}

#[test]
fn sac_keeps_only_its_critics_step_if_the_actors_is_not_finite() {
    let (mut settings, spaces) = (settings(SAC), spaces_for(&SAC, array(Dtype::F32, &[4])));
    settings.training.learning_rate = constant(1e30);
    let rank = train(&settings, &spaces, Kind::Float, &batches(&settings, &spaces, 1), &[3, 4]);
    assert!(rank.updates[0].skipped.as_ref().unwrap().starts_with("the actor's loss is not finite"));
    let before = state(&trained(&settings, &spaces, 0));
    for (before, after) in [(before.weights, rank.state.weights), (before.optimizer, rank.state.optimizer)] {
        for (name, array) in before.iter().filter(|(name, _)| !name.starts_with("normalizer")) {
            assert_eq!(*array != after[name], name.starts_with("critics"), "{name}");
        }
    }
}

#[test]
fn with_replay_a_non_finite_observation_does_not_reach_the_normalizer() {
    for algorithm in OFF_POLICY {
        let (settings, spaces) = (normalized(algorithm.clone()), spaces_for(&algorithm, array(Dtype::F32, &[4])));
        let (mut agent, clean) = (trained(&settings, &spaces, 0), collected(&settings, &spaces, 1).remove(0));
        let mut poisoned = clean.clone();
        *poisoned.observations[..clean.schema.observation_bytes].last_chunk_mut().unwrap() = f32::NAN.to_le_bytes();
        let before = agent.checksum().unwrap();
        for (unrolls, is_unchanged) in [(poisoned, true), (clean, false)] {
            agent.observe(&unrolls, &mut SingleRank).unwrap();
            assert_eq!(agent.checksum().unwrap() == before, is_unchanged);
        }
    }
}

#[test]
fn a_finite_loss_with_a_non_finite_gradient_is_skipped() {
    // tanh turns an infinite input into a finite loss, and its zero slope times infinity into NaN.
    let mut settings = settings(IMPALA);
    settings.training.micro_batch_size = Some(4);
    let (mut agent, mut batch) = (agent(&settings, &vector()), batches(&settings, &vector(), 1).remove(0));
    batch.observations[..4].copy_from_slice(&f32::INFINITY.to_le_bytes());
    let before = agent.checksum().unwrap();
    let update = agent.update(&batch, 0, Counters::default(), &mut SingleRank).unwrap();
    assert!(update.skipped.unwrap().starts_with("the gradient's squared norm is not finite"));
    assert_eq!(agent.checksum().unwrap(), before);
}

#[test]
fn ppo_gives_up_an_update_that_diverges_between_its_steps() {
    let mut settings = normalized(PPO);
    settings.training.learning_rate = crate::jobs::constant(1e30);
    let rank = train(&settings, &vector(), Kind::Float, &batches(&settings, &vector(), 1), &[3, 4]);
    assert!(rank.updates[0].skipped.as_ref().unwrap().contains("lower training.learningRate"));
    assert!(rank.parameters.iter().all(|parameter| parameter.is_finite()));
    let unmoved = [[0., f32::INFINITY].repeat(4), vec![0., 1.]].concat();
    assert_eq!(rank.weights[rank.parameters.len()..], unmoved, "the normalizers moved");
}

#[test]
fn the_parameter_server_skips_a_non_finite_gradient_and_refuses_a_misshapen_one() {
    let settings = normalized(A3C);
    let (mut server, mut worker) =
        (agent(&settings, &vector()), gradient_worker(&settings, &vector(), Device::Cpu).unwrap());
    worker.load(&server.weights().unwrap()).unwrap();
    let (before, batch) = (server.checksum().unwrap(), batches(&settings, &vector(), 1).remove(0));
    let sound = worker.gradient(&batch, Counters::default()).unwrap();
    let mut apply = |spoil: fn(&mut Gradient)| {
        let mut gradient = sound.clone();
        spoil(&mut gradient);
        server.apply(&gradient, Counters::default()).map_err(|error| error.to_string())
    };
    assert!(apply(|gradient| gradient.values[9] = f32::NAN).unwrap().skipped.is_some());
    assert_eq!(
        apply(|gradient| gradient.values.push(0.)).unwrap_err(),
        "the gradient has 4676 values where 4675 were expected"
    );
    assert!(apply(|gradient| gradient.statistics.clear()).unwrap_err().contains("statistics has 0 values"));
    assert_eq!(server.checksum().unwrap(), before);
    assert!(
        worker
            .gradient(&batch.slice(0..6), Counters::default())
            .unwrap_err()
            .to_string()
            .contains("24 values where 28")
    );

    let error = agent(&normalized(IMPALA), &vector()).apply(&sound, Counters::default()).unwrap_err();
    assert!(error.to_string().contains("this agent trains on unrolls"));
}

#[test]
fn a_model_that_does_not_fit_names_both_spaces_and_the_fix() {
    let masked = |mask| dict([(ACTION_MASK, mask), ("seen", Space::Discrete(3))]);
    let cases = [
        (Encoder::NatureCnn, array(Dtype::F32, &[4]), "natureCnn needs an image"),
        (Encoder::NatureCnn, array(Dtype::U8, &[35, 84, 3]), "36 pixels a side; set model.encoder to auto or mlp"),
        (Encoder::ImpalaResnet, Space::Discrete(3), "impalaResnet needs an image"),
        (Encoder::CausalConv, array(Dtype::U8, &[4, 84, 84]), "causalConv needs a Box of shape [steps, channels]"),
        (Encoder::Mlp, array(Dtype::U8, &[2048, 2048, 3]), "make model.hidden narrower"),
        (Encoder::Auto, masked(Space::MultiBinary(3)), "one value for each of the 2 discrete choices"),
        (Encoder::Auto, masked(Space::Discrete(2)), "action_mask must be a Box or MultiBinary"),
        (Encoder::Auto, dict([(ACTION_MASK, Space::MultiBinary(2))]), "nothing to observe"),
        (Encoder::Auto, Space::Discrete(0), "is empty"),
    ];
    for (encoder, observation, fix) in cases {
        let (mut settings, spaces) = (settings(A3C), choice(observation));
        settings.model.encoder = encoder;
        let errors = [
            Agent::new(&settings, &spaces, Backend::new(Device::Cpu)).err(),
            policy(&settings, &spaces, Device::Cpu).err(),
            gradient_worker(&settings, &spaces, Device::Cpu).err(),
        ];
        for error in errors {
            let Some(AgentError::Model(text)) = error else { panic!("{spaces} gave {error:?}") };
            let parts = [&spaces.observation.to_string(), "actions Discrete(2)", fix];
            assert!(parts.iter().all(|part| text.contains(part)), "{text}");
        }
    }
}

#[test]
fn an_action_space_that_an_agent_cannot_use_is_refused_by_name() {
    let real = || Space::symmetric(&[1., 1.]);
    let others =
        [Space::MultiDiscrete(vec![2, 3]), Space::MultiBinary(1), Space::Tuple(vec![Space::Discrete(2), real()])];
    let mut cases = Vec::new();
    for action in others.iter().cloned().chain([real()]) {
        cases.push((DQN, action.clone(), "algorithm.dqn needs one Discrete action"));
        cases.push((R2D2, action, "algorithm.r2d2 needs one Discrete action"));
    }
    cases.extend(
        others.into_iter().chain([Space::Discrete(2)]).map(|action| (SAC, action, "algorithm.sac needs Box actions")),
    );
    for high in [f64::INFINITY, f32::MAX.into()] {
        cases.push((SAC, bounded(&[0., 0.], &[1., high]), "algorithm.sac squashes actions into their bounds"));
    }
    for (algorithm, action, cause) in cases {
        let (settings, spaces) = (settings(algorithm), Spaces::new(array(Dtype::F32, &[4]), action));
        let errors = [
            Agent::new(&settings, &spaces, Backend::new(Device::Cpu)).err(),
            policy(&settings, &spaces, Device::Cpu).err(),
        ];
        for error in errors {
            let Some(AgentError::Model(text)) = error else { panic!("{spaces} gave {error:?}") };
            assert!(text.starts_with(cause) && text.contains("choose"), "{text}");
            assert!(cause.contains("bounds") || text.contains(&spaces.action.to_string()), "{text}");
        }
    }
}

#[test]
fn ppo_with_memory_refuses_more_minibatches_than_unrolls() {
    let mut settings = settings(PPO);
    (settings.model.memory, settings.training.batch_size) = (Memory::Gru, 8);
    let error = Agent::new(&settings, &vector(), Backend::new(Device::Cpu)).err().unwrap().to_string();
    assert!(error.starts_with("algorithm.ppo.minibatches is 3, but a batch has only 2 unrolls"), "{error}");
}

#[test]
fn rejects_unrolls_that_are_not_the_jobs_batch() {
    for algorithm in [IMPALA, PPO] {
        let settings = settings(algorithm);
        let (mut agent, batch) = (agent(&settings, &vector()), batches(&settings, &vector(), 1).remove(0));
        let before = agent.checksum().unwrap();
        let cases = [
            (batch.clone(), 1, "ends at unroll 8 of a batch of 7"),
            (batch.slice(0..6), 0, "the ranks' shards hold 24 steps, but the batch has 28"),
            (Unrolls { actions: vec![], ..batch.clone() }, 0, "actions has 0 values"),
            (batches(&settings, &choice(Space::Discrete(2)), 1).remove(0), 0, "observation_bytes: 8"),
        ];
        for (unrolls, first, cause) in cases {
            let error = agent.update(&unrolls, first, Counters::default(), &mut SingleRank).unwrap_err();
            assert!(matches!(&error, AgentError::Input(text) if text.contains(cause)), "{error}");
        }
        let error = agent.update(&Unrolls { actions: vec![2.; 28], ..batch }, 0, Counters::default(), &mut SingleRank);
        let text = error.unwrap_err().to_string();
        assert!(text.contains("out of bounds") && text.lines().count() == 1, "{text}");
        assert_eq!(agent.checksum().unwrap(), before);
    }
}

#[test]
fn policies_reject_weights_and_observations_of_the_wrong_size() {
    for memory in [Memory::None, Memory::Lstm] {
        let mut settings = settings(IMPALA);
        settings.model.memory = memory;
        let mut policy = policy(&settings, &vector(), Device::Cpu).unwrap();
        assert!(policy.load(&[0.; 3]).unwrap_err().to_string().starts_with("weights has 3 values"));
        let mut act = |bytes, state| {
            policy.act_after_reset(&vec![0; bytes], &[Key(0)], &mut vec![0.; state]).unwrap_err().to_string()
        };
        assert_eq!(act(15, 0), "observations has 15 values where 16 were expected");
        assert!(act(16, 1).starts_with("state has 1 values"));
    }
}
