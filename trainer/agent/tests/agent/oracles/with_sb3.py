"""Runs Stable-Baselines3's own `train` and replay buffers in f64. Only their random draws are replaced."""

from collections.abc import Iterator
from typing import Any
from unittest.mock import patch

import gymnasium
import numpy as np
import torch
from cases import DISCRETE_ACTIONS, FEATURES, Case, flatten, outcome
from gymnasium import spaces
from stable_baselines3 import DQN, SAC
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.torch_layers import FlattenExtractor
from torch import Tensor, nn


class Float64Extractor(FlattenExtractor):
    def forward(self, observations: Tensor) -> Tensor:
        return observations.double()


def build(algorithm: Any, case: Case, action_space: spaces.Space[Any], **settings: Any) -> Any:
    env: gymnasium.Env[Any, Any] = gymnasium.Env()
    env.observation_space, env.action_space = spaces.Box(-np.inf, np.inf, (FEATURES,)), action_space
    policy = {
        "net_arch": case.model["hidden"],
        "activation_fn": {"relu": nn.ReLU, "tanh": nn.Tanh}[case.model["activation"]],
        "features_extractor_class": Float64Extractor,
        "optimizer_kwargs": case.adam,
    }
    settings |= {"learning_rate": case.learning_rate, "gamma": case.discount, "n_steps": case.algorithm["nSteps"]}
    model = algorithm("MlpPolicy", env, buffer_size=1000, policy_kwargs=policy, device="cpu", **settings)
    model.set_logger(Logger(None, []))
    for episode in case.episodes:
        for step in range(episode.steps):
            is_last = step + 1 == episode.steps
            # An episode that was not collected to its end is bootstrapped as after a time limit.
            info = {"TimeLimit.truncated": is_last and not episode.is_terminated}
            observation, following = episode.observations[step : step + 2]
            model.replay_buffer.add(
                observation, following, episode.actions[step], episode.rewards[step], is_last, [info]
            )
    return model


def train_once(model: Any, case: Case, update: int) -> dict[str, float]:
    """Returns what the update has logged."""
    starts = np.cumsum([0] + [episode.steps for episode in case.episodes])
    indices = np.array([starts[place.episode] + place.step for place in case.batches[update]])
    with patch.object(model.replay_buffer, "sample", return_value=model.replay_buffer._get_samples(indices)):
        model.train(gradient_steps=1, batch_size=len(indices))
    return {name.removeprefix("train/"): value for name, value in model.logger.name_to_value.items()}


def named_layers(layers: nn.Sequential, hidden: str, output: str | None = None) -> dict[str, Tensor]:
    """Returns the parameters of an MLP under our names."""
    linear = [layer for layer in layers if isinstance(layer, nn.Linear)]
    names = [f"{hidden}.hidden.{index}" for index in range(len(linear))]
    if output:
        names[-1] = f"{output}.output"
    pairs = zip(names, linear, strict=True)
    return {f"{name}.{part}": parameter for name, layer in pairs for part, parameter in layer.named_parameters()}


def load(parameters: dict[str, Tensor], weights: dict[str, Tensor]) -> None:
    for name, parameter in parameters.items():
        parameter.detach().copy_(weights[name])


def record_gradients(optimizers: list[torch.optim.Optimizer], parameters: dict[str, Tensor]) -> dict[str, list[float]]:
    """Returns a dictionary to which each optimizer writes the gradients that it steps along."""
    gradients: dict[str, list[float]] = {}

    def record(optimizer: torch.optim.Optimizer, *_: Any) -> None:
        own = {id(parameter) for parameter in optimizer.param_groups[0]["params"]}
        gradients.update(flatten((name, it.grad) for name, it in parameters.items() if id(it) in own))

    for optimizer in optimizers:
        optimizer.register_step_pre_hook(record)
    return gradients


def train_dqn(case: Case) -> Iterator[dict[str, Any]]:
    period, max_norm = case.algorithm["targetUpdatePeriod"], case.training["maxGradNorm"]
    model = build(DQN, case, spaces.Discrete(DISCRETE_ACTIONS), target_update_interval=period, max_grad_norm=max_norm)
    parameters = {}
    for group, network in [("online", model.q_net), ("target", model.q_net_target)]:
        parameters |= named_layers(network.q_net, f"{group}.torso", f"{group}.advantages")
    load(parameters, case.weights)
    gradients = record_gradients([model.policy.optimizer], parameters)
    for update in range(len(case.batches)):
        logged = train_once(model, case, update)
        # It copies to the target network by environment steps. With one step for each update, the periods are the same.
        model._on_step()
        yield outcome({"td_loss": logged["loss"]}, dict(gradients), flatten(parameters.items()))


def join_heads(arrays: dict[str, list[float]]) -> dict[str, list[float]]:
    """Our actor has one output layer, with the means and then the log standard deviations."""
    joined = dict(arrays)
    for part in ["weight", "bias"]:
        joined[f"actor.mlp.output.{part}"] = joined.pop(f"mu.{part}") + joined.pop(f"log_std.{part}")
    return joined


def train_sac(case: Case) -> Iterator[dict[str, Any]]:
    entropy = case.algorithm["targetEntropy"]
    model = build(
        SAC,
        case,
        spaces.Box(np.float32([-1, 2]), np.float32([3, 2.5])),
        tau=case.algorithm["tau"],
        ent_coef=f"auto_{case.algorithm['initialTemperature']}",
        target_entropy="auto" if entropy is None else entropy,
    )
    parameters, weights = named_layers(model.actor.latent_pi, "actor.mlp"), dict(case.weights)
    for part in ["weight", "bias"]:
        parameters |= {f"{head}.{part}": model.actor.get_parameter(f"{head}.{part}") for head in ["mu", "log_std"]}
        weights[f"mu.{part}"], weights[f"log_std.{part}"] = weights[f"actor.mlp.output.{part}"].chunk(2)
    for group, critics in [("critics", model.critic), ("target", model.critic_target)]:
        for name, layers in zip(["q1", "q2"], critics.q_networks, strict=True):
            parameters |= named_layers(layers, f"{group}.{name}", f"{group}.{name}")
    load(parameters, weights)
    parameters["temperature.logarithm"] = model.log_ent_coef
    optimizers = [model.actor.optimizer, model.critic.optimizer, model.ent_coef_optimizer]
    gradients = record_gradients(optimizers, parameters)
    names = {"qf_loss": "critic_loss", "actor_loss": "actor_loss", "alpha_loss": "ent_coef_loss", "alpha": "ent_coef"}
    for update, noise in enumerate(case.noise):
        with patch("torch.distributions.normal._standard_normal", side_effect=noise.unbind(1)):
            logged = train_once(model, case, update)
        metrics = {ours: logged[theirs] for ours, theirs in names.items()}
        yield outcome(metrics, join_heads(gradients), join_heads(flatten(parameters.items())))


def train_with_sb3(case: Case) -> Iterator[dict[str, Any]]:
    return {"dqn": train_dqn, "sac": train_sac}[case.name](case)
