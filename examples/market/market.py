"""A synthetic market with a planted signal, far back in a long window."""

from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

Window = NDArray[np.float32]
REGIME, DAY = 1024, 8


class Market(gym.Env[Window, np.int64]):
    """Go short, stay out or go long at each tick. A window holds the price's moves and the order flow, oldest first.

    Order flow leans one way or the other for 1,024 ticks at a time, and the price drifts the same way `lag` ticks
    later. No more recent tick shows the direction. A day's mean return is 8 * `drift` with the signal, and 0 without.
    """

    def __init__(self, window: int = 4096, lag: int = 3584, drift: float = 1.0) -> None:
        self.window, self.lag, self.drift = window, lag, drift
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (window, 2), np.float32)
        self.action_space = gym.spaces.Discrete(3, start=-1)

    def observe(self) -> Window:
        return self.ticks[self.now - self.window : self.now]

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Window, dict[str, Any]]:
        super().reset(seed=seed)
        length = self.window + DAY
        # The day starts in the middle of the regime that drives its prices.
        regimes = (np.arange(-self.lag, length) - (self.window - self.lag) + REGIME // 2) // REGIME
        lean = self.np_random.choice([-1.0, 1.0], np.ptp(regimes) + 1)[regimes - regimes[0]]
        self.ticks = self.np_random.standard_normal((length, 2), np.float32)
        self.ticks[:, 1] += lean[self.lag :]
        self.ticks[self.window :, 0] += self.drift * lean[self.window : length]
        self.now = self.window
        return self.observe(), {}

    def step(self, action: np.int64) -> tuple[Window, float, bool, bool, dict[str, Any]]:
        profit = float(action * self.ticks[self.now, 0])
        self.now += 1
        return self.observe(), profit, self.now == len(self.ticks), False, {"position": action}
