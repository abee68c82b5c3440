"""Trains DQN and R2D2 on rlax's losses, one item at a time.

rlax has no networks. PyTorch computes the action values, JAX differentiates the loss by them, and PyTorch takes that
gradient back to the weights.
"""

from collections.abc import Iterator
from functools import partial
from types import SimpleNamespace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import rlax
import torch
from cases import DISCRETE_ACTIONS, Case, Episode, flatten, outcome
from torch import Tensor, nn


class Network:
    """A ReLU torso, R2D2's recurrent layer, and dueling heads."""

    def __init__(self, case: Case, group: str) -> None:
        self.case = case
        own = {name.removeprefix(f"{group}."): it for name, it in case.weights.items() if name.startswith(group)}
        self.weights = {name: nn.Parameter(tensor.clone()) for name, tensor in own.items()}
        if case.name == "r2d2":
            cell = {"lstm": nn.LSTMCell, "gru": nn.GRUCell}[case.model["memory"]]
            self.cell = cell(own["memory.weight_ih"].shape[1], case.model["memorySize"])
            for name in ["weight_ih", "weight_hh", "bias_ih", "bias_hh"]:
                setattr(self.cell, name, self.weights[f"memory.{name}"])

    def linear(self, name: str, values: Tensor) -> Tensor:
        return nn.functional.linear(values, self.weights[f"{name}.weight"], self.weights[f"{name}.bias"])

    def hidden(self, name: str, values: Tensor) -> Tensor:
        index = 0
        while f"{name}.hidden.{index}.weight" in self.weights:
            values, index = self.linear(f"{name}.hidden.{index}", values).relu(), index + 1
        return values

    def heads(self, features: Tensor) -> Tensor:
        value, advantages = (self.linear(f"{it}.output", self.hidden(it, features)) for it in ["value", "advantages"])
        return value + advantages - advantages.mean(-1, keepdim=True)

    def encode(self, episode: Episode, step: int) -> Tensor:
        return self.hidden("torso", torch.tensor(episode.observations[step]))

    def recur(self, episode: Episode, step: int, state: Tensor) -> Tensor:
        previous = torch.zeros(DISCRETE_ACTIONS + 1)
        if step > 0:
            previous[int(episode.actions[step - 1, 0])], previous[-1] = 1, episode.rewards[step - 1]
        inputs = torch.cat(
            [self.encode(episode, step), previous[: None if self.case.algorithm["previousReward"] else -1]]
        )
        if isinstance(self.cell, nn.LSTMCell):
            return torch.cat(self.cell(inputs, state.chunk(2)))
        return self.cell(inputs, state)

    def unroll(self, episode: Episode, place: SimpleNamespace) -> Tensor:
        """Returns the values of an item's trained steps and of the observation after them."""
        first = place.step - place.burn_in
        state, outputs = torch.tensor(episode.states[first]), []
        for step in range(first, place.step + place.length + 1):
            state = self.recur(episode, step, state)
            if step < place.step:
                state = state.detach()
            else:
                outputs.append(state[: self.cell.hidden_size])
        return self.heads(torch.stack(outputs))


@jax.jit
@partial(jax.value_and_grad, has_aux=True)
def double_q_loss(values: Any, action: Any, reward: Any, discount: Any, target_values: Any, selector: Any) -> Any:
    error = rlax.double_q_learning(values, action, reward, discount, target_values, selector)
    return rlax.huber_loss(error, 1.0), error[None]


@partial(jax.jit, static_argnames="n")
@partial(jax.value_and_grad, has_aux=True)
def r2d2_loss(
    values: Any, actions: Any, target_values: Any, selector: Any, rewards: Any, discounts: Any, n: int
) -> Any:
    best = jnp.argmax(selector, -1)
    errors = rlax.transformed_n_step_q_learning(
        values, actions, target_values, best, rewards, discounts, n, tx_pair=rlax.SIGNED_HYPERBOLIC_PAIR
    )
    return 0.5 * jnp.sum(errors**2), errors


def discounts_of(case: Case, episode: Episode) -> Any:
    discounts = np.full(episode.steps, case.discount)
    discounts[-1] *= not episode.is_terminated
    return discounts


def masked(values: Tensor, is_allowed: Any) -> Any:
    return np.where(is_allowed, values.detach().numpy(), -np.inf)


def transition_loss(case: Case, place: SimpleNamespace, online: Network, target: Network) -> tuple[Tensor, Any]:
    """Returns the values that the loss is differentiated by, and `((loss, errors), gradient)`."""
    episode = case.episodes[place.episode]
    start, end = place.step, min(place.step + case.algorithm["nSteps"], episode.steps)
    factors = np.cumprod([1, *discounts_of(case, episode)[start:end]])
    values, selector = (online.heads(online.encode(episode, step)) for step in [start, end])
    return values, double_q_loss(
        values.detach().numpy(),
        int(episode.actions[start, 0]),
        factors[:-1] @ episode.rewards[start:end],
        factors[-1],
        target.heads(target.encode(episode, end)).detach().numpy(),
        masked(selector, episode.is_allowed[end]),
    )


def sequence_loss(case: Case, place: SimpleNamespace, online: Network, target: Network) -> tuple[Tensor, Any]:
    """Like `transition_loss`."""
    episode, steps = case.episodes[place.episode], np.arange(place.step, place.step + place.length)
    values = online.unroll(episode, place)
    return values[:-1], r2d2_loss(
        values[:-1].detach().numpy(),
        episode.actions[steps, 0].astype(int),
        target.unroll(episode, place)[1:].detach().numpy(),
        masked(values[1:], episode.is_allowed[steps + 1]),
        episode.rewards[steps],
        discounts_of(case, episode)[steps],
        n=case.algorithm["nSteps"],
    )


def train_with_rlax(case: Case) -> Iterator[dict[str, Any]]:
    item_loss = {"dqn": transition_loss, "r2d2": sequence_loss}[case.name]
    online, target = Network(case, "online"), Network(case, "target")
    trained = {f"online.{name}": parameter for name, parameter in online.weights.items()}
    everything = trained | {f"target.{name}": parameter for name, parameter in target.weights.items()}
    optimizer = torch.optim.Adam(trained.values(), case.learning_rate, **case.adam)
    for update, batch in enumerate(case.batches, 1):
        optimizer.zero_grad()
        mean_loss, all_errors = 0.0, []
        for place in batch:
            values, ((loss, errors), gradient) = item_loss(case, place, online, target)
            share = place.weight / len(batch)
            values.backward(share * torch.tensor(np.array(gradient)))
            mean_loss += share * float(loss)
            all_errors += errors.tolist()
        gradients = flatten((name, parameter.grad) for name, parameter in trained.items())
        optimizer.step()
        if update % case.algorithm["targetUpdatePeriod"] == 0:
            for name, parameter in target.weights.items():
                parameter.detach().copy_(online.weights[name])
        metrics = {"td_loss": mean_loss, "grad_norm": np.linalg.norm(np.concatenate(list(gradients.values())))}
        yield outcome(metrics, gradients, flatten(everything.items()), all_errors)
