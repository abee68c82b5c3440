"""An agent in Python whose tensors begin on the CPU in every way that rljob must move to a GPU."""

import numpy as np
import rljob
import torch
from torch import nn


class Recurrent(rljob.Agent):
    def __init__(self, observation_space, action_space):
        super().__init__()
        self.cell, self.heads = nn.GRUCell(4, 8), [nn.Linear(8, 2)]
        self.scale, self.temperature, self.seen = torch.ones(4), torch.ones((), requires_grad=True), np.zeros(1)
        self.optimizer = torch.optim.Adagrad([*self.cell.parameters(), *self.heads[0].parameters(), self.temperature])

    def initial_state(self, size):
        return torch.ones(size, 8)

    def act(self, step, state, greedy):
        assert state.device == self.device == step.observation.device and self.device.type == "cuda"
        state = self.cell(step.observation * self.scale, state)
        return self.heads[0](state).argmax(1), state, {"on_host": torch.zeros(len(state)), "state": state}

    def update(self, batch, ranks):
        loss = (self.heads[0](self.cell(batch.observation[0] * self.scale, batch.state)) * self.temperature).mean()
        ranks.step(self.optimizer, loss)
        self.seen += 1
        return {"loss": loss}
