//! Whole jobs on Python environments. The bridge's tests in `trainer/envs` check single steps.

use std::{fs, process::Command};

use rljob_tests::{
    local::{Run, Signal, rljob},
    programs::repository,
    wait::eventually,
};
use serde_json::Value;
use tempfile::TempDir;

/// An environment with episodes of ten steps, each of which returns `reward`. On step number `period` of a process it
/// returns a huge reward, and on the next step it raises an error or hangs.
const SOURCE: &str = r#"
import itertools, time
import gymnasium as gym, numpy as np

clock = itertools.count(1)

class Job(gym.Env):
    action_space = gym.spaces.Discrete(2)

    def __init__(self, reward=1.0, period=0, fault="raise", width=1):
        self.reward, self.period, self.fault, self.failing = reward, period, fault, False
        self.observation_space = gym.spaces.Box(0, 1, (width,))

    def reset(self, seed=None, options=None):
        self.steps = 0
        print("output from the environment")
        return np.zeros(self.observation_space.shape, np.float32), {}

    def step(self, action):
        if self.failing:
            time.sleep(600) if self.fault == "hang" else 1 / 0
        self.steps += 1
        self.failing = next(clock) == self.period
        value = 1e30 if self.failing else self.reward
        return np.zeros(self.observation_space.shape, np.float32), value, self.steps == 10, False, {"reward": self.reward}
"#;

/// Starts a job on the environment in [`SOURCE`]. The returned folder holds the manifest and the module.
fn start(settings: &[&str]) -> (Run, TempDir) {
    let folder = TempDir::new().unwrap();
    let spec = "{environment: {factory: 'work:Job'}, actors: {replicas: 1, envsPerActor: 1}, stop: {seconds: 3600}}";
    let manifest = format!("{{apiVersion: rljob.dev/v1alpha1, kind: RLJob, metadata: {{name: job}}, spec: {spec}}}");
    fs::write(folder.path().join("job.yaml"), manifest).unwrap();
    fs::write(folder.path().join("work.py"), SOURCE).unwrap();
    (Run::start(folder.path().join("job.yaml"), settings), folder)
}

fn await_metrics(run: &Run, what: &str, predicate: impl Fn(&Value) -> bool) -> Value {
    eventually(what, || run.metrics().pop().filter(&predicate))
}

#[test]
fn a_failing_environment_is_restarted_and_its_partial_unroll_is_never_trained_on() {
    for location in ["inference.location=learner", "inference.location=actor", "algorithm={a3c: {}}"] {
        // The huge reward falls in the middle of an unroll, and would make the loss infinite.
        let environment = ["environment.kwargs={period: 1003}", "environment.maxRestarts=100"];
        let (run, _folder) = start(&[&environment[..], &[location, "training.normalizeReturns=false"]].concat());
        let steps = await_metrics(&run, "a restart", |line| line["environmentRestarts"].as_u64() > Some(0));
        let line = await_metrics(&run, "more training", |line| {
            line["envSteps"].as_u64() > steps["envSteps"].as_u64().map(|steps| steps + 2000)
        });
        assert!(line["skippedUpdates"] == 0 && line["meanReturn"] == 10., "{line}");
        let cause = line["lastEnvironmentError"].as_str().unwrap();
        assert!(cause.starts_with("actor 0: work:Job: raised ZeroDivisionError") && cause.contains("work.py:"));
        let log = run.log("actor-0");
        assert!(log.contains("else 1 / 0") && log.contains("output from the environment"), "{log}");
    }
}

#[test]
fn an_environment_that_keeps_hanging_fails_the_job_and_the_log_shows_where() {
    let environment = "environment.kwargs={period: 3, fault: hang}";
    let (mut run, _folder) = start(&[environment, "environment.stepTimeoutSeconds=1", "environment.maxRestarts=1"]);
    let summary = run.fail();
    assert!(summary["reason"] == "EnvironmentFailed" && summary["message"].as_str().unwrap().contains("hung"));
    assert!(run.log("actor-0").contains("work.py\", line 21 in step"), "{}", run.log("actor-0"));
}

#[test]
fn a_missing_package_fails_the_job_at_once_and_says_what_to_install() {
    let (mut run, _folder) = start(&["environment={id: LunarLander-v3}"]);
    assert_eq!(run.fail()["reason"], "EnvironmentUnusable");
    assert!(run.console().contains("pip install 'gymnasium[box2d]'") && !run.console().contains("restarting"));
}

#[test]
fn evaluation_is_reported_separately_and_never_trained_on() {
    let evaluation = "evaluation={environments: 2, episodesPerEnvironment: 3, intervalSeconds: 0, kwargs: {reward: 7}}";
    let (run, _folder) = start(&[evaluation, "environment.infoKeys=[reward]", "learners.replicas=2"]);
    let line = await_metrics(&run, "an evaluation", |line| line["evaluation"]["updates"].as_u64() > Some(5));
    assert!(line["evaluation"]["meanReturn"] == 70. && line["evaluation"]["episodes"] == 6, "{line}");
    assert!(line["meanReturn"] == 10. && line["info"]["reward"] == 1., "{line}");
}

#[test]
fn the_final_weights_are_evaluated_however_long_the_interval() {
    let settings = ["evaluation={intervalSeconds: 1e6}", "learners.replicas=2", "stop={meanReturn: 300}"];
    let summary = Run::start("examples/cartpole.yaml", &settings).complete();
    assert_eq!(summary["evaluation"]["updates"], summary["updates"]);
    assert!(summary["evaluation"]["meanReturn"].as_f64() > Some(100.), "{summary}");
}

#[test]
fn an_encoder_saved_for_the_original_space_works_when_the_info_has_an_action_mask() {
    let folder = TempDir::new().unwrap();
    let script = "import gymnasium, rljob, torch; \
                  rljob.save_encoder(torch.nn.Embedding(500, 8), gymnasium.make('Taxi-v4').observation_space, 'e.pt')";
    let mut python = Command::new(repository().join(".venv/bin/python"));
    python.args(["-c", script]).current_dir(&folder).env("PYTHONPATH", repository().join("trainer/python"));
    assert!(python.status().unwrap().success());
    let file = format!("model.encoderFile={}", folder.path().join("e.pt").display());
    let small = ["environment.id=Taxi-v4", "actors={replicas: 1, envsPerActor: 4}", "stop={envSteps: 4096}"];
    let summary = Run::start("examples/cartpole.yaml", &[&small[..], &[&file]].concat()).complete();
    // An episode has at most 200 steps. A legal action costs 1, and a masked one costs 10.
    assert!(summary["meanReturn"].as_f64() >= Some(-200.), "{summary}");
}

#[test]
fn evaluation_on_other_spaces_is_refused() {
    let (mut run, _folder) = start(&["evaluation.kwargs={width: 2}"]);
    assert!(run.fail()["message"].as_str().unwrap().contains("evaluation.kwargs"), "{}", run.console());
}

#[test]
fn an_actor_has_one_python_worker_for_each_core_and_none_outlives_it() {
    let mut command = rljob();
    command.env("RLJOB_CPUS", "4");
    let settings = ["environment.provider=gymnasium", "actors.replicas=1", "stop.meanReturn=1e9"];
    let mut run = Run::start_with(command, "examples/cartpole.yaml", &settings);
    run.await_steps_beyond(0);
    let workers = run.worker("actor", 0).unwrap().children();
    assert_eq!(workers.len(), 4);
    run.process().signal(Signal::KILL);
    eventually("the workers to end", || workers.iter().all(|worker| !worker.is_alive()).then_some(()));
}

#[test]
fn gymnasiums_cartpole_learns_in_about_as_many_steps_as_the_native_one() {
    let [native, bridged] = ["native", "gymnasium"].map(|provider| {
        let provider = format!("environment.provider={provider}");
        let settings = [&provider, "algorithm={ppo: {}}", "training.deterministic=true", "stop.envSteps=5e5"];
        let summary = Run::start("examples/cartpole.yaml", &settings).complete();
        assert_eq!(summary["reason"], "MeanReturnReached");
        summary["envSteps"].as_f64().unwrap()
    });
    assert!((2. / 3. ..1.5).contains(&(bridged / native)), "{bridged} steps against {native}");
}

#[test]
fn a_deterministic_job_repeats_on_a_python_environment_with_any_cores() {
    let [one, four] = ["1", "4"].map(|cores| {
        let mut command = rljob();
        command.env("RLJOB_CPUS", cores);
        let settings = ["training.deterministic=true", "actors.envsPerActor=4", "stop={envSteps: 4800}"];
        Run::start_with(command, "examples/multi-agent.yaml", &settings).complete()["weightChecksums"].take()
    });
    assert!(one[0].is_string() && one == four, "{one} {four}");
}

#[test]
fn pong_trains_the_nature_cnn_from_either_provider() {
    for environment in ["environment={id: ALE/Pong-v5}", "environment={id: Pong-v5, provider: envpool}"] {
        let small = ["actors={replicas: 1, envsPerActor: 2}", "training.batchSize=64", "stop={envSteps: 2560}"];
        let mut run = Run::start("examples/cartpole.yaml", &[&small[..], &[environment]].concat());
        let summary = run.complete();
        assert!(summary["parameters"] == 1_687_719 && summary["skippedUpdates"] == 0, "{summary}");
        assert!((-21. ..=-15.).contains(&summary["meanReturn"].as_f64().unwrap()), "{summary}");
    }
}

#[test]
fn every_native_environment_id_can_be_created() {
    for id in rljob_crds::spec::NATIVE_ENVIRONMENTS {
        assert!(rljob_envs::make_with(id, Default::default(), &[]).is_ok(), "{id}");
    }
}
