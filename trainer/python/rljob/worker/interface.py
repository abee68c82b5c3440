"""Converts between an environment's spaces and the model's spaces.

They differ in where discrete values start, in shapes, in the action mask and in the form of some actions. An exported
policy must make the same conversions, so they are described as plain data and kept in checkpoints.
"""

from collections.abc import Callable
from typing import Any

from gymnasium import spaces

from . import masks
from .actions import Decoder, needs_scaling
from .config import EnvConfig, UnusableError
from .masks import KEY
from .spaces import Space, choices, describe, leaves, serialize, size


class Interface:
    """The conversions for one environment. `first` is the result of a reset, which shows whether there is a mask."""

    def __init__(self, observation: Space, action: Space, first: tuple[Any, Any], config: EnvConfig) -> None:
        # Reject an unsupported space before any of its values is read.
        describe(spaces.Tuple([observation, action]))
        self.env_observation, self.env_action = observation, action
        # The observation space that the model sees.
        self.observation = observation
        self.is_nested = not isinstance(observation, spaces.Dict)
        self.layout = masks.Layout()
        # Where the action mask comes from: "observation", "info", or None if no mask needs converting.
        self.source: str | None = None
        # Further entries of the description, which an exported policy needs.
        self.extras: dict[str, Any] = {}
        # Maps an observation and its `info` to the model's observation.
        self.convert: Callable[[Any, Any], Any] = unchanged

        if isinstance(observation, spaces.Dict) and KEY in observation.spaces:
            if not (config.first_release or model_reads(observation[KEY], action)):
                self.set_up_mask("observation", first[0][KEY])
        elif config.first_release:
            # The first release read a mask only from this key, and only with one value for each choice.
            mask = first[1].get(KEY) if isinstance(first[1], dict) else None
            if mask is not None and masks.values_of(mask, action).size == choices(action):
                self.set_up_mask("info", mask)
            elif masks.in_info(first[1]) is not None:
                masks.warn_of_first_release()
        elif (mask := masks.in_info(first[1])) is not None:
            self.set_up_mask("info", mask)
        else:
            self.convert = reject_mask

        self.keeps_terminal = config.keeps_terminal
        scales = not (config.first_release or config.python_agent)
        wide = [path for path, leaf in leaves(action) if scales and needs_scaling(leaf)]
        self.decoder = Decoder(action, dict.fromkeys(wide, "scaled") | self.layout.encodings)

    def set_up_mask(self, source: str, mask: Any) -> None:
        """Sets up the conversion of masks like `mask`, and adds the mask to the model's observation space."""
        self.source = source
        self.layout = masks.Layout.of(mask, self.env_action)
        self.reader = masks.Reader(self.layout, self.env_action)
        self.convert = self.with_mask
        space = self.env_observation
        entries = dict(space.spaces) if isinstance(space, spaces.Dict) else {"observation": space}
        if source != "observation":
            # A mask from `info` is the first entry.
            entries = {KEY: space, **entries}
        entries[KEY] = spaces.MultiBinary(len(self.layout.index))
        self.observation = spaces.Dict(list(entries.items()))

    def with_mask(self, observation: Any, info: Any) -> dict[str, Any]:
        mask = self.reader.allowed(masks.in_info(info) if self.source == "info" else observation[KEY])
        return {KEY: mask, "observation": observation} if self.is_nested else {**observation, KEY: mask}

    def convert_terminal(self, observation: Any) -> Any:
        """Like `convert`, for a terminal state. No action follows it, so its mask is not read and allows everything."""
        if self.source is None:
            return observation
        mask = [1] * len(self.layout.index)
        return {KEY: mask, "observation": observation} if self.is_nested else {**observation, KEY: mask}

    def describe(self) -> dict[str, Any]:
        """Returns the model's spaces and, under "interface", the environment's spaces and the conversions."""
        layout = self.layout
        mask = {"source": self.source, "parts": layout.parts, "index": layout.index, "forbidding": layout.forbidding}
        return {
            "observation": describe(self.observation, observed=True),
            "action": describe(self.decoder.model_space()),
            "interface": {
                "observation": serialize(self.env_observation, observed=True),
                "action": serialize(self.env_action),
                "decoding": self.decoder.describe(),
                "mask": mask if self.source else None,
                **self.extras,
            },
        }


def model_reads(mask: Space, action: Space) -> bool:
    """Returns whether the model can read a mask in the observation without conversion."""
    arrays = [leaf for _, leaf in leaves(mask)]
    if isinstance(action, spaces.MultiBinary) and isinstance(mask, spaces.Box) and (mask.high == 2).all():
        return False
    if any(isinstance(leaf, spaces.Box) and (leaf.high <= 0).all() for leaf in arrays):
        return False
    plain = all(isinstance(leaf, spaces.Box | spaces.MultiBinary) for leaf in arrays)
    return plain and sum(map(size, arrays)) == choices(action)


def unchanged(observation: Any, info: Any) -> Any:
    return observation


def reject_mask(observation: Any, info: Any) -> Any:
    if info and masks.in_info(info) is not None:
        raise UnusableError("a step's info has an action mask and the first reset's had none; have reset give one too")
    return observation
