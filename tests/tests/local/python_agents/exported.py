"""Plays an export on the episode that `rljob eval` has logged, and requires the same actions."""

import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import rljob

folder, log, reward_scale = Path(sys.argv[1]), Path(sys.argv[2]), float(sys.argv[3])
steps = [step for step in map(json.loads, log.read_text().splitlines()) if len(step[0]) == 1]
assert len(steps) == 200 and len({action[0][0] for _, _, action in steps}) > 100
is_graph = (folder / "policy.onnx").exists()
policy = rljob.load_policy(folder) if is_graph else rljob.load_policy(folder, token="given again")
session = onnxruntime.InferenceSession(folder / "policy.onnx") if is_graph else None
state = np.zeros((1, policy.interface["stateSize"]), np.float32)
for observation, (reward,), action in steps:
    expected = np.clip(action[0], -2, 2)
    np.testing.assert_allclose(policy.act(observation[0], reward=reward / reward_scale), expected, atol=1e-4)
    if session:
        state[0, -1] = reward / reward_scale
        found, state = session.run(None, {"observation": np.float32(observation), "state": state})
        np.testing.assert_allclose(found[0], expected, atol=1e-3)
assert "agents" not in sys.modules
print("graph" if is_graph else "code")
