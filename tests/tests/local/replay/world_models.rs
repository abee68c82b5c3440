//! Dreamer and Director run on the whole platform.

use std::fs;

use rljob_tests::{
    local::{Run, Signal, python, rljob},
    programs::succeed,
    wait::eventually,
};

use super::{agents::check_exports, number, size};

const DREAMER: &str = "algorithm={dreamer: {horizon: 2}}";
const DIRECTOR: &str = "algorithm={director: {horizon: 4, goalSteps: 2}}";

fn start(settings: &[&str]) -> Run {
    super::start(&[&["model=null"], settings].concat())
}

#[test]
fn dreamer_learns_a_python_task_whose_time_limit_must_be_bootstrapped() {
    for continuous in [false, true] {
        let summary = start(&[
            &format!("environment={{factory: 'tasks:Patience', kwargs: {{continuous: {continuous}}}}}"),
            "algorithm={dreamer: {horizon: 4, discount: 0.9}}",
            "training={unrollLength: 4, batchSize: 64, learningRate: 0.003}",
            "replay={minSize: 200, samplesPerInsert: 16}",
            "evaluation={}",
        ])
        .complete();
        assert_eq!(summary["evaluation"]["meanReturn"], 2., "{summary}");
    }
}

#[test]
fn a_killed_learner_heals_and_the_job_resumes_with_its_replay_on_one_rank() {
    let job = [DIRECTOR, "model=null", "environment.id=PinPad-v0"];
    let mut run = start(&[&job[..], &["learners.replicas=2", "stop.envSteps=1e9"]].concat());
    run.await_steps_beyond(400);
    run.worker("learner", 0).unwrap().signal(Signal::KILL);
    assert_eq!(run.await_healing(1)["learnerRestarts"], 1);
    assert!(run.has_never_rolled_back());
    run.process().signal(Signal::TERM);
    run.wait();
    let before = run.summary();
    let stop = format!("stop.envSteps={}", number(&before["envSteps"]) + 100.);
    let after = run.resume(&[&job[..], &[&stop]].concat()).complete();
    assert!(size(&after) > size(&before) && number(&after["updates"]) > number(&before["updates"]), "{after}");
}

#[test]
fn exported_policies_choose_the_trainers_actions() {
    check_exports(&[("dreamer: {horizon: 2}", "pixels"), ("director: {horizon: 4, goalSteps: 2}", "masked")], &[]);
}

#[test]
fn tensorboard_and_the_report_show_predicted_frames_and_goals() {
    let mut run = start(&[DIRECTOR, "environment={id: PinPad-v0, kwargs: {pixels: true}}", "stop.envSteps=1e9"]);
    eventually("pictures", || {
        fs::read_dir(run.folder().join("tensorboard/pictures"))
            .ok()?
            .flatten()
            .find(|file| file.path().extension().is_some_and(|end| end.len() == 9))
    });
    eventually("the metric", || run.await_fresh_updates()["charts/prediction_error"].as_f64());
    run.process().signal(Signal::TERM);
    run.wait();
    let script = "import io, sys, PIL.Image; from tensorboard.backend.event_processing import event_accumulator; \
                  run = event_accumulator.EventAccumulator(sys.argv[1]).Reload(); \
                  images = [(tag, run.Images(tag)[0].encoded_image_string) for tag in run.Tags()['images']]; \
                  print([(tag, PIL.Image.open(io.BytesIO(png)).convert('RGB').width) for tag, png in images])";
    let listed = succeed(python().args(["-c", script]).arg(run.folder().join("tensorboard/pictures")));
    assert_eq!(listed.trim(), "[('predictions', 585), ('goals', 585)]");
    succeed(rljob().arg("report").arg(run.folder()));
    let page = fs::read_to_string(run.folder().join("report.html")).unwrap();
    assert_eq!(page.matches("src=\"data:image/png;base64,iVBOR").count(), 2);
}

#[test]
fn a_wrapper_that_normalizes_observations_is_refused() {
    let environment = "environment={id: CartPole-v1, provider: gymnasium, wrappers: [{name: 'gymnasium.wrappers:NormalizeObservation'}]}";
    let summary = start(&[DREAMER, environment]).fail();
    assert!(summary["message"].as_str().unwrap().contains("compress observations themselves"), "{summary}");
}
