"""Python versions of the native tasks that Gymnasium lacks, for videos and exported policies."""

from collections import deque
from typing import Any

import gymnasium
import numpy as np

from .layers import Env


def cartpole_without_velocity(render_mode: str | None = None) -> Env:
    """Makes CartPoleNoVelocity-v1."""
    env = gymnasium.make("CartPole-v1", render_mode=render_mode)
    full: Any = env.observation_space
    visible = gymnasium.spaces.Box(full.low[::2], full.high[::2])
    return gymnasium.wrappers.TransformObservation(env, lambda state: state[::2], visible)


class PinPad(gymnasium.Env[Any, Any]):
    """PinPad-v0, as `trainer/envs/src/pinpad.rs` defines it."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    MOVES = ((0, 0), (0, 1), (0, -1), (1, 0), (-1, 0))
    COLORS = ((255, 0, 0), (0, 160, 0), (0, 0, 255), (255, 200, 0))

    def __init__(self, pads: int = 3, pixels: bool = False, render_mode: str | None = None) -> None:
        self.pads, self.pixels, self.render_mode = pads, pixels, render_mode
        image = gymnasium.spaces.Box(0, 255, (64, 64, 3), np.uint8)
        self.observation_space = image if pixels else gymnasium.spaces.Box(0, 1, (15 + pads**2,))
        self.action_space = gymnasium.spaces.Discrete(len(self.MOVES))
        # The pad of each row and column, or -1.
        self.layout = np.full((7, 7), -1)
        self.layout[:2, :2], self.layout[5:, 5:], self.layout[:2, 5:] = 0, 1, pads - 1
        self.layout[5:, :2] = 2 if pads == 4 else -1

    def respawn(self) -> None:
        self.player = self.np_random.integers(7, size=2)
        self.history: deque[int] = deque(maxlen=self.pads)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.respawn()
        self.countdown, self.steps = 0, 0
        return self.observe(), {}

    def step(self, action: Any) -> Any:
        if self.countdown == 1:
            self.respawn()
        self.countdown, self.steps = max(self.countdown - 1, 0), self.steps + 1
        self.player = np.clip(self.player + self.MOVES[int(action)], 0, 6)
        pad = int(self.layout[self.player[1], self.player[0]])
        if pad >= 0 and list(self.history)[-1:] != [pad]:
            self.history.append(pad)
        is_paid = not self.countdown and list(self.history) == list(range(self.pads))
        self.countdown = 10 if is_paid else self.countdown
        return self.observe(), 10.0 * is_paid, False, self.steps == 500, {}

    def observe(self) -> Any:
        if self.pixels:
            return self.image()
        history = np.zeros((self.pads, self.pads))
        history[range(len(self.history)), list(self.history)] = 1
        return np.concatenate([*np.eye(7)[self.player], history.ravel(), [self.countdown > 0]]).astype(np.float32)

    def image(self) -> Any:
        cells = np.full((10, 10, 3), 192, np.uint8)
        cells[1:8, 1:8] = np.array([*self.COLORS, (223, 255, 223) if self.countdown else (255, 255, 255)])[self.layout]
        cells[1 + self.player[1], 1 + self.player[0]] = 0
        for slot, pad in enumerate(self.history):
            cells[1 + slot, 8] = self.COLORS[pad]
        return cells.repeat(7, 0).repeat(7, 1)[:64, :64]

    def render(self) -> Any:
        return self.image().repeat(4, 0).repeat(4, 1)
