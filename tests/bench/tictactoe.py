"""Trains tic-tac-toe by self-play, and plays the exported policy against a random player."""

import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from runs import ROOT, output_of

GAMES, MAX_SHARE_LOST = 2000, 0.05


def share_lost(seed: int) -> float:
    """Returns the share of games that the policy loses. The policy moves first in half of them."""
    sys.path.insert(0, str(ROOT / "trainer/python"))
    import rljob

    with tempfile.TemporaryDirectory() as folder:
        program, manifest = str(ROOT / "target/release/rljob"), str(ROOT / "examples/tictactoe.yaml")
        output_of([program, "run", manifest, "--output", folder, f"--set=training.seed={seed}"])
        output_of([program, "export", folder])
        policy = rljob.load_policy(Path(folder, "export"))
    env, rng = policy.make_env(), np.random.default_rng(seed)

    def is_lost(side: str) -> bool:
        env.reset()
        while not any(env.terminations.values()):
            observation: Any = env.last()[0]
            env.step(
                policy.act(observation)
                if env.agent_selection == side
                else rng.choice(observation["action_mask"].nonzero()[0])
            )
        return bool(env.rewards[side] < 0)

    return sum(is_lost(env.possible_agents[game % 2]) for game in range(GAMES)) / GAMES


def check(seeds: tuple[int, ...]) -> bool:
    shares = [share_lost(seed) for seed in seeds]
    met = max(shares) < MAX_SHARE_LOST
    print(f"tic-tac-toe: lost {', '.join(f'{share:.1%}' for share in shares)}{'' if met else ' MISSED'}", flush=True)
    return met
