"""An ordinary Gymnasium environment with nested observations. It knows nothing of rljob."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

MOVES = np.array([[0, 1], [1, 0], [0, -1], [-1, 0]])
Observation = dict[str, Any]


class Courier(gym.Env[Observation, np.int64]):
    """Fetch a parcel on a grid and take it to the door. Pickup and delivery each pay 1, and each step costs 0.02."""

    def __init__(self, size: int = 5) -> None:
        self.size = size
        offset = spaces.Box(-1, 1, (2,), np.float32)
        courier = spaces.Dict(cell=spaces.MultiDiscrete([size, size]), loaded=spaces.Discrete(2))
        self.observation_space = spaces.Dict(courier=courier, offsets=spaces.Tuple([offset, offset]))
        self.action_space = spaces.Discrete(len(MOVES))

    def observe(self) -> Observation:
        offsets = tuple(((stop - self.cell) / self.size).astype(np.float32) for stop in self.stops)
        return {"courier": {"cell": self.cell, "loaded": int(self.loaded)}, "offsets": offsets}

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        places = self.np_random.choice(self.size**2, 3, replace=False)
        self.cell, *self.stops = np.stack(np.divmod(places, self.size), axis=1)
        self.loaded = False
        return self.observe(), {}

    def step(self, action: np.int64) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        self.cell = np.clip(self.cell + MOVES[action], 0, self.size - 1)
        arrived = bool((self.cell == self.stops[self.loaded]).all())
        delivered = arrived and self.loaded
        self.loaded |= arrived
        return self.observe(), arrived - 0.02, delivered, False, {"loaded": self.loaded}


gym.register("Courier-v0", f"{__name__}:Courier", max_episode_steps=50)
