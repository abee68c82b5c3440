//! Tests of the way from a spec to each worker's configuration.

use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};
use rljob_config::{
    Plan, Settings,
    defaults::{self, ALGORITHMS},
    plan::Launch,
    settings::{Algorithm, Collection, Optimizer},
    worker::{Device, Limits, Listen, Role, WorkerConfig},
};
use rljob_crds::{RLJob, validate};
use serde_json::{Value, json};

/// Returns the plan, or `None` if the spec is rejected.
fn try_plan(mut spec: Value) -> Option<Plan> {
    spec["environment"] = json!({"id": "CartPole-v1"});
    spec["stop"] = json!({"envSteps": 1000});
    let job = RLJob::new("job", serde_json::from_value(spec).unwrap());
    validate(&job).ok().map(|()| Plan::new(&job.spec.resolve()))
}

#[track_caller]
fn settings(spec: Value) -> Settings {
    try_plan(spec).expect("the spec is valid").settings
}

fn one_of<T: Clone + std::fmt::Debug + 'static>(values: &[T]) -> impl Strategy<Value = T> + use<T> {
    prop::sample::select(values.to_vec())
}

prop_compose! {
    fn placement()(
        replicas in 1..6u32,
        (gpus, cpu_ranks) in prop_oneof![(Just(0u32), 1..5u32), (1..9u32, Just(1u32))],
        location in one_of(&["learner", "learner", "actor"]),
        device in one_of(&["auto", "auto", "cpu", "sharedGpu", "dedicatedGpu"]),
        length in 1..40u32,
        unrolls in 1..100u32,
    ) -> Value {
        json!({
            "learners": {"replicas": replicas, "gpus": gpus, "cpuRanks": cpu_ranks},
            "inference": {"location": location, "device": device},
            "training": {"unrollLength": length, "batchSize": length * unrolls},
        })
    }
}

prop_compose! {
    /// A placement with an agent that has replay. Only R2D2's batch is made of whole unrolls.
    fn replay_job()(
        mut spec in placement(),
        algorithm in one_of(&["dqn", "r2d2", "sac"]),
        length in prop_oneof![1..100u32, 1..5000u32],
        items in 1..600u32,
        log_ratio in -6.0..6.0f64,
        lag in prop_oneof![Just(0), 1..1000u32],
    ) -> Value {
        let batch = if algorithm == "r2d2" { items * length } else { items };
        spec["algorithm"] = json!({algorithm: {"maxPolicyLag": lag}});
        spec["training"] = json!({"unrollLength": length, "batchSize": batch});
        spec["replay"] = json!({"samplesPerInsert": 10f64.powf(log_ratio)});
        spec
    }
}

fn spread(values: impl Iterator<Item = u32> + Clone) -> u32 {
    values.clone().max().unwrap() - values.min().unwrap()
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn ranks_tile_the_batch_in_whole_unrolls_as_evenly_as_can_be(plan in placement().prop_filter_map("refused", try_plan)) {
        let training = &plan.settings.training;
        let mut next_unroll = 0;
        for (number, rank) in (0..).zip(&plan.ranks) {
            prop_assert_eq!((rank.rank, rank.first_unroll, rank.batch_size % training.unroll_length), (number, next_unroll, 0));
            next_unroll += rank.batch_size / training.unroll_length;
        }
        prop_assert_eq!(next_unroll * training.unroll_length, training.batch_size);
        prop_assert!(spread(plan.ranks.iter().map(|rank| rank.batch_size)) <= training.unroll_length);
        let hosts = plan.ranks.chunk_by(|a, b| a.learner == b.learner);
        let loads = hosts.map(|ranks| ranks.iter().map(|rank| rank.batch_size).sum()).collect::<Vec<u32>>();
        prop_assert!(spread(loads.into_iter()) <= training.unroll_length);
    }

    #[test]
    fn learners_share_out_the_ranks_and_use_each_of_their_gpus(plan in placement().prop_filter_map("refused", try_plan)) {
        let learners = &plan.settings.learners;
        let mut ranks = Vec::new();
        for index in 0..learners.replicas {
            let launch = Launch { job: "job", index, ..Launch::default() };
            let config = plan.learner(launch, Listen::Port(1), Limits::default());
            let sent: WorkerConfig = serde_json::from_str(&serde_json::to_string(&config).unwrap()).unwrap();
            prop_assert_eq!(&sent, &config);
            let Role::Learner(learner) = config.role else { panic!("not a learner") };
            prop_assert!(!learner.ranks.is_empty() && learner.world_size as usize == plan.ranks.len());

            let training: Vec<Device> = learner.ranks.iter().map(|rank| rank.device).collect();
            if learners.gpus.is_none() {
                prop_assert_eq!(training, vec![Device::Cpu; learners.cpu_ranks as usize]);
                prop_assert!(learner.inference.iter().all(|&device| device == Device::Cpu));
            } else {
                let only_infer = learner.inference.iter().filter(|&device| *device != Device::Cpu && !training.contains(device));
                let used: Vec<Device> = only_infer.chain(&training).copied().collect();
                prop_assert_eq!(used, (0..learners.gpu_count()).map(Device::Cuda).collect::<Vec<_>>());
            }
            ranks.extend(learner.ranks);
        }
        prop_assert_eq!(ranks, plan.ranks);
    }

    #[test]
    fn with_replay_ranks_tile_the_batch_in_items_and_each_is_prepared_for_its_share(
        plan in replay_job().prop_filter_map("refused", try_plan),
    ) {
        let (settings, mut next_item) = (&plan.settings, 0);
        let (length, batch) = (settings.item_length(), settings.training.batch_size);
        for rank in &plan.ranks {
            prop_assert_eq!((rank.first_unroll, rank.batch_size % length), (next_item, 0));
            next_item += rank.batch_size / length;
            // A rank with no share of an even split can still be drawn from.
            let pass = settings.steps_per_pass(rank);
            prop_assert!((rank.batch_size.max(length)..=batch).contains(&pass) && pass.is_multiple_of(length));
        }
        prop_assert_eq!(next_item * length, batch);
        prop_assert!(spread(plan.ranks.iter().map(|rank| rank.batch_size)) <= length);
    }

    #[test]
    fn learners_tile_each_collected_batch_and_with_replay_every_shard_gets_an_equal_part(
        plan in prop_oneof![placement(), replay_job()].prop_filter_map("refused", try_plan),
    ) {
        let (settings, mut next_unroll) = (&plan.settings, 0);
        let unrolls = settings.collection().unrolls;
        for ranks in plan.ranks.chunk_by(|a, b| a.learner == b.learner) {
            let collected = settings.collected_by(ranks);
            prop_assert_eq!(collected.start, next_unroll);
            next_unroll = collected.end;
            if settings.replay.is_some() {
                prop_assert_eq!(collected.len() * plan.ranks.len(), unrolls * ranks.len());
            }
        }
        prop_assert!(unrolls > 0 && next_unroll == unrolls);
    }

    #[test]
    fn with_replay_actors_run_as_far_ahead_as_the_lag_allows_and_each_learner_has_its_own_groups(
        plan in replay_job().prop_filter_map("refused", try_plan),
    ) {
        let Settings { training, replay, actors, learners, .. } = &plan.settings;
        let Collection { unrolls, batches_ahead } = plan.settings.collection();
        let steps = unrolls as f64 * f64::from(training.unroll_length);
        let updates_per_batch = steps * replay.unwrap().samples_per_insert / f64::from(training.batch_size);
        let (ahead, lag) = (f64::from(batches_ahead), f64::from(training.max_policy_lag));
        // One batch ahead is allowed with any lag above 0, so that collecting and training overlap.
        prop_assert!(ahead * updates_per_batch <= lag * (1. + 1e-9));
        prop_assert!(batches_ahead == u32::MAX || (ahead + 1.) * updates_per_batch >= lag * (1. - 1e-9));
        prop_assert!(plan.settings.pins_groups() && actors.groups >= learners.replicas);
    }

    /// The rules compute the default batch size in CEL, and `resolve` computes it in Rust.
    #[test]
    fn the_rules_and_the_plan_agree_on_the_default_batch(
        // An agent in Python has no micro-batches, with which this test reads the rules' default.
        algorithm in one_of(&ALGORITHMS.map(|defaults| defaults.algorithm)).prop_filter("python", |&it| it != "python"),
        size in one_of(&["tiny", "12m"]),
        length in 1..3000u32,
    ) {
        let options = if ["dreamer", "director"].contains(&algorithm) { json!({"size": size}) } else { json!({}) };
        let spec = |micro: Option<u32>| {
            json!({"algorithm": {algorithm: options}, "training": {"unrollLength": length, "microBatchSize": micro}})
        };
        let batch = settings(spec(None)).training.batch_size;
        let item = if ["dqn", "sac"].contains(&algorithm) { 1 } else { length };
        prop_assert!(batch > 0 && batch.is_multiple_of(item));
        prop_assert!(try_plan(spec(Some(batch))).is_some() && try_plan(spec(Some(batch + item))).is_none());
    }
}

#[test]
fn inference_goes_where_the_device_setting_says() {
    let cases = [
        (0, json!({}), "", "cpu"),
        (0, json!({"location": "learner"}), "cpu", "cpu"),
        (1, json!({}), "cuda:0", "cuda:0"),
        (3, json!({}), "cuda:0", "cuda:1 cuda:2"),
        (2, json!({"device": "cpu"}), "cpu", "cuda:0 cuda:1"),
        (2, json!({"device": "sharedGpu"}), "cuda:0", "cuda:0 cuda:1"),
        (2, json!({"device": "dedicatedGpu"}), "cuda:0", "cuda:1"),
        (2, json!({"location": "actor"}), "", "cuda:0 cuda:1"),
    ];
    let spell = |devices: Vec<Device>| devices.iter().map(Device::to_string).collect::<Vec<_>>().join(" ");
    for (gpus, inference, infers, trains) in cases {
        let plan = try_plan(json!({"learners": {"gpus": gpus}, "inference": inference})).unwrap();
        assert_eq!(spell(plan.inference[0].devices.clone()), infers);
        assert_eq!(spell(plan.ranks.iter().map(|rank| rank.device).collect()), trains);
    }
}

#[test]
fn local_learners_share_the_host_and_pods_do_not() {
    let plan = try_plan(json!({"learners": {"replicas": 3, "cpuRanks": 2}})).unwrap();
    let on_host = [Listen::Stdin, Listen::Port(1)].map(|listen| {
        match plan.learner(Launch { job: "job", index: 1, ..Launch::default() }, listen, Limits::default()).role {
            Role::Learner(learner) => learner.ranks_on_host,
            Role::Actor => 0,
        }
    });
    assert_eq!(on_host, [6, 2]);
}

#[test]
fn deterministic_mode_pins_the_actors_and_removes_lag() {
    let training = settings(json!({"training": {"deterministic": true}, "actors": {"replicas": 3}})).training;
    assert_eq!((training.max_policy_lag, training.lockstep_actors), (0, Some(3)));
    let training = settings(json!({})).training;
    assert_eq!((training.max_policy_lag, training.lockstep_actors), (defaults::IMPALA.max_policy_lag, None));
}

#[test]
fn defaults_shrink_to_fit_a_small_job() {
    let small = settings(json!({
        "algorithm": {"ppo": {"gae": false}},
        "model": {"memory": "lstm"},
        "training": {"unrollLength": 16, "batchSize": 16},
        "actors": {"envsPerActor": 1},
    }));
    let Algorithm::Ppo(ppo) = small.algorithm else { panic!("not PPO") };
    assert_eq!((ppo.minibatches, ppo.lambda, small.actors.groups), (1, 1.0, 1));
    assert!(!settings(json!({"algorithm": {"a3c": {}}})).training.normalize_returns);
}

#[test]
fn schedules_start_at_the_setting_and_end_at_the_limit() {
    let rates = |schedule: Value, rate: Option<f64>| {
        let training = json!({"learningRate": rate, "learningRateSchedule": schedule});
        let schedule = settings(json!({"training": training})).training.learning_rate;
        [0, 250, 500, 1000, 9000].map(|steps| schedule.at(steps, None))
    };
    assert_eq!(rates(json!({"linear": {"to": 0}}), Some(4.0)), [4.0, 3.0, 2.0, 0.0, 0.0]);
    assert_eq!(rates(json!({"linear": {"to": 2, "envSteps": 500}}), Some(4.0)), [4.0, 3.0, 2.0, 2.0, 2.0]);
    let points = json!([{"envSteps": 0, "value": 0}, {"envSteps": 500, "value": 8}, {"envSteps": 1500, "value": 4}]);
    assert_eq!(rates(json!({"points": points}), None), [0.0, 4.0, 8.0, 6.0, 4.0]);
}

#[test]
fn rms_prop_replaces_adam() {
    let optimizer = json!({"rmsProp": {"decay": 0.5, "momentum": 0.25, "epsilon": 0.125}});
    let training = settings(json!({"training": {"optimizer": optimizer}})).training;
    assert_eq!(training.optimizer, Optimizer::RmsProp { decay: 0.5, momentum: 0.25, epsilon: 0.125 });
}
