"""The EnvPool provider, which steps a worker's environments as one pool."""

import difflib
from typing import Any

import envpool
import numpy as np

from . import user_warnings, video
from .config import UnusableError
from .env_set import EnvSet
from .interface import Interface
from .observations import Observations
from .results import CONTINUES, TERMINATED, TRUNCATED
from .shared_buffer import SharedBuffer
from .spaces import Array, agreed_bounds, row
from .vector_returns import info_of

# The arguments that the worker sets itself.
RESERVED_KWARGS = ("num_envs", "batch_size", "seed", "env_seed")
# The arguments that turn EnvPool's Atari preprocessing off.
RAW_ATARI = {
    "frame_skip": 1,
    "stack_num": 1,
    "gray_scale": False,
    "img_height": 210,
    "img_width": 160,
    "noop_max": 1,
    "use_fire_reset": False,
}


def make(env_set: EnvSet) -> "EnvPoolRunner":
    config, seeds = env_set.config, env_set.seeds
    if config.id is None or config.wrappers:
        raise UnusableError("EnvPool takes an id and kwargs; for a factory or wrappers, use the gymnasium provider")
    if config.id not in (known := envpool.list_all_envs()):
        close = difflib.get_close_matches(config.id, known, n=1)
        hint = f"did you mean {close[0]}?" if close else "envpool.list_all_envs() lists them"
        raise UnusableError(f"EnvPool has no such id; {hint}")
    if taken := [key for key in RESERVED_KWARGS if key in config.kwargs]:
        raise UnusableError(f"rljob sets {taken[0]} itself; remove it from environment.kwargs")

    spec: Any = envpool.make_spec(config.id)
    if spec.config.max_num_players > 1:
        raise UnusableError("EnvPool's games for several players are not supported; use the pettingzoo provider")
    atari = hasattr(spec.config, "noop_max")
    if config.expects_atari and not atari:
        user_warnings.warn("environment.atariPreprocessing", "it has no effect, since this is not an Atari game")
    kwargs: dict[str, Any] = {"num_threads": 1}
    if atari and not config.atari_preprocessing:
        kwargs |= RAW_ATARI
    if size := config.pixels:
        kwargs |= {"from_pixels": True, "render_width": size["width"], "render_height": size["height"]}
    if config.video:
        kwargs["render_mode"] = "rgb_array"
    pool = envpool.make_gymnasium(config.id, num_envs=len(seeds), seed=seeds, **kwargs | config.kwargs)
    env_set.add(pool, lambda pool: pool)
    return EnvPoolRunner(env_set, atari)


class EnvPoolRunner:
    """The `Runner` for an EnvPool."""

    def __init__(self, env_set: EnvSet, atari: bool) -> None:
        self.pool, self.atari, self.config = env_set.envs[0], atari, env_set.config
        path = self.config.video
        self.recorder = video.VideoRecorder(path, lambda: self.pool.render()[0], {}) if path else None
        self.members = np.arange(len(self.pool), dtype=np.int32)
        self.totals, self.lengths = np.zeros(len(self.pool)), np.zeros(len(self.pool), int)

    def properties(self) -> dict[str, Any]:
        return {
            "frames": int(self.pool.config["frame_skip"]) if self.atari else 1,
            "observation_bounds": agreed_bounds([[self.pool.observation_space]], self.config),
        }

    def start(self, memory: int) -> SharedBuffer:
        observations, infos = self.pool.reset()
        first = (row(observations, 0), info_of(infos, 0))
        interface = Interface(self.pool.observation_space, self.pool.action_space, first, self.config)
        if self.atari and self.config.atari_preprocessing:
            interface.extras["atari"] = {"repeat": 1}
        self.buffer = SharedBuffer(memory, len(self.members), interface, self.config.info_keys)
        self.outcomes: Array = np.asarray(self.buffer.outcomes).reshape(-1, 2)
        self.write(self.buffer.observations, observations, infos)
        if self.recorder:
            self.recorder.begin()
        return self.buffer

    def write(self, target: Observations, observations: Any, infos: Any) -> None:
        if not self.buffer.interface.source:
            return target.write_batch(infos["env_id"], observations)
        for index, member in enumerate(infos["env_id"].tolist()):
            target.write(member, self.buffer.convert(row(observations, index), info_of(infos, index)))

    def step(self, first: int, end: int) -> None:
        buffer = self.buffer
        actions = buffer.decoder.batch(buffer.actions[first:end])
        observations, rewards, terminated, truncated, infos = self.pool.step(actions, self.members[first:end])
        members, ended = infos["env_id"], terminated | truncated
        self.write(buffer.observations, observations, infos)
        self.outcomes[members, 0] = rewards
        self.outcomes[members, 1] = CONTINUES
        # An Atari game reports its raw reward and the game's end in `info`, even with reward_clip and episodic_life.
        self.totals[members] += infos["reward"] if self.atari else rewards
        self.lengths[first:end] += 1
        if buffer.info_stats.keys:
            for index, member in enumerate(members.tolist()):
                buffer.info_stats.add(member, info_of(infos, index), ended[index])
        if self.recorder:
            self.recorder.capture_frame()
        if not ended.any():
            return

        if truncated.any():
            self.write(buffer.final_observations, observations, infos)
        game_over = (infos["terminated"] != 0) | truncated if self.atari else ended
        self.outcomes[members[ended], 1] = np.where(terminated, TERMINATED, TRUNCATED)[ended]
        if buffer.interface.keeps_terminal:
            for index in np.flatnonzero(terminated).tolist():
                buffer.keep_terminal(int(members[index]), row(observations, index))
        self.finish(members[game_over])
        if self.recorder and game_over.any():
            self.recorder.end()
        # The step after an end is a reset that ignores its action. Unlike `reset`, it keeps a game that has lives left.
        ignored = buffer.decoder.batch(buffer.actions[members[ended]])
        observations, _, _, _, infos = self.pool.step(ignored, members[ended])
        self.write(buffer.observations, observations, infos)

    def finish(self, members: Array) -> None:
        for member in members.tolist():
            self.buffer.episodes.lengths[member] = int(self.lengths[member])
            self.buffer.episodes.finish(member, float(self.totals[member]))
        self.totals[members], self.lengths[members] = 0, 0

    def truncate(self) -> None:
        self.finish(self.members)
        self.write(self.buffer.observations, *self.pool.reset())
