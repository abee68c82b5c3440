"""The PPO of `rljob init`, starting from a native run's weights and repeating that run's actions."""

import json
import sys
from pathlib import Path

import torch
from safetensors.torch import load_file

sys.path.append(str(Path(__file__).parents[4] / "examples/python-agents"))

from ppo import PPO

LAYERS = {"tower.hidden.0": "actor.1", "tower.hidden.1": "actor.3", "policy": "policy", "value": "value"}
LAYERS |= {"value_tower.hidden.0": "critic.1", "value_tower.hidden.1": "critic.3"}


def native_weights(checkpoint):
    weights = load_file(f"{checkpoint}/weights.safetensors")
    renamed = {f"{new}.{part}": weights[f"{old}.{part}"] for old, new in LAYERS.items() for part in ("weight", "bias")}
    return renamed | ({"log_std": weights["log_std"]} if "log_std" in weights else {})


class Repeating(PPO):
    def __init__(self, observation_space, action_space, start, log, **kwargs):
        super().__init__(observation_space, action_space, **kwargs)
        assert not self.load_state_dict(native_weights(start), strict=False).unexpected_keys
        taken = {tuple(seen): action for seen, action in map(json.loads, Path(log).read_text().splitlines())}
        self.action_after = lambda observation: taken.get(tuple(observation))

    def act(self, step, state, greedy):
        action, state, extras = super().act(step, state, greedy)
        taken = list(map(self.action_after, step.observation.tolist()))
        if None in taken:
            assert not step.observation.any(), "the native run did not see this observation"
            return action, state, extras
        action = torch.tensor(taken)
        return action, state, extras | {"sample": action, "log_prob": self(step.observation)[0].log_prob(action)}


if __name__ == "__main__":
    start, native, python = (
        native_weights(sys.argv[1]),
        native_weights(sys.argv[2]),
        load_file(f"{sys.argv[3]}/weights.safetensors"),
    )
    moves, differences = ([(native[name] - it[name]).abs().max().item() for name in native] for it in (start, python))
    print(json.dumps([min(moves), max(differences)]))
