"""The base class of an agent that is written in PyTorch, and the data that its methods get."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from torch import Tensor, nn

from .host.errors import UsageError, describe_value

if TYPE_CHECKING:
    from .ranks import Ranks


@dataclass
class Step:
    """One step of `B` environments. Every tensor is `[B, ...]`.

    Observations and actions are in the environment's own units, and are nested as their spaces are. Discrete values are
    int64, and a Box is float32 unless it is uint8.
    """

    observation: Any
    #: The action that `act` returned before. At the start of an episode it is 0, or a discrete space's `start`.
    previous_action: Any
    #: The reward of that action, or 0.
    previous_reward: Tensor
    #: Whether the observation is the first of an episode.
    is_first: Tensor
    #: Identifies the environment within the job, counting from 0.
    env_id: Tensor


@dataclass
class Batch:
    """This rank's share of a batch: `B` sequences of `T` steps. Every tensor is `[T, B, ...]` and contiguous."""

    observation: Any
    #: The action as `act` returned it, before any clipping to the bounds.
    action: Any
    #: The reward after `training.rewardClip` and `training.rewardScale`.
    reward: Tensor
    #: Where an episode has ended, this is its final observation.
    next_observation: Any
    terminated: Tensor
    truncated: Tensor
    #: False for a step of padding, which must not be trained on.
    mask: Tensor
    #: What `act` returned as extras.
    extras: dict[str, Any]
    #: The recurrent state before the first step, `[B, ...]`.
    state: Any
    #: This field and the next two are what `act` got with each observation.
    is_first: Tensor
    previous_action: Any
    previous_reward: Tensor
    #: The importance weight of prioritized replay. Without priorities it is 1, and for padding it is 0.
    weight: Tensor
    #: The job's collected steps and its updates before this one. They are the same on all ranks.
    env_steps: int
    updates: int
    #: The current `stop.envSteps`, if there is one.
    step_limit: int | None
    #: What `set_priorities` was given.
    errors: Tensor | None = field(default=None, init=False, repr=False)

    def set_priorities(self, errors: Tensor) -> None:
        """Gives prioritized replay an error for each step, `[T, B]`, such as the TD error. Its sign is ignored."""
        if not isinstance(errors, Tensor) or errors.shape != self.mask.shape:
            found, shape = describe_value(errors), list(self.mask.shape)
            raise UsageError(f"set_priorities got {found}, and needs one error for each step: {shape}")
        self.errors = errors.detach()


class Agent(nn.Module):
    """An agent for `algorithm.python`. Its constructor takes the observation space, the action space and `kwargs`.

    rljob makes several copies: one on each rank, which trains, and one wherever actions are chosen. Those that act are
    in evaluation mode, and receive the attributes that `update` has changed.

    Attributes are saved and healed with no further code. That covers modules, tensors, arrays, optimizers, schedulers,
    plain values and containers of these.
    """

    #: The names of attributes that belong to one copy alone, and are neither saved nor compared between ranks.
    transient: ClassVar[tuple[str, ...]] = ()
    #: Where this copy's tensors are. The constructor runs on the CPU, and rljob then moves them.
    device: torch.device = torch.device("cpu")

    def __init__(self, observation_space: Any = None, action_space: Any = None, **kwargs: Any) -> None:
        super().__init__()
        if kwargs:
            raise UsageError(f"algorithm.python.kwargs has {', '.join(kwargs)}, which the agent's class does not take")

    def initial_state(self, size: int) -> Any:
        """Returns the recurrent state with which `size` episodes begin: tensors `[size, ...]`, nested in any way."""
        return None

    def act(self, step: Step, state: Any, greedy: bool) -> tuple[Any, Any, Mapping[str, Any]]:
        """Returns the action, the next state and the extras, which are tensors to store with the step.

        It runs without gradients. `greedy` is true in evaluation and export.
        """
        raise UsageError(f"{type(self).__name__} must define act(self, step, state, greedy)")

    def update(self, batch: Batch, ranks: "Ranks") -> Mapping[str, Any] | None:
        """Trains on a batch, and returns numbers to log, which are averaged over the ranks."""
        raise UsageError(f"{type(self).__name__} must define update(self, batch, ranks)")
