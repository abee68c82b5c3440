//! Atari, EnvPool, MuJoCo and the DeepMind Control Suite.

use rljob_core::{
    actions::ActionLayout,
    env::Ending,
    space::{Dtype, Space},
};
use rljob_envs::bridge::Pixels;
use serde_json::json;

use super::*;

fn form(env: &dyn Env) -> (Dtype, Vec<usize>) {
    let Space::Box { dtype, shape, .. } = &env.spaces().observation else { panic!("{}", env.spaces()) };
    (*dtype, shape.clone())
}

/// Holds fire until a return is reported. Gives it, the rewards and how many episodes training saw.
fn one_game(recipe: &Recipe) -> (f64, Vec<f32>, usize) {
    let (env, mut rewards, mut episodes) = (&mut *start(recipe, 1, 1), Vec::new(), 0);
    assert_eq!(form(env), (Dtype::U8, vec![4, 84, 84]));
    loop {
        let step = step(env, &[1.]);
        rewards.extend(step.rewards);
        episodes += step.returns.len();
        if let Some(total) = step.returns.into_iter().find(|total| !total.is_nan()) {
            return (total, rewards, episodes);
        }
    }
}

#[test]
fn atari_returns_are_whole_game_and_unclipped_whatever_training_sees() {
    let gymnasium = recipe("ALE/SpaceInvaders-v5", json!({}));
    let clip = wrapper("ClipReward", json!({"min_reward": -1, "max_reward": 1}));
    let wrapped = Recipe { wrappers: vec![wrapper("specimens:EndsAtALostLife", json!({})), clip], ..gymnasium.clone() };
    let pool = |kwargs| Recipe { provider: Provider::EnvPool, ..recipe("SpaceInvaders-v5", kwargs) };
    let pairs = [(gymnasium, wrapped), (pool(json!({})), pool(json!({"episodic_life": true, "reward_clip": true})))];
    for (plain, altered) in pairs {
        let (total, rewards, episodes) = one_game(&plain);
        assert_eq!((total, episodes), (f64::from(rewards.iter().sum::<f32>()), 1));
        let (total, rewards, episodes) = one_game(&altered);
        // An invader is worth 5 points or more, and there are three lives.
        let hits = f64::from(rewards.iter().sum::<f32>());
        assert!(rewards.iter().all(|&reward| reward <= 1.) && hits > 0. && total >= 5. * hits, "{total} {hits}");
        assert_eq!(episodes, 3);
    }
}

#[test]
fn the_atari_preprocessing_gives_the_frames_of_gymnasiums_own_recipe() {
    let [mut ours, mut stock] = ["ALE/Pong-v5", "specimens:stock_pong"].map(|id| start(&recipe(id, json!({})), 1, 1));
    for action in (0..6).cycle().take(200) {
        assert!(observe(&*ours) == observe(&*stock));
        assert_eq!(step(&mut *ours, &[action as f32]), step(&mut *stock, &[action as f32]));
    }
}

#[test]
fn the_atari_preprocessing_can_be_turned_off() {
    for (provider, id, shape) in
        [(Provider::Gymnasium, "ALE/Pong-v5", [210, 160, 3]), (Provider::EnvPool, "Pong-v5", [3, 210, 160])]
    {
        let raw = Recipe { provider, atari_preprocessing: false, ..recipe(id, json!({})) };
        assert_eq!(form(&*start(&raw, 1, 1)), (Dtype::U8, shape.into()));
    }
}

#[test]
fn envpool_keeps_the_final_observation_and_spends_no_step_on_a_reset() {
    let pool = Recipe { provider: Provider::EnvPool, ..recipe("CartPole-v1", json!({"max_episode_steps": 5})) };
    let env = &mut *start(&pool, 3, 2);
    // Five pushes to the right give a speed near 1, and an episode begins below 0.05.
    let speeds = |bytes: &[u8]| pod_collect_to_vec::<u8, f32>(bytes).into_iter().skip(1).step_by(4).collect::<Vec<_>>();
    for _ in 0..3 {
        assert!(speeds(&observe(env)).iter().all(|speed| speed.abs() <= 0.05));
        let last = (0..5).map(|_| step(env, &[1.; 3])).last().unwrap();
        assert_eq!((last.endings, last.returns), (vec![Ending::Truncated; 3], vec![5.; 3]));
        assert_eq!(speeds(&last.final_observations).iter().filter(|&&speed| speed > 0.9).count(), 3);
    }
}

/// What two copies observe after three steps.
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
        let task = Recipe { provider, ..recipe(id, json!({})) };
        let [once, again] = [0, 1].map(|_| after_three_steps(&mut *start(&task, 2, 1)));
        assert!(once == again && once[0] != once[1] && once[0].len() == 8 * numbers, "{id}");
    }
}

#[test]
fn control_tasks_are_observed_from_pixels_where_a_renderer_exists() {
    for id in ["CartPole-v1", "HalfCheetah-v5", "dm_control/walker-walk-v0"] {
        let task = Recipe { pixels: Some(Pixels { width: 96, height: 64 }), ..recipe(id, json!({})) };
        match try_start(&task, 2, 1) {
            Ok(mut env) => {
                assert_eq!(form(&*env), (Dtype::U8, vec![64, 96, 3]));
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
