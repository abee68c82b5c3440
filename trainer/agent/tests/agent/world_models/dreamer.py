"""DreamerV3's actor and critic, for one trajectory at a time."""

from collections import defaultdict

import numpy as np
import torch
from networks import draw
from world_model import PERCEPTION, Agent, Noise, lambda_returns, log_prob


class Dreamer(Agent):
    def __init__(self, case):
        super().__init__(case)
        self.percentiles = np.zeros(2)
        self.own_losses = {
            "value_loss": (1, {"critic"}),
            "replay_value_loss": (0.3, PERCEPTION | {"critic"}),
            "policy_loss": (1, {"actor"}),
        }

    def statistics(self):
        assert self.percentiles[1] - self.percentiles[0] > 1, self.percentiles
        return self.percentiles.tolist()

    @torch.no_grad()
    def imagine(self, start, stream):
        """Returns the features, the action, the weight, the return and the value of each step."""
        states, actions = [start.detach()], []
        for _ in range(self.case["horizon"]):
            actions.append(draw(self.networks.policy("actor", states[-1]), stream))
            states.append(self.imagine_step(states[-1], actions[-1], stream))
        rewards, discounts = self.rewards_and_discounts(states)
        values = [self.value("critic", state) for state in states]
        returns = lambda_returns(rewards[1:], discounts[1:], values[1:], self.case["lambda"])
        return list(zip(states, actions, np.cumprod(discounts), returns, values, strict=False))

    def losses(self, batch, number):
        sums, steps, horizon = defaultdict(float), [], self.case["horizon"]
        for index, item in enumerate(batch):
            key = (self.case["key"], number, index)
            states = self.observe(item, key, sums)
            dreams = [self.imagine(state, Noise(*key, position, 1)) for position, state in enumerate(states)]
            steps += [step for dream in dreams for step in dream]
            later = item["positions"][1:]
            discounts = [self.case["discount"] * (not position["isTerminal"]) for position in later]
            bootstraps = [dream[0][3] for dream in dreams[1:]]
            returns = lambda_returns([it["reward"] for it in later], discounts, bootstraps, self.case["lambda"])
            for state, target in zip(states, returns, strict=False):
                sums["replay_value_loss"] += self.critic_loss("critic", state, target)
        self.percentiles += 0.01 * (np.percentile([step[3] for step in steps], [5, 95]) - self.percentiles)
        scale = max(1, self.percentiles[1] - self.percentiles[0])
        for state, action, weight, target, value in steps:
            policy = self.networks.policy("actor", state)
            entropy = sum(part.entropy().sum() for part in policy)
            objective = log_prob(policy, action) * (target - value) / scale + self.case["entropyCost"] * entropy
            sums["policy_loss"] -= weight * objective / horizon
            sums["value_loss"] += weight * self.critic_loss("critic", state, target) / horizon
            sums["entropy"] += entropy.detach() / horizon
        return {name: total / (len(steps) / horizon) for name, total in sums.items()}, {"charts/return_scale": scale}
