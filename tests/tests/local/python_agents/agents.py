"""Small agents for CartPole, most of which make one mistake."""

import json
import os
import random
import sys

import rljob
import torch
from torch import nn


class Small(rljob.Agent):
    def __init__(self, observation_space, action_space):
        super().__init__()
        self.net, self.level = nn.Linear(4, 2), nn.Buffer(torch.ones(()))
        self.optimizer = torch.optim.Adam(self.net.parameters())

    def act(self, step, state, greedy):
        return torch.distributions.Categorical(logits=self.net(step.observation)).sample(), None, {}

    def update(self, batch, ranks):
        loss = self.net(batch.observation).square().mean()
        ranks.step(self.optimizer, loss)
        self.after(batch, ranks)
        return {"losses/square": loss}

    def after(self, batch, ranks):
        pass


class Raises(Small):
    def after(self, batch, ranks):
        if ranks.rank == ranks.size - 1 and batch.updates == 3:
            self.net(batch.reward[:, :1])  # This line fails.


class RaisesInAct(Small):
    def act(self, step, state, greedy):
        if not step.is_first.all():
            sys.exit("no more")  # This line exits.
        return super().act(step, state, greedy)


class WrongShape(Small):
    def act(self, step, state, greedy):  # This method is wrong.
        return step.env_id[:, None], None, {}


class Drifts(Small):
    def after(self, batch, ranks):
        self.level += batch.observation.mean()


class DriftsInANumber(Small):
    def after(self, batch, ranks):
        self.baseline, self.count = batch.observation.mean().item(), batch.updates


class NeedsAShare(Small):
    def after(self, batch, ranks):
        batch.reward[batch.mask].max()


class Explores(Small):
    def act(self, step, state, greedy):
        from lazily_imported import RATE

        action = torch.zeros_like(step.env_id)
        return action + (not greedy and random.random() < RATE), None, {}


class Rounds(Small):
    """Each rank rounds differently, as different processors do."""

    def after(self, batch, ranks):
        self.level *= 1 + 1.2e-7 * ranks.rank


class CallsOnce(Small):
    def after(self, batch, ranks):
        if ranks.rank == 1:
            ranks.mean(batch.reward.mean())  # This call is alone.


class Stops(Small):
    def act(self, step, state, greedy):
        if not hasattr(self, "has_stopped") and step.observation.any():
            self.has_stopped = True
            breakpoint()
        return super().act(step, state, greedy)

    def after(self, batch, ranks):
        if batch.updates == 2:
            breakpoint()


class Recurrent(rljob.Agent):
    """Its action depends on everything that a step has, and on what `update` has changed."""

    def __init__(self, observation_space, action_space, branches=False, token=None):
        super().__init__()
        self.branches, self.offset = branches, 0.0
        self.lstm, self.head = nn.LSTM(observation_space.shape[0] + 3, 8), nn.Linear(8, 1)
        self.first = nn.Parameter(torch.randn(2, 8))
        self.optimizer = torch.optim.SGD(self.parameters(), 0.01)

    def initial_state(self, size):
        return self.first[0].expand(size, 8), self.first[1].expand(size, 8)

    def act(self, step, state, greedy):
        context = torch.stack([step.previous_action[:, 0], step.previous_reward, step.is_first.float()], 1)
        features, (hidden, cell) = self.lstm(
            torch.cat([step.observation, context], 1)[None], (state[0][None], state[1][None])
        )
        action = 8 * self.head(features[0]) + self.offset + (0 if greedy else random.random())
        if self.branches:
            action = torch.stack([row if row.item() > 0 else row / 2 for row in action])
        if log := os.environ.get("ACTION_LOG"):
            with open(log, "a") as file:
                file.write(
                    json.dumps([step.observation.tolist(), step.previous_reward.tolist(), action.tolist()]) + "\n"
                )
        return action, (hidden[0], cell[0]), {}

    def update(self, batch, ranks):
        ranks.step(self.optimizer, self.head(batch.state[0]).square().mean())
        self.offset += 0.01
