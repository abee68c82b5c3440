"""Two players take 1 to 3 of five sticks in turn. Each stick earns its taker 1 and costs the opponent 1."""

from gymnasium.spaces import Discrete
from pettingzoo import AECEnv
from pettingzoo.utils.conversions import turn_based_aec_to_parallel


class Sticks(AECEnv):
    def __init__(self):
        self.possible_agents, self.metadata, self.render_mode = ["a", "b"], {}, None

    def observation_space(self, agent):
        return Discrete(6)

    def action_space(self, agent):
        return Discrete(3)

    def observe(self, agent):
        return self.left

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection, self.left = ["a", "b"], "a", 5
        self.rewards, self._cumulative_rewards = {"a": 0, "b": 0}, {"a": 0, "b": 0}
        self.terminations, self.truncations = {"a": False, "b": False}, {"a": False, "b": False}
        self.infos = {"a": {}, "b": {}}

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:
            return self._was_dead_step(action)
        other, taken = "ab"[mover == "a"], min(self.left, 1 + int(action))
        self.left, self.agent_selection = self.left - taken, other
        self.rewards, self.infos = {mover: taken, other: -taken}, {mover: {"moved": 1}, other: {"moved": 0}}
        self.terminations = dict.fromkeys(self.agents, self.left == 0)
        self._cumulative_rewards[mover] = 0
        self._accumulate_rewards()


def converted():
    return turn_based_aec_to_parallel(Sticks())
