"""Steps plain Gymnasium environments, one after another."""

from typing import Any

from . import atari, returns
from .env_set import EnvSet
from .interface import Interface
from .results import TERMINATED, unpack
from .shared_buffer import SharedBuffer
from .spaces import agreed_bounds, shared


class SingleEnvRunner:
    """The `Runner` for plain Gymnasium environments."""

    def __init__(self, env_set: EnvSet, frame_skip: atari.FrameSkip) -> None:
        self.env_set, self.envs, self.frame_skip = env_set, env_set.envs, frame_skip
        self.trackers = [returns.find_tracker(env) for env in self.envs]
        self.observation = shared([env.observation_space for env in self.envs], observed=True)
        self.action = shared([env.action_space for env in self.envs])

    def properties(self) -> dict[str, Any]:
        return {
            "frames": self.frame_skip.frames,
            "observation_bounds": agreed_bounds(([env.observation_space] for env in self.envs), self.env_set.config),
        }

    def start(self, memory: int) -> SharedBuffer:
        config, frame_skip = self.env_set.config, self.frame_skip
        for member, (env, seed) in enumerate(zip(self.envs, self.env_set.seeds, strict=True)):
            first = unpack(env.reset(seed=seed), 2, "reset")
            if member == 0:
                interface = Interface(self.observation, self.action, first, config)
                if frame_skip.is_preprocessed:
                    interface.extras["atari"] = {"repeat": max(1, frame_skip.frames // frame_skip.unwrapped_frames)}
                self.buffer = SharedBuffer(memory, len(self.envs), interface, config.info_keys)
            self.buffer.begin(member, *first)
            if tracker := self.trackers[member]:
                tracker.after_reset()
        return self.buffer

    def step(self, first: int, end: int) -> None:
        buffer = self.buffer
        for member, action in enumerate(buffer.decoder.each(buffer.actions[first:end]), first):
            if buffer.record(member, *unpack(self.envs[member].step(action), 5, "step")):
                if tracker := self.trackers[member]:
                    tracker.before_reset(buffer.outcomes[2 * member + 1] == TERMINATED)
                self.reset(member, force_finish=False)

    def truncate(self) -> None:
        for member in range(len(self.envs)):
            self.reset(member, force_finish=True)

    def reset(self, member: int, force_finish: bool) -> None:
        """Resets an environment, and reports its episode if that has ended or `force_finish` is set."""
        first = unpack(self.envs[member].reset(), 2, "reset")
        tracker = self.trackers[member]
        total = tracker.after_reset() if tracker else None
        if tracker is None or total is not None:
            self.buffer.episodes.finish(member, total)
        elif force_finish:
            self.buffer.episodes.finish(member, tracker.running)
            tracker.running = 0.0
        self.buffer.begin(member, *first)
