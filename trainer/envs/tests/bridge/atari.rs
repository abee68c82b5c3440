//! Tests of Atari's preprocessing, frame skips and returns.

use rljob_core::{env::Ending, space::Dtype};
use serde_json::json;

use super::{packages::dtype_and_shape, *};

/// Presses fire until a return is reported. Returns that return, the rewards, and how many episodes training saw.
fn one_game(config: &EnvConfig) -> (f64, Vec<f32>, usize) {
    let env = &mut *start(config, 1, 1);
    let (mut rewards, mut episodes) = (Vec::new(), 0);
    assert_eq!(dtype_and_shape(env), (Dtype::U8, vec![4, 84, 84]));
    loop {
        assert!(rewards.len() < 10_000, "no game of {config:?} has been reported");
        let step = step(env, &[1.]);
        rewards.extend(&step.rewards);
        episodes += usize::from(matches!(step.endings[0], Ending::Terminated | Ending::Truncated));
        if let Some(total) = step.returns().pop() {
            return (total, rewards, episodes);
        }
    }
}

#[test]
fn atari_returns_are_whole_game_and_unclipped_whatever_training_sees() {
    let gymnasium = env_config("ALE/SpaceInvaders-v5", json!({}));
    let clip = wrapper("ClipReward", json!({"min_reward": -1, "max_reward": 1}));
    let wrapped =
        EnvConfig { wrappers: vec![wrapper("atari_envs:EndsAtALostLife", json!({})), clip], ..gymnasium.clone() };
    let pool = |kwargs| EnvConfig { provider: Provider::EnvPool, ..env_config("SpaceInvaders-v5", kwargs) };
    let manual = vec![
        wrapper("AtariPreprocessing", json!({"terminal_on_life_loss": true})),
        wrapper("FrameStackObservation", json!({"stack_size": 4})),
        wrapped.wrappers[1].clone(),
    ];
    let manual = EnvConfig { wrappers: manual, ..env_config("SpaceInvadersNoFrameskip-v4", json!({})) };
    for plain in [gymnasium, pool(json!({}))] {
        let (total, rewards, episodes) = one_game(&plain);
        assert_eq!((total, episodes), (f64::from(rewards.iter().sum::<f32>()), 1));
    }
    let options = json!({"episodic_life": true, "reward_clip": true});
    let vectors = [
        env_config("atari_envs:vector", json!({"episodic_life": true})),
        env_config("atari_envs:pool", options.clone()),
        env_config("atari_envs:wrapped_parts", json!({})),
    ];
    for altered in [wrapped, manual, pool(options)].into_iter().chain(vectors) {
        let (total, rewards, episodes) = one_game(&altered);
        // An invader is worth 5 points or more, and there are three lives.
        let hits = f64::from(rewards.iter().sum::<f32>());
        assert!(rewards.iter().all(|&reward| reward <= 1.) && hits > 0. && total >= 5. * hits, "{total} {hits}");
        assert_eq!(episodes, 3, "{altered:?}");
    }
}

#[test]
fn the_atari_preprocessing_gives_the_frames_of_gymnasiums_wrappers() {
    let [mut ours, mut stock] =
        ["ALE/Pong-v5", "atari_envs:stock_pong"].map(|id| start(&env_config(id, json!({})), 1, 1));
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
        let raw = EnvConfig { provider, atari_preprocessing: false, ..env_config(id, json!({})) };
        assert_eq!(dtype_and_shape(&*start(&raw, 1, 1)), (Dtype::U8, shape.into()));
    }
}

#[test]
fn a_step_has_the_frames_that_the_user_skips_and_no_more() {
    let skip = || vec![wrapper("MaxAndSkipObservation", json!({"skip": 3}))];
    let factory = |kwargs| env_config("atari_envs:skipping", kwargs);
    for (game, frames) in [
        (factory(json!({"name": "PongNoFrameskip-v4", "skip": 4})), 4),
        (factory(json!({"name": "PongNoFrameskip-v4", "skip": 1})), 4),
        (factory(json!({"name": "ALE/Pong-v5", "skip": 1, "frameskip": 8})), 8),
        (EnvConfig { wrappers: skip(), ..env_config("PongNoFrameskip-v4", json!({})) }, 3),
        (EnvConfig { wrappers: skip(), first_release: true, ..env_config("PongNoFrameskip-v4", json!({})) }, 12),
        (env_config("atari_envs:vector", json!({"frameskip": 5})), 5),
    ] {
        let env = &mut *start(&EnvConfig { info_keys: vec!["episode_frame_number".into()], ..game.clone() }, 1, 1);
        let [first, second] = [0, 1].map(|_| {
            step(env, &[0.]);
            env.take_metrics()[0].1.sum
        });
        assert_eq!((env.frames_per_step(), second - first), (frames, frames.into()), "{game:?}");
        assert_eq!(dtype_and_shape(env), (Dtype::U8, vec![4, 84, 84]));
    }
}

#[test]
fn preprocessing_that_is_asked_for_and_does_not_apply_is_a_warning() {
    for (id, count) in [("CartPole-v1", 1), ("ALE/Pong-v5", 0)] {
        let warnings = start(&EnvConfig { expects_atari: true, ..env_config(id, json!({})) }, 1, 1).take_warnings();
        assert_eq!(warnings.keys().filter(|subject| *subject == "environment.atariPreprocessing").count(), count);
    }
}
