//! Compares the fused kernels with the definitions that they replace. If a test here fails after a definition was edited,
//! make the same edit in its kernel, or turn that kernel off in `Backend::uses`.

use rljob_agent::{Agent, Backend};
use rljob_config::settings::{Activation, Algorithm, Impala, Memory, Optimizer, Ppo, Settings};
use rljob_core::space::{Dtype, Spaces};
use rljob_torch::SingleRank;
use tch::Device;

use crate::{collector::batches, jobs::*};

#[test]
fn the_network_kernels_match_autograd_at_any_width() {
    let (flat, frames, colours) =
        (array(Dtype::F32, &[6]), array(Dtype::U8, &[4, 45, 52]), array(Dtype::U8, &[38, 47, 3]));
    let shapes: [(_, &[u32], _, _); 7] = [
        (&flat, &[64, 64], Activation::Tanh, false),
        (&flat, &[23, 5, 40], Activation::Relu, false),
        (&flat, &[17], Activation::Tanh, true),
        (&flat, &[33, 1], Activation::Relu, true),
        (&flat, &[], Activation::Tanh, false),
        (&frames, &[8], Activation::Relu, false),
        (&colours, &[8], Activation::Tanh, true),
    ];
    for ((observation_space, hidden, activation, separate), algorithm) in
        shapes.into_iter().flat_map(|it| [(it, IMPALA), (it, A2C), (it, PPO)])
    {
        let spaces = mixed(observation_space.clone());
        let mut settings = plain_descent(normalized(algorithm));
        let (model, training) = (&mut settings.model, &mut settings.training);
        (model.hidden, model.activation, model.separate_value) = (Some(hidden.into()), Some(activation), separate);
        (training.batch_size, training.micro_batch_size) = (108, Some(76));
        compare_updates(&settings, &spaces, "Kernel::Mlp or Kernel::Convolutions");
    }
}

/// The layers are too wide for the MLP kernel, and their products are large enough to be divided among threads.
#[test]
fn the_linear_kernel_matches_autograd_on_any_number_of_threads() {
    for threads in [3, 1] {
        use_threads(threads);
        let mut settings = plain_descent(normalized(IMPALA));
        (settings.model.hidden, settings.training.batch_size) = (Some([1030, 70].into()), 108);
        compare_updates(&settings, &mixed(array(Dtype::F32, &[6])), "Kernel::Linear");
    }
}

/// The batch has more sequences than the kernel takes at once.
#[test]
fn the_recurrent_kernel_matches_autograd_at_any_width() {
    let spaces = mixed(array(Dtype::F32, &[6]));
    let shapes: [(&[u32], _, _); 3] = [(&[64, 64], 64, false), (&[23], 21, true), (&[], 1, false)];
    for (hidden, size, separate) in shapes {
        for (memory, algorithm) in
            [(Memory::Lstm, IMPALA), (Memory::Gru, IMPALA), (Memory::Lstm, PPO), (Memory::Gru, PPO)]
        {
            let mut settings = plain_descent(normalized(algorithm));
            let (model, training) = (&mut settings.model, &mut settings.training);
            (model.hidden, model.memory, model.memory_size) = (Some(hidden.into()), memory, size);
            (model.separate_value, training.batch_size) = (separate, 51 * training.unroll_length);
            compare_updates(&settings, &spaces, "Kernel::Recurrent");
        }
    }
}

/// Compares the weights and the metrics of two updates with and without the kernels.
fn compare_updates(settings: &Settings, spaces: &Spaces, names: &str) {
    let batches = batches(settings, spaces, 2);
    let [kernel, autograd] = [true, false].map(|kernels| {
        let mut agent = Agent::new(settings, spaces, Backend { kernels, ..Backend::new(Device::Cpu) }).unwrap();
        let before = parameters(&agent);
        let updates = [0, 1].map(|at| agent.update(&batches[at], 0, counters(settings, at), &mut SingleRank).unwrap());
        let metrics: Vec<_> = updates.iter().flat_map(|update| &update.metrics).map(|metric| metric.1).collect();
        (distance(&before, &parameters(&agent)), parameters(&agent), metrics)
    });
    let (error, model) = (distance(&kernel.1, &autograd.1), &settings.model);
    assert!(
        error < 1e-4 * autograd.0,
        "{model:?}: an error of {error} in a change of {}; edit rljob_kernels::mlp too, or turn off {names} in Backend::uses",
        autograd.0
    );
    assert!(kernel.2.iter().zip(&autograd.2).all(|(ours, theirs)| (ours - theirs).abs() < 1e-4 * (1. + theirs.abs())));
}

/// Every setting of the loss has a value of its own, and the batch is far off policy, so that each term has an effect.
#[test]
fn the_loss_kernel_gives_the_gradient_and_the_metrics_of_the_loss_definition() {
    let spaces = mixed(array(Dtype::F32, &[6]));
    let Algorithm::Ppo(ppo) = PPO else { unreachable!() };
    // With one minibatch, the first step goes on from the pass for advantages.
    let [ppo, whole] = [(ppo.epochs, ppo.minibatches), (6, 1)].map(|(epochs, minibatches)| {
        Algorithm::Ppo(Ppo { clip: 0.2, kl_penalty: None, epochs, minibatches, ..ppo.clone() })
    });
    for algorithm in [Algorithm::Impala(Impala { lambda: 0.8, rho_clip: 1.7, c_clip: 0.6 }), A2C, ppo, whole] {
        let mut settings = normalized(algorithm);
        (settings.loss.value_cost, settings.loss.entropy_cost) = (0.3, constant(0.2));
        (settings.training.reward_clip, settings.training.reward_scale) = (Some(2.), 1.5);
        settings.training.optimizer = Optimizer::Adam { beta1: 0., beta2: 0.9, epsilon: 1e-2 };
        (settings.training.learning_rate, settings.training.max_grad_norm) = (constant(0.02), 0.);
        let mut batches = batches(&settings, &spaces, 3);
        for batch in &mut batches {
            let shifts = [-1., 0.7, 0., 1.5, -0.3].into_iter().cycle();
            batch
                .extras
                .get_mut::<f32>(LOG_PROB)
                .iter_mut()
                .zip(shifts)
                .for_each(|(log_prob, shift)| *log_prob += shift);
        }
        let [kernel, definition] = [Backend::new, Backend::without_kernels].map(|backend| {
            let mut agent = Agent::new(&settings, &spaces, backend(Device::Cpu)).unwrap();
            let mut update =
                |index| agent.update(&batches[index], 0, counters(&settings, index), &mut SingleRank).unwrap();
            let [.., last] = [0, 1, 2].map(&mut update);
            // With a `beta1` of 0, Adam's first moment is the last gradient.
            let moment = agent.state_dict().unwrap().read().unwrap().optimizer.remove("optimizer.m").unwrap();
            let gradient: Vec<_> = moment.values.as_slice::<f32>().unwrap().iter().copied().map(f64::from).collect();
            (gradient, last)
        });
        const ADVICE: &str = "edit rljob_kernels::actor_critic or ppo too, or turn off Kernel::ActorCriticLoss or PpoLoss in Backend::uses";
        let (error, norm) = (distance(&kernel.0, &definition.0), metric(&definition.1, "losses/grad_norm"));
        assert!(error < 1e-5 * norm, "the gradients differ by {error} in {norm}; {ADVICE}");
        for (_, share) in definition.1.metrics.iter().filter(|(name, _)| name == "losses/clipfrac") {
            assert!((0.1..0.9).contains(share), "{share} of the steps are clipped, and the test needs both kinds");
        }
        assert_eq!(kernel.1.metrics.len(), definition.1.metrics.len());
        for (name, expected) in &definition.1.metrics {
            let found = metric(&kernel.1, name);
            assert!(
                (found - expected).abs() < 1e-4 * (1. + expected.abs()),
                "{name} is {found}, not {expected}; {ADVICE}"
            );
        }
    }
}
