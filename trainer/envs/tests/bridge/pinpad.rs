//! The Python version of Pin Pad, which videos and exported policies use, steps as the native one does.

use std::{
    io::Write,
    path::Path,
    process::{Command, Stdio},
};

use rljob_core::{env::Transitions, seed::Key};
use serde_json::json;

/// Random spawns cannot be shared, so the script places the player as the native vector observation shows it.
const SCRIPT: &str = "
import json, sys, numpy
from rljob.worker.native import PinPad
pads, steps = json.load(sys.stdin)
env = PinPad(pads)
env.reset()
for before, action, reward, after, checksum in steps:
    env.player, respawns = numpy.reshape(before[:14], (2, 7)).argmax(1), env.countdown == 1
    found = env.step(action)
    if respawns:
        env.player, env.history = numpy.reshape(after[:14], (2, 7)).argmax(1), type(env.history)(maxlen=pads)
        env.history.extend(numpy.flatnonzero(after[14:14 + pads]).tolist())
    assert (env.observe().tolist(), found[1]) == (after, reward)
    assert int(env.image().ravel().astype(int) @ numpy.arange(64 * 64 * 3)) == checksum
assert found[3] and sum(step[2] for step in steps) >= 50
";

#[test]
fn both_versions_give_the_same_vectors_images_and_rewards() {
    for pads in [3, 4] {
        let make = |pixels| serde_json::from_value(json!({"pads": pads, "pixels": pixels})).unwrap();
        let mut envs = [false, true].map(|pixels| rljob_envs::make_with("PinPad-v0", make(pixels), &[Key(1)]).unwrap());
        // A tour of the corners, in order for this number of pads. Each leg repeats one action.
        let legs: &[(f32, usize)] = match pads {
            3 => &[(2., 6), (4., 6), (1., 6), (3., 6), (2., 6), (0., 10)],
            _ => &[(2., 6), (4., 6), (3., 3), (1., 6), (3., 3), (4., 6), (2., 3), (3., 6), (2., 3), (0., 10)],
        };
        let tour: Vec<_> = legs.iter().flat_map(|&(action, length)| vec![action; length]).collect();
        let mut steps = Vec::new();
        for &action in tour.iter().cycle().take(500) {
            let mut before = Vec::new();
            envs[0].observe(0..1, &mut before);
            let [(reward, vector), (_, image)] = envs.each_mut().map(|env| {
                let mut transitions = Transitions::default();
                env.step(0..1, &[action], &mut transitions).unwrap();
                let mut seen = transitions.final_observations;
                if seen.is_empty() {
                    env.observe(0..1, &mut seen);
                }
                (transitions.rewards[0], seen)
            });
            let checksum: usize = image.iter().enumerate().map(|(index, &value)| index * usize::from(value)).sum();
            let [before, after] = [before, vector].map(|bytes| bytemuck::pod_collect_to_vec::<u8, f32>(&bytes));
            steps.push(json!([before, action, reward, after, checksum]));
        }
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
        let mut python = Command::new(root.join(".venv/bin/python"));
        python.args(["-c", SCRIPT]).env("PYTHONPATH", root.join("trainer/python")).stdin(Stdio::piped());
        let mut python = python.spawn().unwrap();
        python.stdin.take().unwrap().write_all(json!([pads, steps]).to_string().as_bytes()).unwrap();
        assert!(python.wait().unwrap().success(), "{pads} pads");
    }
}
