//! The parts of SAC's update that Stable-Baselines3 does not have: importance weights, and TD errors for priorities.

use rljob_core::space::Space;
use rljob_replay::{DISCOUNT, WEIGHT};
use rljob_torch::SingleRank;

use crate::{collector::batches, jobs::*};

#[test]
fn an_importance_weight_scales_its_items_gradient_in_both_of_sacs_networks() {
    let (mut settings, spaces) = (settings(SAC), spaces_for(&SAC, Space::MultiBinary(9)));
    // The critics then stay as they are for the actor's gradient.
    (settings.training.learning_rate, settings.training.max_grad_norm) = (constant(0.), 0.);
    let mut batch = batches(&settings, &spaces, 1).remove(0);
    let mut gradients = |weights: [f32; 7]| {
        batch.extras.get_mut(WEIGHT).copy_from_slice(&weights);
        let mut agent = agent(&settings, &spaces);
        agent.update(&batch, 0, counters(&settings, 0), &mut SingleRank).unwrap();
        ["actor", "critics"].map(|group| floats(&state(&agent).optimizer[&format!("{group}.optimizer.m")]))
    };
    let [first, rest, mixed] = [(1., 0.), (0., 1.), (0.25, 0.5)].map(|(a, b)| gradients([a, b, b, b, b, b, b]));
    for group in 0..2 {
        let expected: Vec<_> = first[group].iter().zip(&rest[group]).map(|(a, b)| 0.25 * a + 0.5 * b).collect();
        assert!(distance(&mixed[group], &expected) < 1e-5 * distance(&first[group], &rest[group]));
    }
}

#[test]
fn an_items_error_is_the_mean_of_the_two_critics_absolute_errors() {
    let (settings, spaces) = (settings(SAC), spaces_for(&SAC, Space::MultiBinary(9)));
    let (mut agent, mut batch) = (agent(&settings, &spaces), batches(&settings, &spaces, 1).remove(0));
    for (name, mut array) in agent.named_parameters().unwrap() {
        drop(array.fill_(match name.as_str() {
            "critics.q1.output.bias" => 1.,
            "critics.q2.output.bias" => 3.,
            _ => 0.,
        }));
    }
    batch.extras.get_mut(DISCOUNT).fill(0f64);
    batch.rewards = vec![-1., 0., 1., 2., 3., 4., 5.];
    let update = agent.update(&batch, 0, counters(&settings, 0), &mut SingleRank).unwrap();
    assert_eq!(update.errors, [3., 2., 1., 1., 1., 2., 3.]);
    assert_eq!(metric(&update, "losses/q_values"), 2.);
}
