//! The agents that `rljob init --algorithm python` writes.

use std::fs;

use rljob_tests::{
    local::{Run, rljob},
    programs::{repository, succeed},
};

use super::{MANIFEST, script, start};

#[test]
fn init_writes_two_short_agents_keeps_an_edited_one_and_its_dqn_learns() {
    let folder = tempfile::tempdir().unwrap();
    let init = |arguments: &[&str]| {
        succeed(rljob().current_dir(&folder).args(["init", "--algorithm=python"]).args(arguments));
    };
    let read = |name| fs::read_to_string(folder.path().join(name)).unwrap();
    init(&["-o", "first.yaml"]);
    assert!(read("first.yaml").contains("factory: ppo:PPO"));
    assert!(["ppo.py", "dqn.py"].into_iter().all(|name| read(name).lines().count() < 200));
    fs::write(folder.path().join("ppo.py"), "mine").unwrap();
    init(&["Synthetic-v0", "--agent=dqn", "-o", "second.yaml"]);
    assert_eq!(read("ppo.py"), "mine");

    // The action that matches the observation earns 1, so random play earns 4 in an episode.
    let settings = [
        "environment.kwargs={episodeSteps: 8}",
        "algorithm.python.kwargs={discount: 0.5, epsilon_steps: 1000, width: 32}",
        "replay={minSize: 256, samplesPerInsert: 8, priorityExponent: 0.5}",
        "stop={meanReturn: 7, envSteps: 50000}",
    ];
    assert_eq!(Run::start(folder.path().join("second.yaml"), &settings).complete()["reason"], "MeanReturnReached");
}

#[test]
fn the_agent_of_the_manual_reaches_its_goal() {
    let page = fs::read_to_string(repository().join("docs/python-agents.md")).unwrap();
    let folder = tempfile::tempdir().unwrap();
    for (fence, name) in [("```python\n", "mine.py"), ("```yaml\n", "job.yaml")] {
        let first_block = page.split_once(fence).unwrap().1.split_once("```").unwrap().0;
        fs::write(folder.path().join(name), first_block).unwrap();
    }
    assert_eq!(Run::start(folder.path().join("job.yaml"), &[]).complete()["reason"], "MeanReturnReached");
}

/// The native PPO logs its actions on one rank, and the Python PPO repeats them on two, so both see the same batches.
fn assert_ppo_matches_the_native_one(continuous: bool) {
    let folder = tempfile::tempdir().unwrap();
    let log = folder.path().join("actions").display().to_string();
    let environment = format!("environment={{factory: 'tasks:Recorded', kwargs: {{continuous: {continuous}}}}}");
    let shared = [&environment, "training={unrollLength: 8, batchSize: 64, deterministic: true}", "stop.envSteps=320"];
    let native = |settings: &[&str]| {
        let algorithm = "algorithm={ppo: {epochs: 2, minibatches: 4, entropyCost: 0.01}}";
        let mut run = Run::start(MANIFEST, &[&shared[..], &[algorithm], settings].concat());
        run.complete();
        (run.checkpoints().pop().unwrap(), run)
    };
    let (initial, _kept) = native(&["training.learningRate=1e-30", "stop.envSteps=1"]);
    let (trained, _kept) = native(&[&format!("environment.kwargs.log={log}")]);
    let kwargs = format!("{{epochs: 2, minibatches: 4, log: {log}, start: {}}}", initial.display());
    let mut run = start("parity:Repeating", &kwargs, &[&shared[..], &["learners.cpuRanks=2"]].concat());
    assert_eq!(run.complete()["updates"], 5);

    let printed = script("parity", &[initial, trained, run.checkpoints().pop().unwrap()]);
    let [moved, difference]: [f64; 2] = serde_json::from_str(&printed).unwrap();
    println!("every tensor moved by {moved:e}, and the weights differ by {difference:e}");
    assert!(
        moved > 1e-3 && difference < 1e-5,
        "every tensor moved by {moved:e}, and the weights differ by {difference:e}"
    );
}

#[test]
fn ppo_matches_the_native_one_with_discrete_actions() {
    assert_ppo_matches_the_native_one(false);
}

#[test]
fn ppo_matches_the_native_one_with_box_actions() {
    assert_ppo_matches_the_native_one(true);
}
