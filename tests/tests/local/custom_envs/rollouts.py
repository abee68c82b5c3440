"""Given the name of a function here and a run folder, plays the run's exported policy and prints the result as JSON."""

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


def agree(ours, theirs, space):
    if isinstance(space, spaces.Dict | spaces.Tuple):
        assert type(ours) is type(theirs) and len(ours) == len(theirs), (ours, theirs)
        for key in space.keys() if isinstance(space, spaces.Dict) else range(len(space)):
            agree(ours[key], theirs[key], space[key])
        return
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), (ours, theirs)
    tolerance = 0
    if isinstance(space, spaces.Box) and ours.size:
        width = float(np.max(space.high.astype(float) - space.low)) if space.is_bounded() else 2
        tolerance = (1e-3 if ours.dtype == np.float16 else 2e-5) * width
    np.testing.assert_allclose(np.float64(ours), np.float64(theirs), rtol=0, atol=tolerance)


def replay(policy, folder):
    """How many of the trainer's actions both runtimes have repeated."""
    episodes, space = [], policy.make_env().action_space
    with (folder / "testimony").open("rb") as file, contextlib.suppress(EOFError):
        while True:
            episodes.append(pickle.load(file))
    session = onnxruntime.InferenceSession(folder / "export/policy.onnx")
    names, used = [it["name"] for it in policy.interface["inputs"]], {it.name for it in session.get_inputs()}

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
                agree(chosen, action, space)
    return sum(map(len, episodes))


def gauge(policy, folder):
    """The mean return, without the job's wrappers and with them."""
    wrapped = policy.make_env()
    envs = [wrapped, wrapped.unwrapped]
    return np.mean([env.step(policy.act(env.reset(seed=seed)[0]))[1] for env in envs for seed in range(20)])


def atari(policy, folder):
    """For how many steps the raw screens have given the graph what Gymnasium's preprocessing gives."""
    assert policy.act(policy.make_env().reset()[0]) in range(6)
    raw, other = (gymnasium.make("PongNoFrameskip-v4") for _ in range(2))
    stock = gymnasium.wrappers.FrameStackObservation(gymnasium.wrappers.AtariPreprocessing(other, noop_max=0), 4)
    seen, graph = [], policy.module
    policy.module = lambda frames: (seen.append(frames[0].numpy()), graph(frames))[1]
    policy.reset()
    (screen, _), (expected, _) = raw.reset(seed=1), stock.reset(seed=1)
    for _ in range(60):
        actions = []
        for _ in range(4):
            actions.append(policy.act(screen))
            screen = raw.step(actions[-1])[0]
        assert len(set(actions)) == 1 and (seen[-1] == expected).all()
        expected = stock.step(actions[0])[0]
    return len(seen)


def parallel(policy, folder):
    """How many actions have been in their agents' spaces."""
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


def refusal(policy, folder):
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
