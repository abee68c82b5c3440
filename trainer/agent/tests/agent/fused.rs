//! The backward pass of small networks and of plain convolutions, against autograd's.

use rljob_agent::{Agent, Engine};
use rljob_config::settings::{Activation, Optimizer};
use rljob_core::space::Dtype;
use rljob_torch::SingleRank;
use tch::Device;

use crate::{jobs::*, world::batches};

#[test]
fn every_parameter_gets_autograds_gradient_at_any_widths() {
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
    for ((seen, hidden, activation, separate), algorithm) in
        shapes.into_iter().flat_map(|it| [(it, IMPALA), (it, A2C), (it, PPO)])
    {
        let spaces = mixed(seen.clone());
        let mut settings = normalised(algorithm);
        let (model, training) = (&mut settings.model, &mut settings.training);
        (model.hidden, model.activation, model.separate_value) = (Some(hidden.into()), Some(activation), separate);
        // With so large an epsilon, a step is the gradient itself, and no error in its size can hide.
        training.optimizer = Optimizer::RmsProp { decay: 0.9, momentum: 0., epsilon: 1e4 };
        (training.learning_rate, training.max_grad_norm) = (crate::jobs::constant(100.), 0.);
        (training.batch_size, training.micro_batch_size) = (108, Some(76));
        let batches = batches(&settings, &spaces, 2);
        let [fused, autograd] = [true, false].map(|loops| {
            let mut agent =
                Agent::with_engine(&settings, &spaces, Engine { loops, ..Engine::new(Device::Cpu) }).unwrap();
            let before = parameters(&agent);
            let updates =
                [0, 1].map(|at| agent.update(&batches[at], 0, position(&settings, at), &mut SingleRank).unwrap());
            let metrics: Vec<_> = updates.iter().flat_map(|update| &update.metrics).map(|metric| metric.1).collect();
            (distance(&before, &parameters(&agent)), parameters(&agent), metrics)
        });
        let error = distance(&fused.1, &autograd.1);
        assert!(error < 1e-4 * autograd.0, "{hidden:?}: an error of {error} in a change of {}", autograd.0);
        assert!(
            fused.2.iter().zip(&autograd.2).all(|(ours, theirs)| (ours - theirs).abs() < 1e-4 * (1. + theirs.abs()))
        );
    }
}
