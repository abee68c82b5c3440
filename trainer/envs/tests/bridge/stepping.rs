//! Tests of spaces, seeds, endings and metrics.

use rljob_core::{
    env::Ending::{Absent, Continues, Terminated, Truncated},
    episodes::RunningMean,
};
use serde_json::json;

use super::*;

#[test]
fn an_episode_ends_and_the_next_begins_within_one_step() {
    for (truncates, ending, finals) in [(false, Terminated, vec![]), (true, Truncated, vec![2., 2.])] {
        let env = &mut *start(&env_config("test_envs:Counter-v0", json!({"length": 2, "truncates": truncates})), 2, 1);
        for _ in 0..2 {
            assert_eq!(step(env, &[1., 2.]).endings, [Continues; 2]);
            let last = step(env, &[3., 4.]);
            assert_eq!(
                (last.rewards.clone(), last.endings.clone(), last.returns()),
                (vec![3., 4.], vec![ending; 2], vec![4., 6.])
            );
            assert_eq!(column(&last.final_observations, STEPS), finals);
            assert_eq!(column(&observe(env), STEPS), [0., 0.]);
        }
    }
}

#[test]
fn seeds_follow_the_keys_however_many_workers_share_the_environments() {
    let counters = env_config("test_envs:Counter", json!({}));
    let [one, three] = [1, 3].map(|workers| observe(&*start(&counters, 5, workers)));
    let distinct = |mut values: Vec<f32>| {
        values.sort_by(f32::total_cmp);
        values.dedup();
        values.len()
    };
    assert_eq!(column(&one, SEED), column(&three, SEED));
    assert_eq!([column(&one, SEED), column(&one, PROCESS), column(&three, PROCESS)].map(distinct), [5, 1, 3]);
}

#[test]
fn any_run_of_environments_steps_without_the_rest() {
    let env = &mut *start(&env_config("test_envs:Counter", json!({"length": 99})), 5, 3);
    let mut expected = [0.; 5];
    for members in (0..5).flat_map(|first| (first + 1..=5).map(move |end| first..end)) {
        let (actions, mut step) = (members.clone().map(|member| member as f32).collect::<Vec<_>>(), Default::default());
        env.step(members.clone(), &actions, &mut step).unwrap();
        expected[members].iter_mut().for_each(|steps| *steps += 1.);
        assert_eq!((step.rewards, column(&observe(env), STEPS)), (actions, expected.into()));
    }
}

#[test]
fn nested_spaces_of_every_kind_cross_in_both_directions() {
    let env = &mut *start(&env_config("test_envs:Echo", json!({})), 1, 1);
    // The reward shows that discrete spaces which do not start at 0 receive offset values: 1 and 13.
    assert_eq!(step(env, &[2., 3., 1., 0., 1., -1.5, 0.25, 7.]).rewards, [14.]);
    let (discrete, real) = ([2i64, 3, 1].map(i64::to_le_bytes), [-1.5, 0.25].map(f64::to_le_bytes));
    assert_eq!(observe(env), [discrete.as_flattened(), &[0, 1], real.as_flattened(), &7i16.to_le_bytes()].concat());
}

#[test]
fn a_mask_in_the_info_moves_into_the_observation() {
    let env = &mut *start(&env_config("test_envs:Masked", json!({})), 1, 1);
    let paths: Vec<_> = env.spaces().observation.leaves().into_iter().map(|leaf| leaf.path).collect();
    assert_eq!(paths, ["action_mask", "observation"]);
    assert_eq!(observe(env)[..5], [1, 0, 0, 1, 0]);
    step(env, &[0.]);
    assert_eq!(observe(env)[..5], [0, 1, 0, 0, 0]);
}

#[test]
fn wrappers_apply_innermost_first_and_leave_the_reported_return_alone() {
    let wrappers = vec![
        wrapper("ClipReward", json!({"min_reward": 3, "max_reward": 9})),
        wrapper("gymnasium.wrappers:ClipReward", json!({"min_reward": 0, "max_reward": 2})),
        wrapper("TimeLimit", json!({"max_episode_steps": 1})),
    ];
    let only = step(&mut *start(&EnvConfig { wrappers, ..env_config("test_envs:Counter", json!({})) }, 1, 1), &[1.]);
    assert_eq!((only.rewards.clone(), only.endings.clone(), only.returns()), (vec![2.], vec![Truncated], vec![1.]));
}

#[test]
fn a_vector_environments_returns_are_counted_beneath_its_wrappers() {
    let wrappers = vec![wrapper("ClipReward", json!({"min_reward": 0, "max_reward": 1}))];
    let env = &mut *start(&EnvConfig { wrappers, ..env_config("test_envs:vector", json!({"mode": "SameStep"})) }, 1, 1);
    let steps: Vec<_> = (0..4).map(|_| step(env, &[2., 3.])).collect();
    assert!(steps.iter().all(|step| step.rewards == [1., 1.]));
    assert_eq!(steps.into_iter().flat_map(|step| step.returns()).collect::<Vec<_>>(), [4., 9., 4.]);
}

#[test]
fn an_environment_that_uses_its_own_step_and_torch_is_scored_and_seeded_as_any_other() {
    let planner = env_config("test_envs:Planner", json!({}));
    let shorter = EnvConfig { wrappers: vec![wrapper("test_envs:Shorter", json!({}))], ..planner.clone() };
    let [three, two] = [(planner, 3), (shorter, 2)].map(|(config, length)| {
        let env = &mut *start(&config, 2, 1);
        let last = (0..length).map(|_| step(env, &[0., 0.])).last().unwrap();
        assert!((last.returns()[0] - f64::from(length) * f64::from(last.rewards[0])).abs() < 1e-6, "{last:?}");
        last.rewards
    });
    assert!(three == two && three[0] != three[1], "{three:?} {two:?}");
}

#[test]
fn named_numbers_in_the_info_are_counted_once() {
    let info_keys = ["steps", "deep.paid", "word", "absent"].map(String::from).into();
    let env = &mut *start(&EnvConfig { info_keys, ..env_config("test_envs:Counter", json!({})) }, 2, 2);
    step(env, &[1., 2.]);
    step(env, &[3., 4.]);
    let stats = |key: &str, sum| (key.to_owned(), RunningMean { sum, count: 4 });
    assert_eq!(env.take_metrics(), [stats("steps", 6.), stats("deep.paid", 10.)]);
    assert_eq!(env.take_metrics(), []);

    let last = step(env, &[0., 0.]).episodes.remove(1);
    let of_episode = [
        RunningMean { sum: 6., count: 3 },
        RunningMean { sum: 6., count: 3 },
        RunningMean::default(),
        RunningMean::default(),
    ];
    assert_eq!((last.row, last.length, last.info), (1, 3, of_episode.into()));
    assert!(env.take_warnings().into_keys().eq(["environment.infoKeys[absent]", "environment.infoKeys[word]"]));
}

#[test]
fn of_a_success_flag_that_comes_with_every_step_only_the_last_counts() {
    let env = &mut *start(
        &EnvConfig { info_keys: vec!["is_success".into()], ..env_config("test_envs:Counter", json!({})) },
        1,
        1,
    );
    let last = (0..3).map(|_| step(env, &[0.])).last().unwrap();
    assert_eq!((&last.episodes[0].info[..], env.take_metrics()), (&[RunningMean { sum: 1., count: 1 }][..], vec![]));
}

#[test]
fn no_auto_reset_mode_passes_off_a_reset_as_a_step() {
    for mode in ["NextStep", "SameStep", "Disabled"] {
        for kind in ["sync", "wrapped", "shared", "piped"] {
            let env = &mut *start(&env_config("test_envs:vector", json!({"mode": mode, "kind": kind})), 1, 1);
            // For each sub-environment: what it observed, and how the step from that observation ended.
            let (mut parts, mut finals, mut returns) = ([vec![], vec![]], vec![], vec![]);
            for _ in 0..8 {
                let (before, step) = (column(&observe(env), STEPS), step(env, &[1., 2.]));
                (0..2).for_each(|part| parts[part].push((before[part], step.endings[part])));
                finals.extend(column(&step.final_observations, STEPS));
                returns.extend(step.returns());
            }
            let padded = parts[0].iter().any(|(_, ending)| *ending == Absent);
            assert_eq!(padded, mode == "NextStep" && matches!(kind, "wrapped" | "piped"), "{mode} {kind}");
            parts.iter_mut().for_each(|part| part.retain(|(_, ending)| *ending != Absent));
            assert_eq!(parts[0][..6], [(0., Continues), (1., Terminated)].repeat(3), "{mode}");
            assert_eq!(parts[1][..6], [(0., Continues), (1., Continues), (2., Truncated)].repeat(2), "{mode}");
            assert_eq!((finals, &returns[..3]), (vec![3., 3.], &[2., 6., 2.][..]), "{mode}");
        }
    }
}

#[test]
fn the_returns_of_sub_environments_are_counted_where_they_record_their_statistics() {
    for asynchronous in [false, true] {
        let env = &mut *start(&env_config("test_envs:recorded_parts", json!({"asynchronous": asynchronous})), 1, 1);
        let last = (0..2).map(|_| step(env, &[2., 3.])).last().unwrap();
        assert_eq!((last.returns(), last.rewards), (vec![4., 6.], vec![1., 1.]));
    }
}

#[test]
fn each_pool_that_a_factory_makes_has_a_seed_of_its_own() {
    for options in [json!({}), json!({"seed": 7})] {
        let [once, again] =
            [1, 3].map(|workers| observe(&*start(&env_config("test_envs:pool", options.clone()), 3, workers)));
        assert_eq!((once.chunks(12).collect::<std::collections::BTreeSet<_>>().len(), &once), (6, &again));
    }
}

#[test]
fn an_environment_is_told_the_jobs_steps_before_its_first_reset_and_whenever_they_change() {
    let single = EnvConfig {
        wrappers: vec![wrapper("test_envs:Curriculum", json!({}))],
        ..env_config("test_envs:Counter", json!({}))
    };
    let vectors =
        [false, true].map(|asynchronous| env_config("test_envs:curricula", json!({"asynchronous": asynchronous})));
    for curriculum in vectors.into_iter().chain([single]) {
        let env = &mut *start(&EnvConfig { env_steps: 500, ..curriculum }, 1, 1);
        assert_eq!((env.uses_progress(), step(env, &[0.]).rewards), (true, vec![500.]));
        env.set_progress(900);
        assert_eq!(step(env, &[0.]).rewards, [900.]);
    }
}

#[test]
fn truncating_gives_each_episode_so_far_and_begins_the_next() {
    let pool = EnvConfig { provider: Provider::EnvPool, ..env_config("CartPole-v1", json!({})) };
    for each in
        [env_config("test_envs:Counter", json!({})), env_config("test_envs:vector", json!({"mode": "NextStep"})), pool]
    {
        let env = &mut *start(&each, 2, 2);
        for _ in 0..2 {
            let actions = vec![1.; env.count()];
            step(env, &actions);
            let episodes: Vec<_> =
                env.truncate().unwrap().iter().map(|episode| (episode.row, episode.total, episode.length)).collect();
            assert_eq!(episodes, (0..env.count()).map(|row| (row, 1., 1)).collect::<Vec<_>>());
        }
    }
}

#[test]
fn a_relative_path_resolves_in_the_first_folder_that_has_the_file() {
    let [empty, first, second] = [0; 3].map(|_| tempfile::tempdir().unwrap());
    for (folder, reward) in [(&first, "3"), (&second, "4")] {
        std::fs::create_dir(folder.path().join("data")).unwrap();
        std::fs::write(folder.path().join("data/reward"), reward).unwrap();
    }
    let mut reader = env_config("test_envs:Reader", json!({}));
    assert_unusable(try_start(&reader, 1, 1).err(), "a relative path is looked for in");
    reader.paths.splice(..0, [&empty, &first, &second].map(|folder| folder.path().to_owned()));
    assert_eq!(step(&mut *start(&reader, 1, 1), &[0.]).rewards, [3.]);
}
