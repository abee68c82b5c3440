//! Gymnasium's wrappers that learn statistics.

use serde_json::json;

use super::*;

/// The steps that a `Counter` shows after twenty, and its reward for an action of 4.
fn twentieth(recipe: &EnvConfig) -> (f32, f32) {
    let env = &mut *start(recipe, 1, 1);
    let last = (0..20).map(|_| step(env, &[4.])).last().unwrap();
    (column(&observe(env), STEPS)[0], last.rewards[0])
}

#[test]
fn the_trainers_normalisers_stand_in_for_them_and_for_the_clipping_that_follows() {
    for above in [json!(null), json!("clip")] {
        assert_eq!(twentieth(&recipe("specimens:normalized", json!({"above": above}))), (20., 4.));
    }
    assert_eq!(
        twentieth(&EnvConfig { env_steps: 1, ..recipe("specimens:normalized", json!({"above": "passes"})) }).0,
        20.
    );
    let (steps, reward) = twentieth(&EnvConfig { first_release: true, ..recipe("specimens:normalized", json!({})) });
    assert!(steps < 2. && reward < 1., "{steps} {reward}");
}

#[test]
fn one_that_nothing_can_stand_in_for_is_refused_or_named() {
    let plain = recipe("specimens:normalized", json!({}));
    let squared = recipe("specimens:normalized", json!({"above": "square"}));
    assert_unusable(try_start(&squared, 1, 1).err(), "TransformObservation changes observations after");
    let clipped = recipe("specimens:normalized", json!({"above": "step"}));
    assert_unusable(try_start(&clipped, 1, 1).err(), "a wrapper changes observations after");
    assert_unusable(try_start(&EnvConfig { normalizes_observations: false, ..plain.clone() }, 1, 1).err(), "to true");
    assert!(
        start(&EnvConfig { normalizes_returns: false, ..plain }, 1, 1).take_warnings().contains_key("NormalizeReward")
    );
}
