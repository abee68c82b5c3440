//! Tests of PettingZoo environments.

use rljob_core::env::Ending::{Absent, Continues, Pending, Terminated, Truncated};
use serde_json::json;

use super::*;

#[test]
fn agents_join_and_leave_within_an_episode_and_share_padded_spaces() {
    let env =
        &mut *start(&EnvConfig { provider: Provider::PettingZoo, ..env_config("parallel_envs", json!({})) }, 1, 1);
    let row = |mask: [u8; 3], values: [f32; 2]| [&mask[..], values.map(f32::to_le_bytes).as_flattened()].concat();
    assert_eq!((env.count(), env.agents()), (2, 2));
    for _ in 0..2 {
        assert_eq!(observe(env)[..11], row([1, 1, 0], [1., 0.]));
        let first = step(env, &[1., 2.]);
        assert_eq!((first.rewards, first.endings), (vec![1., 0.], vec![Continues, Absent]));

        assert_eq!(observe(env), [row([1, 1, 0], [2., 0.]), row([1, 1, 1], [2., 2.])].concat());
        let second = step(env, &[1., 2.]);
        assert_eq!((second.endings.clone(), second.returns()), (vec![Terminated, Continues], vec![]));

        let third = step(env, &[1., 2.]);
        assert_eq!(
            (third.rewards.clone(), third.endings.clone(), third.returns()),
            (vec![0., 2.], vec![Absent, Truncated], vec![2., 4.])
        );
        assert_eq!(third.final_observations, row([1, 1, 1], [4., 4.]));
    }
}

#[test]
fn a_published_task_takes_its_arguments_and_reports_each_agents_return() {
    let spread = env_config("mpe2.simple_spread_v4", json!({"N": 4, "max_cycles": 5}));
    let env = &mut *start(&EnvConfig { provider: Provider::PettingZoo, ..spread }, 2, 2);
    let steps: Vec<_> = (0..5).map(|_| step(env, &[1.; 8])).collect();
    assert_eq!(steps[4].endings, [Truncated; 8]);
    for (member, total) in steps[4].returns().iter().enumerate() {
        let sum: f32 = steps.iter().map(|step| step.rewards[member]).sum();
        assert!(*total < 0. && (total - f64::from(sum)).abs() < 1e-4, "{total} {sum}");
    }
}

#[test]
fn returns_are_counted_beneath_the_wrappers() {
    let wrappers = vec![wrapper("parallel_envs:ZeroRewards", json!({}))];
    let env = &mut *start(
        &EnvConfig { provider: Provider::PettingZoo, wrappers, ..env_config("parallel_envs", json!({})) },
        1,
        1,
    );
    let steps: Vec<_> = (0..6).map(|_| step(env, &[1., 2.])).collect();
    assert!(steps.iter().all(|step| step.rewards == [0., 0.]));
    let returns = steps.iter().flat_map(|step| step.returns());
    assert_eq!(returns.collect::<Vec<_>>(), [2., 4., 2., 4.]);
}

fn pettingzoo_config(name: &str, kwargs: Value) -> EnvConfig {
    EnvConfig { provider: Provider::PettingZoo, ..env_config(name, kwargs) }
}

#[test]
fn a_reward_for_an_agent_that_has_left_counts_in_its_return_with_a_warning() {
    let env = &mut *start(&pettingzoo_config("parallel_envs:LateReward", json!({})), 1, 1);
    assert_eq!((0..3).flat_map(|_| step(env, &[1., 2.]).returns()).collect::<Vec<_>>(), [12., 4.]);
    assert!(env.take_warnings()["rewards"].starts_with("early is paid after it has left"));
}

#[test]
fn in_a_turn_based_game_only_the_mover_steps_and_its_move_takes_the_rewards_until_its_next_turn() {
    let convert = vec![wrapper("pettingzoo.utils.conversions:turn_based_aec_to_parallel", json!({}))];
    let sticks = EnvConfig { info_keys: vec!["moved".into()], ..pettingzoo_config("sticks:Sticks", json!({})) };
    let converted = EnvConfig { factory: Some("sticks:converted".into()), ..sticks.clone() };
    for game in [EnvConfig { wrappers: convert, ..sticks.clone() }, converted, sticks] {
        let env = &mut *start(&game, 1, 1);
        let left = |env: &dyn Env, agent: usize| observe(env)[8 * agent];
        for _ in 0..2 {
            assert_eq!((left(env, 0), step(env, &[1., 2.]).endings), (5, vec![Pending, Absent]));
            assert_eq!((left(env, 0), left(env, 1), env.is_pending(0)), (5, 3, true));
            let second = step(env, &[2., 0.]);
            assert_eq!((second.rewards, second.endings, left(env, 0)), (vec![1., 0.], vec![Continues, Pending], 2));
            let third = step(env, &[1., 2.]);
            assert_eq!((third.rewards, third.endings), (vec![2., -1.], vec![Terminated; 2]));
            let episodes: Vec<_> = third
                .episodes
                .iter()
                .map(|episode| (episode.agent, episode.total, episode.length, episode.info[0].sum))
                .collect();
            assert_eq!(episodes, [(0, 3., 2, 2.), (1, -3., 1, 1.)]);
        }
    }
}

#[test]
fn registry_ids_and_turn_based_modules_are_made() {
    for (id, takes_turns) in
        [("classic/rps-v2", false), ("classic/tictactoe-v3", true), ("pettingzoo.classic.tictactoe_v3", true)]
    {
        let env = &mut *start(&pettingzoo_config(id, json!({})), 1, 1);
        assert_eq!(
            (env.takes_turns(), env.agent_names().len(), step(env, &[0., 0.]).rewards),
            (takes_turns, 2, vec![0.; 2])
        );
    }
}

#[test]
fn agents_with_unequal_boxes_each_get_actions_within_their_own_bounds() {
    let env = &mut *start(&pettingzoo_config("parallel_envs:UnequalBoxes", json!({})), 1, 1);
    assert_eq!(env.spaces().to_string(), "observations Box([2], float32) and actions Box([4], float32)");
    step(env, &[0.; 8]);
    assert_eq!(step(env, &[0.5, 9., 9., 9., -1., 1., 1., 1.]).rewards, [75., 2.]);
}
