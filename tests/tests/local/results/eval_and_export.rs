//! `rljob eval` and `rljob export`.

use std::{fs, path::Path};

use rljob_tests::{
    local::{Run, python, rljob},
    programs::{run, succeed},
};
use serde_json::{Value, json};

use super::{fixtures, trained};

fn eval(folder: &Path, arguments: &[&str]) -> Result<Value, String> {
    run(rljob().arg("eval").arg(folder).arg("--json").args(arguments), "")
        .map(|json| serde_json::from_str(&json).unwrap())
}

/// Returns a video's number of frames, and whether its first frame differs from its last.
fn inspect_video(video: &Path) -> Value {
    let script = "import sys, imageio_ffmpeg; _, *frames = imageio_ffmpeg.read_frames(sys.argv[1]); \
                  print([len(frames), int(frames[0] != frames[-1])])";
    serde_json::from_str(&succeed(python().args(["-c", script]).arg(video))).unwrap()
}

#[test]
fn pytorch_and_onnxruntime_choose_the_trainers_actions() {
    let scratch = tempfile::tempdir().unwrap();
    let encoder = scratch.path().join("encoder.pt");
    succeed(
        python()
            .current_dir(fixtures())
            .args(["-c", "import sys, fixture_envs; fixture_envs.save_encoder(sys.argv[1])"])
            .arg(&encoder),
    );
    let cases = [
        ("vector", json!({"memory": "lstm", "valueNetwork": "separate"})),
        ("mixed", json!({"memory": "gru", "hidden": [32]})),
        ("image", json!({"encoder": "impalaResnet", "activation": "tanh"})),
        ("own", json!({"encoderFile": encoder, "valueNetwork": "separate"})),
    ];
    let runs = cases.map(|(kind, model)| {
        let environment = format!("environment={{factory: 'fixture_envs:RecordingEnv', kwargs: {{kind: {kind}}}}}");
        let run = trained(&[&environment, &format!("model={model}"), "training.normalizeObservations=true"]);
        succeed(
            rljob()
                .arg("eval")
                .arg(run.folder())
                .arg("--episodes=11")
                .env("EPISODE_LOG", run.folder().join("episodes.pickle")),
        );
        succeed(rljob().arg("export").arg(run.folder()));
        run
    });
    succeed(python().arg(fixtures().join("replay.py")).args(runs.iter().map(Run::folder)));
}

#[test]
fn a_solved_task_scores_well_in_eval_and_in_gymnasium_and_is_recorded_on_video() {
    let mut run = Run::start("examples/cartpole.yaml", &["algorithm={ppo: {}}", "training.deterministic=true"]);
    let summary = run.complete();
    let folder = run.folder();
    let score = eval(&folder, &["--episodes=13", "--video"]).unwrap();
    assert!(score["meanReturn"].as_f64() > Some(400.) && score["episodes"] == 13, "{score}");
    assert_eq!(score["updates"], summary["updates"]);
    let video = inspect_video(&folder.join("episode.mp4"));
    assert!((200..=501).contains(&video[0].as_u64().unwrap()) && video[1] == 1, "{video}");

    succeed(rljob().arg("export").arg(run.checkpoints().last().unwrap()).arg("--sample"));
    let script = "import sys, gymnasium, rljob, torch\n\
                  torch.manual_seed(0); policy, env = rljob.load_policy(sys.argv[1]), gymnasium.make('CartPole-v1')\n\
                  starts = [env.reset(seed=seed)[0] for seed in range(20)]\n\
                  assert any(len({int(policy.act(seen)) for _ in range(50)}) == 2 for seen in starts)\n\
                  (seen, _), total, over = env.reset(seed=0), 0, False\n\
                  while not over: seen, _, *ends, _ = env.step(policy.act(seen)); total, over = total + 1, any(ends)\n\
                  assert total > 100, total";
    succeed(python().args(["-c", script]).arg(folder.join("export")));
}

#[test]
fn the_statistics_match_the_returns_and_the_seed_determines_the_returns() {
    let run = trained(&[]);
    let evaluate = |seed: &str| eval(&run.folder(), &["--sample", "--episodes=30", seed]).unwrap();
    let score = evaluate("--seed=1");
    assert!(score == evaluate("--seed=1") && score["returns"] != evaluate("--seed=2")["returns"]);
    let script = "import json, statistics as s, sys; score = json.loads(sys.argv[1]); all = score['returns']\n\
                  for key, of in dict(mean=s.mean, std=s.pstdev, min=min, max=max).items():\n    \
                  assert len(set(all)) > 5 and abs(score[key + 'Return'] - of(all)) < 1e-9, key";
    succeed(python().args(["-c", script, &score.to_string()]));
}

#[test]
fn a_video_covers_a_whole_episode_with_each_provider() {
    let cases = [
        ("{provider: pettingzoo, id: mpe2.simple_spread_v4, kwargs: {max_cycles: 7}}", "a.mp4", 8),
        ("{provider: envpool, id: CartPole-v1, kwargs: {max_episode_steps: 5}}", "a.mp4", 6),
        ("{id: HalfCheetah-v5, kwargs: {max_episode_steps: 4, width: 65, height: 49}}", "a.gif", 5),
    ];
    for (environment, name, frames) in cases {
        let run = trained(&[&format!("environment={environment}"), "training.batchSize=48", "stop.envSteps=48"]);
        let video = run.folder().join(name);
        eval(&run.folder(), &["--episodes=1", "--video", video.to_str().unwrap()]).unwrap();
        assert_eq!(inspect_video(&video), json!([frames, 1]), "{environment}");
    }
}

#[test]
fn a_failed_eval_gives_the_reason_and_overwrites_nothing() {
    let run = trained(&["environment={factory: 'fixture_envs:RecordingEnv', kwargs: {kind: image}}"]);
    let folder = run.folder();
    let error = |folder: &Path, arguments: &[&str]| eval(folder, arguments).unwrap_err();
    fs::write(folder.join("episode.mp4"), "an earlier one").unwrap();
    assert!(error(&folder, &["--video"]).contains("--video needs an environment that renders"));
    assert_eq!(fs::read_to_string(folder.join("episode.mp4")).unwrap(), "an earlier one");
    assert!(error(&folder, &["--video=a.avi"]).contains("must end in .mp4 or .gif"));
    assert!(error(&folder, &["--max-steps=5"]).contains("has not ended after 5 steps"));
    assert!(error(&folder, &["--python=absent"]).contains("cannot run absent"));
    assert!(error(&folder, &["--files=absent"]).contains("--files absent: is not a folder"));
    assert!(error(&run.checkpoints()[0], &["--best"]).contains("is one checkpoint"));
    assert!(error(&folder.join("logs"), &[]).contains("there is no checkpoint in"));

    fs::remove_file(folder.join("plan.json")).unwrap();
    assert!(error(&folder, &[]).contains("the module fixture_envs is missing"));
    eval(&folder, &["--max-steps=6", "--files", fixtures().to_str().unwrap()]).unwrap();
    fs::write(run.checkpoints()[0].join("weights.safetensors"), "").unwrap();
    assert!(error(&folder, &[]).contains("is damaged"));
}

#[test]
fn each_part_of_a_vector_env_plays_its_own_episodes() {
    let run = trained(&[
        "environment={factory: 'gymnasium:make_vec', kwargs: {id: CartPole-v1, num_envs: 8}}",
        "evaluation={environments: 2}",
    ]);
    assert_eq!(run.summary()["evaluation"]["episodes"], 16);
    assert_eq!(eval(&run.folder(), &["--episodes=1", "--max-steps=501"]).unwrap()["episodes"], 8);
}
