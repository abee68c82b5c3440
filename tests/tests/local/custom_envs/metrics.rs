//! Reported metrics have the values that the tasks imply.

use rljob_tests::local::{Run, tensorboard};
use serde_json::json;

use super::{eval, fixtures, train};

#[test]
fn training_and_both_evaluations_agree_on_agents_that_play_one_after_another() {
    for placement in ["learners.replicas=1", "learners.replicas=2", "inference.location=learner"] {
        let (run, summary) = train(
            "provider: pettingzoo, factory: 'tasks:Relay'",
            &["evaluation={}", "training.deterministic=false", placement],
        );
        for metrics in [&summary, &summary["evaluation"], &eval(&run, &[])] {
            let found = json!([metrics["meanReturn"], metrics["episodeLength"], metrics["agentReturns"]]);
            assert_eq!(found, json!([102., 2.5, {"first": 4., "second": 200.}]), "{placement}");
        }
        assert_eq!(tensorboard(&run.folder())["agent_return/second"][0][1], 200.);
    }
}

#[test]
fn end_of_episode_info_covers_the_same_episodes_as_the_return_and_a_misspelled_key_is_named() {
    let environment = "factory: 'tasks:Gauge', infoKeys: [is_success, is_sucess, level]";
    let (run, summary) = train(environment, &["evaluation={}", "learners.cpuRanks=2", "stop.envSteps=1536"]);
    for metrics in [&summary, &summary["evaluation"], &eval(&run, &["--sample", "--episodes=99"])] {
        assert_eq!(metrics["info"], json!({"is_success": metrics["meanReturn"], "level": 3.}));
    }
    assert!((0.1..1.).contains(&summary["meanReturn"].as_f64().unwrap()), "{summary}");
    let warning = "environment.infoKeys[is_sucess]: the environment has not given this key; did you mean is_success?";
    assert!(summary["warnings"] == json!([warning]) && run.console().matches(warning).count() == 1, "{summary}");
}

#[test]
fn an_endless_episode_is_cut_off_and_named_and_does_not_hold_up_the_final_evaluation() {
    let (run, summary) = train("factory: 'tasks:Endless'", &["evaluation={maxSteps: 40, episodesPerEnvironment: 2}"]);
    let score = &summary["evaluation"];
    assert_eq!(json!([score["meanReturn"], score["episodes"], score["unfinished"]]), json!([40., 16, 16]));
    assert!(run.console().contains("warning: evaluation.maxSteps: an episode did not end"), "{}", run.console());

    // Episodes end only late in training, so only the final evaluation can finish.
    let settings = ["evaluation={maxSteps: 1e12, intervalSeconds: 0}", "stop.envSteps=20480"];
    let (_, summary) = train("factory: 'tasks:Endless', kwargs: {ends_after: 19000}", &settings);
    assert_eq!(json!([summary["evaluation"]["meanReturn"], summary["evaluation"]["updates"]]), json!([1., 40]));
}

#[test]
fn a_curriculum_continues_from_the_resumed_step_count() {
    let environment = "environment={factory: 'tasks:Curriculum', infoKeys: [first_progress, last_progress]}";
    let mut run = Run::start(fixtures().join("job.yaml"), &[environment]);
    assert_eq!(run.complete()["info"], json!({"first_progress": 0., "last_progress": 1536.}));
    let summary = run.resume(&[environment, "stop.envSteps=3072"]).complete();
    assert_eq!(summary["info"], json!({"first_progress": 2048., "last_progress": 2560.}));
    assert_eq!(eval(&run, &[])["info"], json!({"first_progress": 3072., "last_progress": 3072.}));
}

#[test]
fn a_setting_that_has_no_effect_reaches_the_terminal_and_the_summary() {
    let (run, summary) = train("id: FrozenLake-v1, atariPreprocessing: true", &["training.normalizeObservations=true"]);
    for (index, field) in ["environment.atariPreprocessing", "training.normalizeObservations"].into_iter().enumerate() {
        let warning = summary["warnings"][index].as_str().unwrap();
        assert!(warning.starts_with(&format!("{field}: it has no effect")) && run.console().contains(warning));
    }
}
