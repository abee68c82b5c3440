"""Sample Factory's APPO on cartpole-throughput. Arguments: warm-up and window in seconds. Prints a JSON line."""

import json
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from sample_factory.algo.utils.misc import LEARNER_ENV_STEPS
from sample_factory.cfg.arguments import parse_full_cfg, parse_sf_args
from sample_factory.envs.env_utils import register_env
from sample_factory.train import make_runner

# Its fastest known layout on two cores: one worker with two EnvPool batches.
ENVS, SPLITS, UNROLL = 4096, 2, 32
OPTIONS = f"""
    --env CartPole-v1 --device cpu --seed 1 --use_rnn False --encoder_mlp_layers 64 64 --nonlinearity tanh
    --rollout {UNROLL} --batch_size 2048 --num_epochs 1 --num_batches_per_epoch 1
    --normalize_input False --normalize_returns False --summaries_use_frameskip False
    --num_workers 1 --worker_num_splits {SPLITS} --num_envs_per_worker {SPLITS} --batched_sampling True
    --async_rl True --serial_mode False --policy_workers_per_policy 1 --decorrelate_envs_on_one_worker False
"""


class Pool(gym.Env[Any, Any]):
    """An EnvPool batch as Sample Factory's multi-agent environment, which resets as an episode ends."""

    is_multiagent, num_agents = True, ENVS // SPLITS

    def __init__(self, name: str, _cfg: Any, env_config: Any = None, render_mode: str | None = None) -> None:
        import envpool

        seed = self.num_agents * (env_config.env_id if env_config else 0)
        self.pool = envpool.make(name, env_type="gymnasium", num_envs=self.num_agents, num_threads=1, seed=seed)
        self.observation_space, self.action_space = self.pool.observation_space, self.pool.action_space

    def reset(self, **_: Any) -> tuple[Any, dict[str, Any]]:
        return self.pool.reset()[0], {}

    def step(self, action: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        observations, rewards, terminated, truncated, _ = self.pool.step(action)
        if (ended := np.flatnonzero(terminated | truncated)).size:
            observations[ended] = self.pool.reset(ended)[0]
        return observations, rewards, terminated, truncated, {}


def measure(warm_up: float, window: float, folder: str) -> dict[str, float]:
    arguments = [*OPTIONS.split(), "--train_dir", folder]
    register_env("CartPole-v1", Pool)
    _, runner = make_runner(parse_full_cfg(parse_sf_args(arguments)[0], arguments))
    updates: list[tuple[float, int]] = []
    marks: list[tuple[float, int]] = []

    def on_update(_runner: Any, message: dict[str, Any], _policy: int) -> None:
        now, steps = time.monotonic(), message[LEARNER_ENV_STEPS]
        updates.append((now, steps))
        # Updates come in bursts, so the window opens and closes on whole rounds of rollouts.
        if now - updates[0][0] >= warm_up and steps % (ENVS * UNROLL) == 0 and runner.cfg.train_for_env_steps:
            marks.append((now, steps))
            if now - marks[0][0] >= window:
                runner.cfg.train_for_env_steps = 0

    runner.policy_msg_handlers[LEARNER_ENV_STEPS].append(on_update)
    if runner.init() or runner.run():
        raise SystemExit("Sample Factory failed")

    checkpoint = torch.load(max(Path(folder).rglob("checkpoint_*.pth")), weights_only=False)
    adam = list(checkpoint["optimizer"]["state"].values())
    return {
        "stepsPerSecond": (marks[-1][1] - marks[0][1]) / (marks[-1][0] - marks[0][0]),
        "parameters": sum(state["exp_avg"].numel() for state in adam),
        "stepsPerUpdate": checkpoint["env_steps"] / int(adam[0]["step"]),
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps(measure(float(sys.argv[1]), float(sys.argv[2]), scratch)))
