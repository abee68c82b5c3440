"""Calls the named function of this module on a run folder's exported policy, and prints the result as JSON."""

import contextlib
import json
import pickle
import sys
from pathlib import Path

import gymnasium
import numpy as np
import onnxruntime
import rljob
import torch
from gymnasium import spaces


def assert_close(actual, expected, space):
    if isinstance(space, spaces.Dict | spaces.Tuple):
        assert type(actual) is type(expected) and len(actual) == len(expected), (actual, expected)
        for key in space.keys() if isinstance(space, spaces.Dict) else range(len(space)):
            assert_close(actual[key], expected[key], space[key])
        return
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), (actual, expected)
    tolerance = 0
    if isinstance(space, spaces.Box) and actual.size:
        width = float(np.max(space.high.astype(float) - space.low)) if space.is_bounded() else 2
        tolerance = (1e-3 if actual.dtype == np.float16 else 2e-5) * width
    np.testing.assert_allclose(np.float64(actual), np.float64(expected), rtol=0, atol=tolerance)


def replay(policy, folder):
    """Checks that PyTorch and ONNX both repeat the trainer's actions, and returns the number of actions."""
    episodes, space = [], policy.make_env().action_space
    with (folder / "episodes.pickle").open("rb") as file, contextlib.suppress(EOFError):
        while True:
            episodes.append(pickle.load(file))
    session = onnxruntime.InferenceSession(folder / "export/policy.onnx")
    names = [entry["name"] for entry in policy.interface["inputs"]]
    used = {entry.name for entry in session.get_inputs()}

    def onnx(*inputs):
        feed = {name: values.numpy() for name, values in zip(names, inputs, strict=True) if name in used}
        return tuple(map(torch.from_numpy, session.run(None, feed)))

    for runtime in (policy.module, onnx):
        policy.module = runtime
        for episode in episodes:
            policy.reset()
            for observation, info, action in episode:
                chosen = policy.act(observation, info)
                assert space.contains(chosen), (chosen, space)
                assert_close(chosen, action, space)
    return sum(map(len, episodes))


def gauge(policy, folder):
    """Returns the mean return over episodes with and without the job's wrappers."""
    wrapped = policy.make_env()
    envs = [wrapped, wrapped.unwrapped]
    return np.mean([env.step(policy.act(env.reset(seed=seed)[0]))[1] for env in envs for seed in range(20)])


def atari(policy, folder):
    """Checks that raw screens are preprocessed as Gymnasium does it, and returns the number of steps checked."""
    assert policy.act(policy.make_env().reset()[0]) in range(6)
    raw, other = (gymnasium.make("PongNoFrameskip-v4") for _ in range(2))
    stock = gymnasium.wrappers.FrameStackObservation(gymnasium.wrappers.AtariPreprocessing(other, noop_max=0), 4)
    graph_inputs, graph = [], policy.module
    policy.module = lambda frames: (graph_inputs.append(frames[0].numpy()), graph(frames))[1]
    policy.reset()
    (screen, _), (expected, _) = raw.reset(seed=1), stock.reset(seed=1)
    for _ in range(60):
        actions = []
        for _ in range(4):
            actions.append(policy.act(screen))
            screen = raw.step(actions[-1])[0]
        assert len(set(actions)) == 1 and (graph_inputs[-1] == expected).all()
        expected = stock.step(actions[0])[0]
    return len(graph_inputs)


def parallel(policy, folder):
    """Plays an episode, and returns the number of actions that were in their agents' spaces."""
    env, count = policy.make_env(), 0
    observations, _ = env.reset(seed=0)
    while env.agents:
        actions = {agent: policy.act(observations[agent], agent=agent) for agent in env.agents}
        assert all(np.array_equal(action, policy.act(observations[agent])) for agent, action in actions.items())
        count += sum(env.action_space(agent).contains(action) for agent, action in actions.items())
        observations = env.step(actions)[0]
    return count


def single(policy, folder):
    """Plays an episode."""
    env, ends = policy.make_env(), []
    observation, info = env.reset(seed=0)
    while not any(ends):
        action = policy.act(observation, info)
        assert env.action_space.contains(action)
        observation, _, *ends, info = env.step(action)
    return True


def missing_credential(policy, folder):
    policy.make_env(api_key="given")
    try:
        policy.make_env()
    except ValueError as error:
        return str(error)


if __name__ == "__main__":
    folder = Path(sys.argv[2])
    with contextlib.redirect_stdout(sys.stderr):
        result = globals()[sys.argv[1]](rljob.load_policy(folder / "export"), folder)
    print(json.dumps(result))
