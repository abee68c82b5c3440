//! Tests of Gymnasium's wrappers that learn statistics.

use serde_json::json;

use super::*;

/// Takes 20 steps with the action 4, and returns the step count that a `Counter` observes and the last reward.
fn after_twenty_steps(config: &EnvConfig) -> (f32, f32) {
    let env = &mut *start(config, 1, 1);
    let last = (0..20).map(|_| step(env, &[4.])).last().unwrap();
    (column(&observe(env), STEPS)[0], last.rewards[0])
}

#[test]
fn the_trainers_normalizers_replace_them_and_the_clipping_that_follows() {
    for above in [json!(null), json!("clip")] {
        assert_eq!(after_twenty_steps(&env_config("test_envs:normalized", json!({"above": above}))), (20., 4.));
    }
    assert_eq!(
        after_twenty_steps(&EnvConfig {
            env_steps: 1,
            ..env_config("test_envs:normalized", json!({"above": "passes"}))
        })
        .0,
        20.
    );
    let (steps, reward) =
        after_twenty_steps(&EnvConfig { first_release: true, ..env_config("test_envs:normalized", json!({})) });
    assert!(steps < 2. && reward < 1., "{steps} {reward}");
}

#[test]
fn a_wrapper_that_cannot_be_replaced_is_rejected_or_warned_of() {
    let plain = env_config("test_envs:normalized", json!({}));
    let squared = env_config("test_envs:normalized", json!({"above": "square"}));
    assert_unusable(try_start(&squared, 1, 1).err(), "TransformObservation changes observations after");
    let clipped = env_config("test_envs:normalized", json!({"above": "step"}));
    assert_unusable(try_start(&clipped, 1, 1).err(), "a wrapper changes observations after");
    assert_unusable(try_start(&EnvConfig { normalizes_observations: false, ..plain.clone() }, 1, 1).err(), "to true");
    assert!(
        start(&EnvConfig { normalizes_returns: false, ..plain }, 1, 1).take_warnings().contains_key("NormalizeReward")
    );
}
