//! Policies agree with the learner that evaluates their actions.

use rljob_agent::policy;
use rljob_config::settings::{Activation, Encoder, Memory, Settings};
use rljob_core::{
    policy::Policy,
    seed::Key,
    space::{Dtype, Space, Spaces},
};
use rljob_torch::SingleRank;
use tch::Device;

use crate::{
    collector::{Collector, Task, batches, random},
    jobs::*,
};

#[test]
fn at_zero_lag_evaluated_log_probabilities_equal_the_acting_ones() {
    let vector = || array(Dtype::F32, &[4]);
    let models = [
        (vector(), Encoder::Auto, Memory::None, false),
        (vector(), Encoder::Auto, Memory::None, true),
        (vector(), Encoder::Auto, Memory::Lstm, false),
        (vector(), Encoder::Auto, Memory::Gru, true),
        (array(Dtype::U8, &[36, 36, 3]), Encoder::Auto, Memory::None, true),
        (array(Dtype::U8, &[2, 5, 5, 3]), Encoder::ImpalaResnet, Memory::Lstm, false),
        (
            dict([("a", array(Dtype::F64, &[40, 2])), ("b", array(Dtype::U8, &[36, 36]))]),
            Encoder::Auto,
            Memory::None,
            false,
        ),
    ];
    for (seen, encoder, memory, separate_value) in models {
        let (mut settings, spaces) = (normalized(IMPALA), mixed(seen));
        (settings.model.encoder, settings.model.memory, settings.model.separate_value) =
            (encoder, memory, separate_value);
        settings.training.learning_rate = crate::jobs::constant(3e-3);
        let (mut agent, mut collector) = (agent(&settings, &spaces), Collector::new(Task::noise(&spaces), &settings));
        let first = collector.collect(&agent);
        for update in 0..5 {
            let outcome =
                agent.update(&collector.collect(&agent), 0, counters(&settings, update), &mut SingleRank).unwrap();
            // About half the mean squared difference of the log-probabilities.
            let divergence = metric(&outcome, "losses/approx_kl");
            assert!(divergence < 1e-11, "{divergence} in update {update} of {:?}", settings.model);
        }
        let stale = agent.update(&first, 0, counters(&settings, 5), &mut SingleRank).unwrap();
        assert!(metric(&stale, "losses/approx_kl") > 1e-5, "the weights of {:?} hardly moved", settings.model);
    }
}

/// Widening the last hidden layer with silent units takes a network beyond the MLP kernel without changing its function.
#[test]
fn the_mlp_kernel_and_libtorch_choose_the_same_actions() {
    let spaces = mixed(array(Dtype::I16, &[5]));
    for activation in [Activation::Tanh, Activation::Relu] {
        let sized = |last: u32| {
            let mut settings = normalized(A2C);
            (settings.model.hidden, settings.model.activation) = (Some(vec![40, last]), Some(activation));
            settings.training.learning_rate = crate::jobs::constant(0.02);
            settings
        };
        let (small, large) = (sized(23), sized(8192));
        let (mut trained, padded) = (agent(&small, &spaces), agent(&large, &spaces));
        for (update, batch) in batches(&small, &spaces, 5).iter().enumerate() {
            trained.update(batch, 0, counters(&small, update), &mut SingleRank).unwrap();
        }
        for ((_, from), (_, mut to)) in
            trained.named_parameters().unwrap().iter().zip(padded.named_parameters().unwrap())
        {
            let corner = from.size().iter().zip(0..).fold(to.zero_(), |view, (&side, axis)| view.narrow(axis, 0, side));
            corner.shallow_clone().copy_(from);
        }
        let weights = trained.weights().unwrap();
        let widened =
            [&padded.weights().unwrap()[..padded.parameter_count()], &weights[trained.parameter_count()..]].concat();

        let mut rng = Key(4).rng();
        let observations: Vec<_> = (0..200).flat_map(|_| random(&spaces.observation, &mut rng)).collect();
        let keys: Vec<_> = (0..200).map(Key).collect();
        let decide = |settings: &Settings, weights: &[f32], by_libtorch: bool| {
            let mut policy = policy(settings, &spaces, Device::Cpu).unwrap();
            assert_eq!(policy.max_batch_size() <= 128, by_libtorch);
            policy.load(weights).unwrap();
            policy.act_after_reset(&[], &[], &mut []).unwrap();
            let output = policy.act_after_reset(&observations, &keys, &mut []).unwrap();
            output.actions.iter().copied().chain(log_probs(&output)).map(f64::from).collect::<Vec<_>>()
        };
        assert!(distance(&decide(&small, &weights, false), &decide(&large, &widened, true)) < 1e-5);
    }
}

#[test]
fn a3c_without_lag_acts_and_steps_exactly_as_a2c() {
    for memory in [Memory::None, Memory::Lstm] {
        let spaces = mixed(array(Dtype::F32, &[4]));
        let [together, apart] = [A2C, A3C].map(|algorithm| {
            let mut settings = normalized(algorithm);
            (settings.model.memory, settings.training.micro_batch_size) = (memory, Some(12));
            settings.loss.entropy_cost.points.push((100, 0.5));
            settings
        });
        let (mut a2c, mut server) = (agent(&together, &spaces), agent(&apart, &spaces));
        let mut worker = gradient_worker(&apart, &spaces, Device::Cpu).unwrap();
        let mut plain = policy(&together, &spaces, Device::Cpu).unwrap();
        for (update, batch) in batches(&together, &spaces, 4).iter().enumerate() {
            worker.load(&server.weights().unwrap()).unwrap();
            plain.load(&a2c.weights().unwrap()).unwrap();
            let [ours, theirs] = [&mut *worker as &mut dyn Policy, &mut *plain].map(|policy| {
                let mut state = vec![0.5; policy.schema().state_size];
                let output = policy
                    .act_after_reset(&batch.observations[..spaces.observation.bytes()], &[Key(1)], &mut state)
                    .unwrap();
                (output, state, policy.max_batch_size())
            });
            assert_eq!(ours, theirs);

            let counters = counters(&together, update);
            let applied = server.apply(&worker.gradient(batch, counters).unwrap(), counters).unwrap();
            assert_eq!(applied, a2c.update(batch, 0, counters, &mut SingleRank).unwrap());
            assert_eq!(server.checksum().unwrap(), a2c.checksum().unwrap());
        }
    }
}

#[test]
fn the_benchmark_models_have_their_stated_sizes() {
    assert_eq!(agent(&settings(IMPALA), &choice(Space::symmetric(&[1.; 4]))).parameter_count(), 4_675);
    for shape in [[4, 84, 84], [84, 84, 4]] {
        let pong = Spaces::new(array(Dtype::U8, &shape), Space::Discrete(6));
        assert_eq!(agent(&settings(IMPALA), &pong).parameter_count(), 1_687_719);
    }
}
