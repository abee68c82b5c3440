"""A copy of the agent that chooses actions. `trainer/native/src/policy.rs` calls it."""

from contextlib import nullcontext

import torch
from torch import Tensor

from ..agent import Step
from . import formats
from .debugger import ignoring_breakpoints
from .errors import MismatchError, UsageError
from .instance import Instance, seed_generators


class Acting:
    def __init__(self, job: str, device: str, greedy: bool) -> None:
        self.instance, self.greedy = Instance(job, device, acts=True), greedy
        self.has_weights = False

    def load(self, vector: Tensor, header: str) -> None:
        try:
            self.instance.state.load_weights(formats.from_vector(vector, header))
        except MismatchError as error:
            raise UsageError(
                f"the learners' agent differs from this worker's, so give all the same code: {error}"
            ) from None
        self.has_weights = True

    def act(self, inputs: dict[str, Tensor], seed: int | None) -> tuple[bytes, bytes, bytes]:
        """Returns the rows of the actions, of the next state and of the extras."""
        instance, is_first = self.instance, inputs["is_first"]
        if seed is not None:
            seed_generators(seed, instance.device)
        step = Step(
            observation=instance.observations.unpack(inputs["observation"]),
            previous_action=instance.actions.unpack(inputs["previous_action"]),
            previous_reward=inputs["previous_reward"],
            is_first=is_first,
            env_id=inputs["env_id"],
        )
        stored = instance.recurrent.unpack(inputs["state"]) if "state" in inputs else []
        # Until it has weights, the learner only measures calls on example observations.
        with torch.no_grad(), nullcontext() if self.has_weights else ignoring_breakpoints():
            action, state, extras = instance.act(step, instance.state_before(stored, is_first), self.greedy)
        rows = is_first.shape[0]
        try:
            return (
                instance.actions.pack(action, rows),
                instance.recurrent.pack(state, rows),
                instance.extras.pack(extras, rows),
            )
        except UsageError as error:
            raise instance.located("act", error) from None
