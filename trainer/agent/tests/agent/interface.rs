//! An agent that is not an actor-critic fits the interface: it learns, scales over ranks, resumes and exports.

use std::thread;

use rljob_agent::{
    ActionSelection, Backend, Job, Update,
    interface::{AgentBuilder, Algorithm, Shard},
    state_dict::StateLoader,
};
use rljob_core::{
    counters::Counters,
    env::Ending,
    seed::{Key, Rng},
    space::{Dtype, Space},
    unrolls::Unrolls,
};
use rljob_torch::{Collective, SingleRank, loopback};
use tch::{Device, Kind, Tensor};

use crate::{
    collector::{Collector, EnvState, Task, pack},
    jobs::*,
    learning::quick,
    q_learning::{Builder, EXPLORED},
    user_encoder::lock_generator,
};

fn new_algorithm(job: Job<'_>, backend: Backend) -> Box<dyn Algorithm> {
    one_thread();
    let mut algorithm = Builder.algorithm(job, backend).unwrap();
    algorithm.initialize(Key(1)).unwrap();
    algorithm
}

fn new_collector(job: Job<'_>, task: Task) -> Collector {
    Collector::with_policy(
        task,
        Builder.policy(job, ActionSelection::Sample, Device::Cpu).unwrap(),
        job.settings.training.unrolls(),
    )
}

fn weights(algorithm: &dyn Algorithm) -> Vec<f32> {
    algorithm.policy_weights().unwrap().values().unwrap()
}

fn update(algorithm: &mut dyn Algorithm, unrolls: &Unrolls, ranks: &mut dyn Collective) -> Update {
    let update = algorithm.update(Shard { unrolls, first_unroll: 0 }, Counters::default(), ranks).unwrap();
    assert_eq!(update.skipped, None);
    update
}

#[test]
fn q_learning_gives_up_a_reward_now_for_a_larger_one_later_and_exports_that_policy() {
    // Action 0 ends the episode with 0.3. Action 1 three times in a row earns 3.
    let respond = |env: EnvState, action: &[f32], _: &mut Rng| match (action[0], env.time) {
        (0., _) => (0.3, Ending::Terminated),
        (_, 2) => (3., Ending::Terminated),
        _ => (0., Ending::Continues),
    };
    let observe = Box::new(|env: EnvState, _: &mut Rng| pack(Dtype::I64, [env.time as f64]));
    let (settings, spaces) = (quick(A2C), choice(Space::Discrete(3)));
    let job = Job { settings: &settings, spaces: &spaces };
    let mut algorithm = new_algorithm(job, Backend::new(Device::Cpu));
    let mut collector = new_collector(job, Task { spaces: spaces.clone(), observe, respond: Box::new(respond) });
    for _ in 0..200 {
        let batch = collector.collect_with(&weights(&*algorithm));
        let explored = batch.extras.get::<u8>(EXPLORED);
        assert!(explored.chunks(4).step_by(2).all(|unroll| unroll == [0; 4]), "environments with even ids are greedy");
        let fraction = explored.iter().map(|&flag| f64::from(flag)).sum::<f64>() / 64.;
        assert_eq!(metric(&update(&mut *algorithm, &batch, &mut SingleRank), "charts/exploration"), fraction);
    }

    let _lock = lock_generator();
    let traced = Builder.export(job, ActionSelection::Greedy, &algorithm.policy_weights().unwrap()).unwrap();
    let actions = traced.graph.forward_ts(&[Tensor::from_slice(&[0f32, 1., 2.]).view([3, 1])]).unwrap();
    assert_eq!(Vec::<f32>::try_from(actions.view([-1])).unwrap(), [1.; 3]);
}

#[test]
fn its_groups_targets_and_optimizers_are_the_same_on_any_ranks_and_after_resuming() {
    // With f32 the convolution kernel runs, for the online network and for its target.
    let (settings, spaces) = (settings(A2C), choice(array(Dtype::U8, &[2, 36, 36])));
    let job = Job { settings: &settings, spaces: &spaces };
    let first = weights(&*new_algorithm(job, Backend::new(Device::Cpu)));
    let mut collector = new_collector(job, Task::noise(&spaces));
    let batches: Vec<_> = (0..4).map(|_| collector.collect_with(&first)).collect();
    let train = |backend, unrolls: std::ops::Range<usize>, ranks: &mut dyn Collective| {
        let mut algorithm = new_algorithm(job, backend);
        for (index, batch) in batches.iter().enumerate() {
            if index == 2 && ranks.size() > 1 {
                let state = algorithm.state_dict().unwrap().read().unwrap();
                assert!(
                    ["q.head.bias", "target.head.bias", "centering.mean_reward"]
                        .iter()
                        .all(|name| state.weights.contains_key(*name))
                );
                algorithm = Builder.algorithm(job, backend).unwrap();
                algorithm.load_weights(&mut StateLoader::new(&state.weights)).unwrap();
                algorithm.load_optimizer(&mut StateLoader::new(&state.optimizer)).unwrap();
            }
            update(&mut *algorithm, &batch.slice(unrolls.clone()), ranks);
        }
        (weights(&*algorithm).into_iter().map(f64::from).collect::<Vec<_>>(), algorithm.checksum().unwrap())
    };

    let double = Backend { kind: Kind::Double, ..Backend::new(Device::Cpu) };
    let (expected, _) = train(double, 0..7, &mut SingleRank);
    let change = distance(&expected, &first.iter().copied().map(f64::from).collect::<Vec<_>>());
    assert!(change > 1e-3);
    assert!(distance(&train(Backend::new(Device::Cpu), 0..7, &mut SingleRank).0, &expected) < 0.05 * change);
    let ranks: Vec<_> = thread::scope(|scope| {
        let train = &train;
        let shards = loopback(3).into_iter().zip([0..3, 3..3, 3..7]);
        let threads: Vec<_> =
            shards.map(|(mut group, unrolls)| scope.spawn(move || train(double, unrolls, &mut group))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    assert!(ranks.iter().all(|rank| *rank == ranks[0]) && distance(&ranks[0].0, &expected) < 1e-6);
}
