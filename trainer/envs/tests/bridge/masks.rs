//! Tests of action masks.

use serde_json::json;

use super::*;

fn masked(form: &str, source: &str) -> EnvConfig {
    env_config("masked:Masked", json!({"form": form, "source": source}))
}

#[test]
fn each_form_becomes_one_value_for_each_choice_and_the_choice_becomes_the_environments_action() {
    let (flat, rows): (&[u8], &[u8]) = (&[0, 1, 1, 0, 1], &[0, 1, 1, 0, 1, 0]);
    let vector = |asynchronous: bool| env_config("masked:vector", json!({"asynchronous": asynchronous}));
    let cases: [(EnvConfig, &[u8], &[f32], f32); 17] = [
        (masked("flat", "method"), flat, &[1., 2.], 12.),
        (masked("flat", "legal_action_mask"), flat, &[1., 2.], 12.),
        (vector(false), flat, &[1., 2.], 12.),
        (vector(true), flat, &[1., 2.], 12.),
        (masked("tuple", "action_mask"), flat, &[1., 2.], 12.),
        (masked("additive", "action_mask"), flat, &[1., 2.], 12.),
        (masked("additive", "observation"), flat, &[1., 2.], 12.),
        (masked("no bits", "action_mask"), &[0, 0], &[0., 0.], 0.),
        (masked("all added", "action_mask"), &[1, 1], &[1.], 0.),
        (masked("padded", "action_mask"), flat, &[2., 1.], 21.),
        (masked("padded", "observation"), flat, &[2., 1.], 21.),
        (masked("dictionary", "action_mask"), &[1, 1, 1, 0, 0], &[1., 0.5, 0.], 0.),
        (masked("joint", "observation"), rows, &[4.], 22.),
        (masked("integers", "observation"), rows, &[2., 1.], 32.),
        (masked("pairs", "method"), &[0, 1, 1, 1], &[1., 0.], 10.),
        (masked("ternary", "action_mask"), &[1, 0, 0, 1, 1, 1], &[0., 1., 1.], 11.),
        (masked("ternary", "observation"), &[1, 0, 0, 1, 1, 1], &[0., 1., 1.], 11.),
    ];
    for (config, allowed, action, digits) in cases {
        let env = &mut *start(&config, 1, 1);
        assert_eq!(step(env, action).rewards, [digits], "{:?}", config.kwargs);
        assert_eq!(observe(env), [allowed, &[0; 8]].concat(), "{:?}", config.kwargs);
    }
}

#[test]
fn a_mask_that_does_not_fit_is_an_error() {
    assert_unusable(try_start(&masked("short", "method"), 1, 1).err(), "give one value for each of its 5 choices");
    assert_unusable(try_start(&masked("continuous", "action_mask"), 1, 1).err(), "make that a discrete space");
    assert_unusable(try_step(&mut *start(&masked("flat", "late"), 1, 1), &[0., 0.]).err(), "have reset give one too");
}

#[test]
fn a_run_of_the_first_release_keeps_the_spaces_that_its_model_has() {
    for (form, source, bytes) in [("flat", "method", 8), ("padded", "action_mask", 8), ("flat", "action_mask", 13)] {
        assert_eq!(observe(&*start(&EnvConfig { first_release: true, ..masked(form, source) }, 1, 1)).len(), bytes);
    }
}

#[test]
fn envpools_masks_reach_the_model() {
    for (id, action) in [("BinPack-v2", "Discrete(800)"), ("Play2048-v1", "Discrete(4)")] {
        let env = start(&EnvConfig { provider: Provider::EnvPool, ..env_config(id, json!({})) }, 2, 1);
        let leaves = env.spaces().observation.leaves();
        let mask = leaves.iter().find(|leaf| leaf.path == "action_mask").unwrap();
        assert!(
            env.spaces().action.to_string() == action && observe(&*env)[mask.offset..][..mask.bytes()].contains(&1)
        );
    }
}
