"""RLlib's IMPALA, and PPO for solving, in its fastest known layout on two cores. Ray must find no network."""

import os
import tempfile
from typing import Any

import nature
import ray
import signals
import torch
from ray.rllib.algorithms.impala import IMPALAConfig
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module.apis import ValueFunctionAPI
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.core.rl_module.torch import TorchRLModule
from ray.tune import register_env
from signals import BATCH, PONG, SEED, SOLVING, UNROLL


class Nature(TorchRLModule, ValueFunctionAPI):  # type: ignore[misc]
    """The Nature CNN with one shared dense layer. RLlib's own model has a dense layer for each head."""

    def setup(self) -> None:
        self.trunk, self.policy, self.value = nature.trunk(), torch.nn.Linear(512, 6), torch.nn.Linear(512, 1)

    def _forward(self, batch: Any, **_: Any) -> Any:
        return {"action_dist_inputs": self._forward_train(batch)["action_dist_inputs"]}

    def _forward_train(self, batch: Any, **_: Any) -> Any:
        features = self.trunk(batch["obs"] / 255)
        return {"action_dist_inputs": self.policy(features), "embeddings": features}

    def compute_values(self, batch: Any, embeddings: Any = None) -> Any:
        return self.value(self.trunk(batch["obs"] / 255) if embeddings is None else embeddings)[..., 0]


def pong(context: Any) -> Any:
    from ale_py.vector_env import AtariVectorEnv

    return AtariVectorEnv("pong", num_envs=context["num_envs"], num_threads=1)


def configure(returns: str) -> Any:
    def log(*, episode: Any, prev_episode_chunks: Any, **_: Any) -> None:
        with open(returns, "a") as file:
            print(sum(part.get_return() for part in (*prev_episode_chunks, episode)), file=file)

    if SOLVING:
        # These are the settings of RLlib's tuned example.
        model = DefaultModelConfig(fcnet_hiddens=[32], fcnet_activation="linear", vf_share_layers=True)
        config = PPOConfig().training(lr=3e-4, num_epochs=6, vf_loss_coeff=0.01).rl_module(model_config=model)
        return config.environment("CartPole-v1").env_runners(num_env_runners=2).callbacks(on_episode_end=log)
    config = IMPALAConfig().training(train_batch_size_per_learner=BATCH, num_epochs=1, minibatch_size=None)
    config.env_runners(num_env_runners=1, num_envs_per_env_runner=16 if PONG else 64, rollout_fragment_length=UNROLL)
    config.env_runners(gym_env_vectorize_mode="vector_entry_point").reporting(min_time_s_per_iteration=3)
    if PONG:
        register_env("pong", pong)
        return config.environment("pong").rl_module(rl_module_spec=RLModuleSpec(module_class=Nature))
    model = DefaultModelConfig(fcnet_hiddens=[64, 64], fcnet_activation="tanh", vf_share_layers=True)
    return config.environment("CartPole-v1").rl_module(model_config=model)


os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
ray.init(address="local", num_cpus=2, include_dashboard=False, _node_ip_address="127.0.0.1")
with tempfile.NamedTemporaryFile("r") as ended:
    algorithm = configure(ended.name).learners(num_learners=0).debugging(seed=SEED).build_algo()
    torch.set_num_threads(1)
    while True:
        algorithm.train()
        signals.episodes(map(float, ended.readlines()))
