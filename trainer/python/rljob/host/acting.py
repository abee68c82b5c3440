"""A copy of the agent that chooses actions. `trainer/native/src/policy.rs` calls it."""

import torch
from torch import Tensor

from ..agent import Step
from . import formats
from .debugger import ignoring_breakpoints
from .errors import MismatchError, UsageError
from .instance import Instance, seed_generators
from .packing import as_bytes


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

    def act(self, inputs: dict[str, Tensor], seed: int | None) -> Tensor:
        """Returns a row of bytes on the host for each environment: its action, its next state and its extras."""
        if seed is not None:
            seed_generators(seed, self.instance.device)
        if self.has_weights:
            return self.choose(inputs)
        # The learner measures a call on example observations.
        with ignoring_breakpoints():
            return self.choose(inputs)

    @torch.no_grad()
    def choose(self, inputs: dict[str, Tensor]) -> Tensor:
        instance, is_first = self.instance, inputs["is_first"]
        rows, device = len(is_first), instance.device
        step = Step(
            observation=instance.observations.unpack(inputs["observation"]),
            previous_action=instance.actions.unpack(inputs["previous_action"]),
            previous_reward=inputs["previous_reward"],
            is_first=is_first,
            env_id=inputs["env_id"],
        )
        stored = instance.recurrent.unpack(inputs["state"]) if "state" in inputs else []
        action, state, extras = instance.act(step, instance.state_before(stored, is_first), self.greedy)
        with instance.locating("act"):
            actions = as_bytes(instance.actions.pack(action, rows)).view(rows, -1)
            columns = [
                actions,
                *instance.recurrent.pack(state, rows, device),
                *instance.extras.pack(extras, rows, device),
            ]
            output = torch.cat(columns, 1).cpu()
            instance.actions.check(output.numpy()[:, : actions.shape[1]].copy().view("float32"))
        return output
