"""Checks that the given run folders' exported policies choose the actions that the trainer sent to a RecordingEnv."""

import contextlib
import json
import pickle
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import rljob
import torch


def leaves(value):
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, tuple) else None
    return [np.asarray(value)] if parts is None else [leaf for part in parts for leaf in leaves(part)]


def assert_close(actual_leaves, expected_leaves):
    for actual, expected in zip(actual_leaves, expected_leaves, strict=True):
        assert actual.shape == expected.shape and actual.dtype == expected.dtype, (actual, expected)
        np.testing.assert_allclose(actual, expected, rtol=0, atol=2e-4 if actual.dtype.kind == "f" else 0)


for folder in map(Path, sys.argv[1:]):
    episodes = []
    with (folder / "episodes.pickle").open("rb") as file, contextlib.suppress(EOFError):
        while True:
            episodes.append(pickle.load(file))
    # A greedy policy with one Discrete action keeps to the few that it values most, as far as the mask allows.
    variety = 3 if np.isscalar(episodes[0][0][1]) else 30
    assert len(episodes) == 11 and len({str(action) for episode in episodes for _, action in episode}) > variety

    interface = json.loads((folder / "export/policy.json").read_text())
    names = [item["name"] for item in interface["inputs"]]
    has_state = interface["stateSize"] > 0
    torchscript = torch.jit.load(folder / "export/policy.pt")
    session = onnxruntime.InferenceSession(folder / "export/policy.onnx")
    runners = [
        lambda inputs, torchscript=torchscript: leaves(torchscript(*map(torch.from_numpy, inputs))),
        lambda inputs, session=session, names=names: session.run(None, dict(zip(names, inputs, strict=True))),
    ]
    for runner in runners:
        # Run all episodes at once, so that the batch size differs from the traced one.
        state = [np.zeros((len(episodes), interface["stateSize"]), np.float32)] * has_state
        for steps in zip(*episodes, strict=True):
            observations, actions = (
                [np.stack(item) for item in zip(*map(leaves, side), strict=True)] for side in zip(*steps, strict=True)
            )
            outputs = runner(
                [item.astype(spec["dtype"]) for item, spec in zip(observations, interface["inputs"], strict=False)]
                + state
            )
            state = [outputs.pop()] if has_state else []
            assert_close(outputs, actions)
            # With one Discrete action, the reward is that action.
            if interface["readsReward"]:
                state[0][:, -1] = actions[0]

    policy = rljob.load_policy(folder / "export")
    for episode in episodes:
        policy.reset()
        reward = None
        for observation, action in episode:
            chosen = policy.act(observation, reward=reward)
            reward = action if interface["readsReward"] else None
            assert type(chosen) is type(action)
            assert_close(leaves(chosen), leaves(action))
