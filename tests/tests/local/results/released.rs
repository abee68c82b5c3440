//! Everything that the first release stored still opens. `tests/released/v1/README.md` says how it was made.

use std::{fs, path::PathBuf, process::Command};

use rljob_tests::{
    local::{Run, checkpoints, file_checksums, python, read_checkpoint, rljob},
    programs::{repository, succeed},
};
use serde_json::{Value, json};

fn released(path: &str) -> PathBuf {
    repository().join("tests/released/v1").join(path)
}

/// Returns an `rljob` command whose current folder holds the release's `encoder.pt`.
fn rljob_with_encoder() -> Command {
    let mut command = rljob();
    command.current_dir(released(""));
    command
}

/// Checks that a policy exported from `runs/lstm` chooses the actions that the release's export chose.
fn assert_acts_as_released(policy: &std::path::Path) {
    let script = "import json, sys, numpy, rljob\n\
                  policy, expected = rljob.load_policy(sys.argv[1]), json.load(open(sys.argv[2]))['export']\n\
                  actions = [int(policy.act(numpy.float32(seen))) for seen in expected['observations']]\n\
                  assert actions == expected['actions'], actions";
    succeed(python().args(["-c", script]).arg(policy).arg(released("expected.json")));
}

#[test]
fn each_run_scores_as_it_did_and_is_reported_exported_and_resumed() {
    let expected: Value = serde_json::from_str(&fs::read_to_string(released("expected.json")).unwrap()).unwrap();
    let runs = expected["eval"].as_object().unwrap();
    assert_eq!(runs.len(), fs::read_dir(released("runs")).unwrap().count());
    for (name, expected) in runs {
        let folder = released("runs").join(name);
        let scratch = tempfile::tempdir().unwrap();
        let score = succeed(rljob_with_encoder().arg("eval").arg(&folder).args([
            "--json",
            "--best",
            "--episodes=3",
            "--seed=1",
        ]));
        let returns = |score: &Value| serde_json::from_value::<[f64; 3]>(score["returns"].clone()).unwrap();
        let mut pairs = returns(&serde_json::from_str(&score).unwrap()).into_iter().zip(returns(expected));
        assert!(pairs.all(|(now, then)| (now / then - 1.).abs() < 1e-3), "{name}: {score}");
        succeed(Command::new("cp").arg("-r").arg(&folder).arg(scratch.path().join("copy")));
        succeed(rljob().arg("report").arg(scratch.path().join("copy")));
        succeed(rljob_with_encoder().arg("export").arg(&folder).arg("-o").arg(scratch.path().join("export")));
        if name == "lstm" {
            assert_acts_as_released(&scratch.path().join("export"));
        }

        let mut run = Run::start_in_copy(rljob_with_encoder(), &folder, &["stop.envSteps=1280"]);
        let summary = run.complete();
        assert_eq!(json!([summary["updates"], summary["learnerRestarts"]]), json!([10, 0]), "{name}");
        assert!(summary["checkpoint"]["resumedFrom"].is_string() && run.folder().join("owner.json").is_file());
        let [stored, resumed] =
            [&folder, &run.folder()].map(|run| read_checkpoint(checkpoints(run).last().unwrap()).state.settings);
        assert!(resumed.has_first_defaults() && resumed.differences(&stored).is_empty(), "{name}: {resumed:?}");
        // `fetch` makes this comparison for a job that is created again over this folder.
        let manifest =
            rljob_crds::manifest::load(fs::File::open(folder.join("manifest.yaml")).unwrap(), &[]).unwrap().remove(0);
        assert_eq!(manifest.job.unwrap().spec.resolve().with_defaults_from(&stored).differences(&stored), []);
        assert_eq!(run.console().contains("stop.envSteps was 1024 and is now 1280"), name == "schedule");
    }
}

#[test]
fn a_job_of_other_settings_does_not_adopt_a_folder() {
    let mut run = Run::start_in_copy(rljob(), &released("runs/ppo"), &["training.seed=2"]);
    assert!(run.wait().code() == Some(1) && run.console().contains("training.seed was 1 and is now 2"));
    assert_eq!(file_checksums(&run.folder()), file_checksums(&released("runs/ppo")));
}

#[test]
fn the_exported_policy_acts_as_it_did() {
    assert_acts_as_released(&released("export"));
}
