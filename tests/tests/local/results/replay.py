"""Given run folders, checks that their exported policies choose the actions that the trainer gave a Witness."""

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


def agree(ours, theirs):
    for our, their in zip(ours, theirs, strict=True):
        assert our.shape == their.shape and our.dtype == their.dtype, (our, their)
        np.testing.assert_allclose(our, their, rtol=0, atol=2e-4 if our.dtype.kind == "f" else 0)


for folder in map(Path, sys.argv[1:]):
    episodes = []
    with (folder / "testimony").open("rb") as file, contextlib.suppress(EOFError):
        while True:
            episodes.append(pickle.load(file))
    assert len(episodes) == 11 and len({str(action) for episode in episodes for _, action in episode}) > 30

    interface = json.loads((folder / "export/policy.json").read_text())
    names, has_state = [it["name"] for it in interface["inputs"]], interface["stateSize"] > 0
    plain, session = (
        torch.jit.load(folder / "export/policy.pt"),
        onnxruntime.InferenceSession(folder / "export/policy.onnx"),
    )
    runners = [
        lambda inputs, plain=plain: [it.numpy() for it in plain(*map(torch.from_numpy, inputs))],
        lambda inputs, session=session, names=names: session.run(None, dict(zip(names, inputs, strict=True))),
    ]
    for runner in runners:
        # All episodes at once, which is another size of batch than the one that was traced.
        state = [np.zeros((len(episodes), interface["stateSize"]), np.float32)] * has_state
        for steps in zip(*episodes, strict=True):
            shown, taken = (
                [np.stack(it) for it in zip(*map(leaves, side), strict=True)] for side in zip(*steps, strict=True)
            )
            outputs = runner(
                [it.astype(spec["dtype"]) for it, spec in zip(shown, interface["inputs"], strict=False)] + state
            )
            state = [outputs.pop()] if has_state else []
            agree(outputs, taken)

    policy = rljob.load_policy(folder / "export")
    for episode in episodes:
        policy.reset()
        for observation, action in episode:
            chosen = policy.act(observation)
            assert type(chosen) is type(action)
            agree(leaves(chosen), leaves(action))
