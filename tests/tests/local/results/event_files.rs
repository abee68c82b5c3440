//! A run's event files, read with the real TensorBoard.

use rljob_tests::local::tensorboard;
use serde_json::{Value, json};

use super::trained;

#[test]
fn tensorboard_has_every_line_of_a_run_and_of_its_resumption() {
    let mut run = trained(&["evaluation={environments: 1}"]);
    run.resume(&["evaluation={environments: 1}", "stop.envSteps=960"]).complete();
    let series = tensorboard(&run.folder());
    let lines = run.metrics();
    let fields = [
        ("charts/env_steps", "/envSteps"),
        ("charts/frames", "/frames"),
        ("charts/updates", "/updates"),
        ("charts/episodic_return", "/meanReturn"),
        ("charts/SPS", "/stepsPerSecond"),
        ("eval/episodic_return", "/evaluation/meanReturn"),
        ("losses/approx_kl", "/losses~1approx_kl"),
        ("learner_time/waiting", "/learnerTime/waiting"),
    ];
    for (tag, field) in fields {
        let point = |line: &Value| Some(json!([line["envSteps"], f64::from(line.pointer(field)?.as_f64()? as f32)]));
        let expected: Vec<_> = lines.iter().filter_map(point).collect();
        assert!(expected.len() >= 2 && series[tag] == json!(expected), "{tag}: {} against {expected:?}", series[tag]);
    }
}

#[test]
fn an_atari_step_counts_as_the_frames_that_it_skips() {
    for (environment, frames) in
        [("{id: ALE/Pong-v5, kwargs: {frameskip: 3}}", 96.), ("{provider: envpool, id: Pong-v5}", 128.)]
    {
        let series = tensorboard(&trained(&[&format!("environment={environment}"), "stop.envSteps=32"]).folder());
        let last = |tag: &str| series[tag].as_array().unwrap().last().unwrap()[1].as_f64().unwrap();
        assert_eq!(["charts/env_steps", "charts/frames", "charts/updates"].map(last), [32., frames, 1.]);
    }
}
