"""Two agents with spaces of different sizes. `early` plays steps 1 and 2, and `late` steps 2 and 3."""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv
from pettingzoo.utils import BaseParallelWrapper

SIZES = {"early": 1, "late": 2}


class JoinAndLeave(ParallelEnv):
    def __init__(self):
        self.possible_agents = list(SIZES)

    def observation_space(self, agent):
        return spaces.Box(0, 9, (SIZES[agent],), np.float32)

    def action_space(self, agent):
        return spaces.Discrete(1 + SIZES[agent])

    def observe(self, agents):
        return {agent: np.full(SIZES[agent], self.steps + 1, np.float32) for agent in agents}

    def reset(self, seed=None, options=None):
        self.steps, self.agents = 0, ["early"]
        return self.observe(self.agents), {"early": {}}

    def step(self, actions):
        assert list(actions) == self.agents, actions
        self.steps += 1
        self.agents = {1: ["early", "late"], 2: ["late"], 3: []}[self.steps]
        observations = self.observe({*actions, *self.agents})
        rewards = {agent: float(action) for agent, action in actions.items()}
        return (
            observations,
            rewards,
            {"early": self.steps == 2},
            {"late": self.steps == 3},
            {agent: {} for agent in observations},
        )


class LateReward(JoinAndLeave):
    def step(self, actions):
        observations, rewards, *rest = super().step(actions)
        return observations, rewards | ({} if self.agents else {"early": 10.0}), *rest


class UnequalBoxes(JoinAndLeave):
    """Each agent's reward is the sum of its action."""

    def action_space(self, agent):
        return spaces.Box(0, 100, (1,), np.float64) if agent == "early" else spaces.Box(-1, 1, (2, 2))

    def step(self, actions):
        assert all(action in self.action_space(agent) for agent, action in actions.items()), actions
        return super().step({agent: action.sum() for agent, action in actions.items()})


class ZeroRewards(BaseParallelWrapper):
    def step(self, actions):
        observations, rewards, *rest = self.env.step(actions)
        return observations, dict.fromkeys(rewards, 0.0), *rest


parallel_env = JoinAndLeave
