"""Steps a worker's environments as one EnvPool."""

import difflib
import math
from typing import Any

import envpool
import numpy as np

from . import film
from .board import CONTINUES, TERMINATED, TRUNCATED, Board
from .recipe import Recipe, UnusableError
from .spaces import Array
from .vector import info_of

OURS = ("num_envs", "batch_size", "seed", "env_seed")
RAW_ATARI = {
    "frame_skip": 1,
    "stack_num": 1,
    "gray_scale": False,
    "img_height": 210,
    "img_width": 160,
    "noop_max": 1,
    "use_fire_reset": False,
}


def make(recipe: Recipe, seeds: list[int]) -> "Pool":
    if recipe.id is None or recipe.wrappers:
        raise UnusableError("EnvPool takes an id and kwargs; for a factory or wrappers, use the gymnasium provider")
    if recipe.id not in (known := envpool.list_all_envs()):
        close = difflib.get_close_matches(recipe.id, known, n=1)
        hint = f"did you mean {close[0]}?" if close else "envpool.list_all_envs() lists them"
        raise UnusableError(f"EnvPool has no such id; {hint}")
    if taken := [key for key in OURS if key in recipe.kwargs]:
        raise UnusableError(f"rljob sets {taken[0]} itself; remove it from environment.kwargs")

    spec: Any = envpool.make_spec(recipe.id)
    if spec.config.max_num_players > 1:
        raise UnusableError("EnvPool's games for several players are not supported; use the pettingzoo provider")
    atari = hasattr(spec.config, "noop_max")
    kwargs: dict[str, Any] = {"num_threads": 1}
    if atari and not recipe.atari_preprocessing:
        kwargs |= RAW_ATARI
    if size := recipe.pixels:
        kwargs |= {"from_pixels": True, "render_width": size["width"], "render_height": size["height"]}
    if recipe.video:
        kwargs["render_mode"] = "rgb_array"
    pool = envpool.make_gymnasium(recipe.id, num_envs=len(seeds), seed=seeds, **kwargs | recipe.kwargs)
    return Pool(pool, atari, recipe)


class Pool:
    agents, alone = 1, False

    def __init__(self, pool: Any, atari: bool, recipe: Recipe) -> None:
        self.pool, self.atari, self.info_keys = pool, atari, recipe.info_keys
        self.frames = int(pool.config["frame_skip"]) if atari else 1
        self.film = film.Film(recipe.video, lambda: pool.render()[0], {}) if recipe.video else None
        self.members = np.arange(len(pool), dtype=np.int32)
        self.totals = np.zeros(len(pool))

    def start(self, memory: int) -> Board:
        observations, infos = self.pool.reset()
        self.board = Board(
            memory,
            len(self.members),
            observation=self.pool.observation_space,
            action=self.pool.action_space,
            info_keys=self.info_keys,
            first_info=None,
        )
        self.outcomes: Array = np.asarray(self.board.outcomes).reshape(-1, 3)
        self.board.observations.write_batch(infos["env_id"], observations)
        if self.film:
            self.film.begin()
        return self.board

    def step(self, first: int, end: int) -> None:
        board = self.board
        actions = board.decoder.batch(board.actions[first:end])
        observations, rewards, terminated, truncated, infos = self.pool.step(actions, self.members[first:end])
        members, ended = infos["env_id"], terminated | truncated
        board.observations.write_batch(members, observations)
        self.outcomes[members, 0] = rewards
        self.outcomes[members, 1] = CONTINUES
        # With reward_clip and episodic_life, an Atari game gives its own score and its own end in `info`.
        self.totals[members] += infos["reward"] if self.atari else rewards
        if self.info_keys:
            for index in range(len(members)):
                board.tallies.add(info_of(infos, index))
        if self.film:
            self.film.shoot()
        if not ended.any():
            return

        if truncated.any():
            board.finals.write_batch(members, observations)
        over = (infos["terminated"] != 0) | truncated if self.atari else ended
        self.outcomes[members[ended], 1] = np.where(terminated, TERMINATED, TRUNCATED)[ended]
        self.outcomes[members, 2] = np.where(over, self.totals[members], math.nan)
        self.totals[members[over]] = 0
        if self.film and over.any():
            self.film.end()
        # The step after an end is a reset that ignores its action. Unlike `reset`, it keeps a game that has lives left.
        ignored = board.decoder.batch(board.actions[members[ended]])
        observations, _, _, _, infos = self.pool.step(ignored, members[ended])
        board.observations.write_batch(infos["env_id"], observations)

    def close(self) -> None:
        self.pool.close()
