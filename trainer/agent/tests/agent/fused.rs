//! The backward pass of small networks, against autograd's.

use rljob_agent::{Agent, Engine};
use rljob_core::space::Dtype;
use rljob_crds::settings::{Activation, Optimizer, Schedule};
use rljob_torch::Alone;
use tch::Device;

use crate::{jobs::*, world::batches};

#[test]
fn every_parameter_gets_autograds_gradient_at_any_widths() {
    let spaces = mixed(array(Dtype::F32, &[6]));
    let shapes: [(&[u32], _, _); 5] = [
        (&[64, 64], Activation::Tanh, false),
        (&[23, 5, 40], Activation::Relu, false),
        (&[17], Activation::Tanh, true),
        (&[33, 1], Activation::Relu, true),
        (&[], Activation::Tanh, false),
    ];
    for ((hidden, activation, separate), algorithm) in shapes.into_iter().flat_map(|it| [(it, IMPALA), (it, PPO)]) {
        let mut settings = normalised(algorithm);
        let (model, training) = (&mut settings.model, &mut settings.training);
        (model.hidden, model.activation, model.separate_value) = (Some(hidden.into()), Some(activation), separate);
        // With so large an epsilon, a step is the gradient itself, and no error in its size can hide.
        training.optimizer = Optimizer::RmsProp { decay: 0.9, momentum: 0., epsilon: 1e4 };
        (training.learning_rate, training.max_grad_norm) = (Schedule::constant(100.), 0.);
        (training.batch_size, training.micro_batch_size) = (108, Some(76));
        let batches = batches(&settings, &spaces, 2);
        let [fused, autograd] = [true, false].map(|loops| {
            let mut agent =
                Agent::with_engine(&settings, &spaces, Engine { loops, ..Engine::new(Device::Cpu) }).unwrap();
            let before = parameters(&agent);
            for (updates, batch) in batches.iter().enumerate() {
                assert_eq!(agent.update(batch, 0, position(&settings, updates), &mut Alone).unwrap().skipped, None);
            }
            (distance(&before, &parameters(&agent)), parameters(&agent))
        });
        let error = distance(&fused.1, &autograd.1);
        assert!(error < 1e-4 * autograd.0, "{hidden:?}: an error of {error} in a change of {}", autograd.0);
    }
}
