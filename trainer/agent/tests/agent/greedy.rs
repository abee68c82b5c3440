//! The policy that evaluation runs.

use std::f64::consts::TAU;

use rljob_agent::greedy_policy;
use rljob_config::settings::Memory;
use rljob_core::{seed::Key, space::Dtype};
use tch::{Device, Tensor};

use crate::{collector::pack, jobs::*};

#[test]
fn the_greedy_policy_takes_the_likeliest_allowed_action_whatever_its_key() {
    // Without memory the MLP kernel acts, and with memory libtorch does.
    for memory in [Memory::None, Memory::Gru] {
        let (mut settings, spaces) = (settings(A2C), mixed(array(Dtype::F32, &[1])));
        settings.model.memory = memory;
        let agent = agent(&settings, &spaces);
        let odds = |odds: f64| odds.ln();
        for (name, mut array) in agent.named_parameters().unwrap() {
            array.copy_(&match name.as_str() {
                "policy.bias" => {
                    Tensor::from_slice(&[0., odds(5.), odds(4.), odds(3.), 0., 0.25, -7., odds(9.), -odds(4.)])
                }
                "log_std" => Tensor::from_slice(&[0., 5. * 0.2f64.atanh()]),
                _ => array.zeros_like(),
            });
        }
        let mut policy = greedy_policy(&settings, &spaces, Device::Cpu).unwrap();
        policy.load(&agent.weights().unwrap()).unwrap();

        let cases = [
            ([1.; 7], [1., 0., 0.25, -7., 1., 0.], 0.5 * 0.75 * 0.9 * 0.8),
            ([1., 0., 1., 0., 1., 0., 1.], [2., 1., 0.25, -7., 0., 0.], 0.8 * 0.8),
        ];
        for (mask, action, chance) in cases {
            let observation = [pack(Dtype::I8, mask), pack(Dtype::I64, [0.]), pack(Dtype::F32, [0.])].concat();
            let keys: Vec<_> = (0..50).map(Key).collect();
            let mut state = vec![0.; 50 * policy.schema().state_size];
            let output = policy.act_after_reset(&observation.repeat(50), &keys, &mut state).unwrap();
            assert_eq!(output.actions, action.repeat(50));
            let log_probs: Vec<_> = log_probs(&output).into_iter().map(f64::from).collect();
            assert!(distance(&log_probs, &[f64::ln(chance / TAU) - 1.; 50]) < 1e-5, "{log_probs:?}");
        }
    }
}
