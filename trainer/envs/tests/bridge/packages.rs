//! Tests of EnvPool, MuJoCo and the DeepMind Control Suite.

use rljob_core::{
    actions::ActionLayout,
    env::Ending,
    space::{Dtype, Space},
};
use rljob_envs::bridge::Pixels;
use serde_json::json;

use super::*;

pub fn dtype_and_shape(env: &dyn Env) -> (Dtype, Vec<usize>) {
    let Space::Box { dtype, shape, .. } = &env.spaces().observation else { panic!("{}", env.spaces()) };
    (*dtype, shape.clone())
}

#[test]
fn envpool_keeps_the_final_observation_and_spends_no_step_on_a_reset() {
    let pool = EnvConfig { provider: Provider::EnvPool, ..env_config("CartPole-v1", json!({"max_episode_steps": 5})) };
    let env = &mut *start(&pool, 3, 2);
    // Five pushes to the right give a speed near 1, and an episode begins below 0.05.
    let speeds = |bytes: &[u8]| pod_collect_to_vec::<u8, f32>(bytes).into_iter().skip(1).step_by(4).collect::<Vec<_>>();
    for _ in 0..3 {
        assert!(speeds(&observe(env)).iter().all(|speed| speed.abs() <= 0.05));
        let last = (0..5).map(|_| step(env, &[1.; 3])).last().unwrap();
        assert_eq!((last.endings.clone(), last.returns()), (vec![Ending::Truncated; 3], vec![5.; 3]));
        assert_eq!(speeds(&last.final_observations).iter().filter(|&&speed| speed > 0.9).count(), 3);
    }
}

/// Returns what each of two copies observes after three steps.
fn after_three_steps(env: &mut dyn Env) -> Vec<Vec<u8>> {
    let actions = vec![1.; 2 * ActionLayout::new(&env.spaces().action).width()];
    let first = observe(env);
    (0..3).for_each(|_| assert_eq!(step(env, &actions).endings, [Ending::Continues; 2]));
    assert_ne!(observe(env), first);
    observe(env).chunks(env.spaces().observation.bytes()).map(Vec::from).collect()
}

#[test]
fn control_tasks_are_seeded_and_observed_from_state() {
    let tasks = [
        (Provider::Gymnasium, "HalfCheetah-v5", 17),
        (Provider::Gymnasium, "dm_control/walker-walk-v0", 24),
        (Provider::EnvPool, "HalfCheetah-v4", 17),
        (Provider::EnvPool, "WalkerWalk-v1", 24),
    ];
    for (provider, id, numbers) in tasks {
        let task = EnvConfig { provider, ..env_config(id, json!({})) };
        let [once, again] = [0, 1].map(|_| after_three_steps(&mut *start(&task, 2, 1)));
        assert!(once == again && once[0] != once[1] && once[0].len() == 8 * numbers, "{id}");
    }
}

#[test]
fn control_tasks_are_observed_from_pixels_where_a_renderer_exists() {
    for id in ["CartPole-v1", "HalfCheetah-v5", "dm_control/walker-walk-v0"] {
        let task = EnvConfig { pixels: Some(Pixels { width: 96, height: 64 }), ..env_config(id, json!({})) };
        match try_start(&task, 2, 1) {
            Ok(mut env) => {
                assert_eq!(dtype_and_shape(&*env), (Dtype::U8, vec![64, 96, 3]));
                let frames = after_three_steps(&mut *env);
                assert_ne!(frames[0], frames[1], "{id}");
            }
            Err(error) => {
                assert!(id != "CartPole-v1" && error.to_string().contains("libosmesa6"), "{error}");
                assert!(std::env::var("CI").as_deref() != Ok("true"), "{error}");
                eprintln!("SKIPPED: {error}");
            }
        }
    }
}
