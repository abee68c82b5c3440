//! Tests of environments that fail, and of environments that cannot be made.

use serde_json::json;

use super::*;

#[test]
fn a_fault_of_any_kind_passes_nothing_on_and_brings_a_new_worker_with_new_seeds() {
    let cases = [
        ("raise", "raised RuntimeError: the wheels came off (test_envs.py:"),
        ("segfault", "crashed (signal: 11"),
        ("exit", "crashed (exit status: 3)"),
        ("orphan", "crashed (exit status: 4)"),
        ("hang", "hung: no answer within 5 s (environment.stepTimeoutSeconds)"),
        ("shape", "of shape (4,), where its space has (3,)"),
        ("nan", "an observation with NaN or infinity"),
        ("reward", "a reward of inf"),
        ("flag", "None for terminated"),
        ("old", "4 values from step"),
    ];
    for (fault, cause) in cases {
        let folder = tempfile::tempdir().unwrap();
        let faulty = env_config("test_envs:Faulty", json!({"fault": fault, "once": folder.path().join("once")}));
        let env = &mut *start(&EnvConfig { max_restarts: 1, step_timeout: Duration::from_secs(5), ..faulty }, 2, 1);
        step(env, &[1., 1.]);
        let (before, mut transitions) = (observe(env), Transitions::default());
        let error = env.step(0..2, &[1., 1.], &mut transitions).unwrap_err();
        assert!(matches!(&error, EnvError::Restarted(line) if line.contains(cause)), "{fault}: {error:?}");
        assert_eq!(transitions, Transitions::default());

        let after = observe(env);
        assert_eq!(column(&after, STEPS), [0., 0.]);
        assert!([SEED, PROCESS].iter().all(|&index| column(&after, index) != column(&before, index)));
        let returns: Vec<_> = (0..3).flat_map(|_| step(env, &[1., 2.]).returns()).collect();
        assert_eq!(returns, [3., 6.], "{fault}");
    }
}

#[test]
fn one_fault_beyond_the_limit_is_final() {
    let faulty = EnvConfig { max_restarts: 2, ..env_config("test_envs:Faulty", json!({"fault": "raise"})) };
    let env = &mut *start(&faulty, 1, 1);
    let errors: Vec<_> = (0..7).filter_map(|_| try_step(env, &[0.]).err()).collect();
    let [EnvError::Restarted(_), EnvError::Restarted(_), EnvError::Failed(last), EnvError::Failed(_)] = &errors[..]
    else {
        panic!("{errors:?}")
    };
    assert!(last.contains("the wheels came off") && last.contains("environment.maxRestarts"), "{last}");
}

#[test]
fn printing_disturbs_nothing() {
    let env = &mut *start(&env_config("test_envs:Faulty", json!({"fault": "print"})), 1, 1);
    assert_eq!((0..6).flat_map(|_| step(env, &[1.]).returns()).collect::<Vec<_>>(), [3., 3.]);
}

#[test]
fn what_no_retry_can_help_is_refused_with_the_fix() {
    let plain = |name| env_config(name, json!({}));
    let with = |provider, name| EnvConfig { provider, ..plain(name) };
    let python = |python: &str| EnvConfig { python: Some(python.into()), ..plain("CartPole-v1") };
    let cases = [
        (plain("CartPol-v1"), "Did you mean: `CartPole`"),
        (plain("mazes:Maze-v0"), "the module mazes is missing; install its package for"),
        (plain("LunarLander-v3"), "pip install 'gymnasium[box2d]'"),
        (plain("test_envs:Absent"), "the module test_envs has no 'Absent'"),
        (plain("test_envs:TextObservation"), "the space Text is not supported"),
        (env_config("test_envs:Counter", json!({"lenght": 3})), "'lenght'"),
        (EnvConfig { wrappers: vec![wrapper("Clip", json!({}))], ..plain("CartPole-v1") }, "has no 'Clip'"),
        (with(Provider::EnvPool, "Pong-v6"), "did you mean Pong-v5?"),
        (with(Provider::PettingZoo, "mpe2.simple_spread_v9"), "did you mean mpe2.simple_spread_v4?"),
        (with(Provider::PettingZoo, "classic/rsp-v2"), "rsp"),
        (python("/absent/python"), "install Python or set environment.python"),
        (python("false"), "does not run as Python 3.10 or later"),
    ];
    for (config, fix) in cases {
        assert_unusable(try_start(&EnvConfig { max_restarts: 5, ..config }, 1, 1).err(), fix);
    }
}

#[test]
fn a_step_that_can_never_work_is_not_tried_again() {
    let limit = || vec![wrapper("TimeLimit", json!({"max_episode_steps": 9}))];
    for (fault, at, wrappers, fix) in [
        ("old", 1, vec![], "4 values from step; return (observation, reward, terminated, truncated, info)"),
        ("old", 1, limit(), "4 values from step"),
        ("shape", 1, vec![], "of shape (4,), where its space has (3,)"),
        ("typo", 1, vec![], "AttributeError: 'Faulty' object has no attribute 'stpes'"),
    ] {
        let faulty = env_config("test_envs:Faulty", json!({"fault": fault, "at": at}));
        let env = &mut *start(&EnvConfig { max_restarts: 5, wrappers, ..faulty }, 1, 1);
        assert_unusable(try_step(env, &[0.]).err(), fix);
    }
    let in_a_job_that_has_trained = env_config("test_envs:Faulty", json!({"fault": "typo", "at": 1}));
    let env = &mut *start(&EnvConfig { max_restarts: 5, env_steps: 9, ..in_a_job_that_has_trained }, 1, 1);
    assert!(matches!(try_step(env, &[0.]), Err(EnvError::Restarted(_))));
}

#[test]
fn a_start_that_hangs_names_its_limit() {
    let sleeper = EnvConfig { id: None, factory: Some("signal:pause".into()), ..env_config("", json!({})) };
    let error = try_start(&EnvConfig { start_timeout: Duration::from_secs(1), ..sleeper }, 1, 1).err();
    assert!(matches!(&error, Some(EnvError::Failed(line)) if line.contains("startTimeoutSeconds")), "{error:?}");
}
