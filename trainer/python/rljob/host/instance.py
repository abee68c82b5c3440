"""Makes one copy of the user's agent, and finds the layout of its state and its extras."""

import gc
import inspect
import json
import random
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..agent import Agent, Step
from ..worker.config import UnusableError, load
from .attributes import Attributes, is_trained
from .debugger import ignoring_breakpoints
from .errors import UsageError, describe_value
from .packing import Packing, as_bytes, map_leaves, named_leaves
from .spaces import Actions, Observations, agent_spaces
from .state import State
from .values import is_scalar

# The size of the batch with which `act` is first tried. Few layers have it, so a misplaced batch dimension shows.
EXAMPLE_ROWS = 7
# Constructors seed the global generators, so only one runs at a time.
constructing = threading.Lock()


@dataclass(frozen=True)
class Job:
    """What `describe` in `trainer/native/src/interpreter.rs` writes."""

    factory: str
    kwargs: dict[str, Any]
    spaces: dict[str, Any]
    seed: int
    reward_clip: float | None
    reward_scale: float


def seed_generators(seed: int, device: torch.device) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seeds the CPU's global generators, and afterwards puts them back as they were."""
    states = random.getstate(), np.random.get_state(), torch.get_rng_state()
    seed_generators(seed, torch.device("cpu"))
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        torch.set_rng_state(states[2])


def construct(job: Job) -> Agent:
    module = job.factory.partition(":")[0]
    try:
        factory = load(job.factory)
    except UnusableError as error:
        raise UsageError(f"algorithm.python.factory: {error}") from None
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise
        raise UsageError(
            f"algorithm.python.factory: there is no module {module}; put its file beside the manifest, and on a "
            "cluster in files.configMap or the image. For eval and export, name its folder with --files"
        ) from None
    # The agent gets spaces and arguments of its own, which it may change.
    spaces, kwargs = agent_spaces(job.spaces), json.loads(json.dumps(job.kwargs))
    try:
        inspect.signature(factory).bind(*spaces, **kwargs)
    except TypeError as error:
        call = f"{job.factory}(observation_space, action_space, **kwargs)"
        raise UsageError(f"algorithm.python.kwargs: cannot call {call}: {error}") from None
    agent = factory(*spaces, **kwargs)
    if not isinstance(agent, Agent):
        raise UsageError(f"algorithm.python.factory: {job.factory} made {describe_value(agent)}; subclass rljob.Agent")
    if "_modules" not in vars(agent):
        raise UsageError(f"{type(agent).__name__}.__init__ must call super().__init__()")
    return agent


def move(agent: Agent, device: torch.device) -> None:
    """Moves every tensor in place, including those that are not registered with a module."""
    found = Attributes(agent, with_transient=True)
    # A tensor that the constructor has computed from parameters keeps only its values, as it does in a checkpoint.
    for holder, key, value in found.data.values():
        if any(isinstance(leaf, Tensor) and not leaf.is_leaf for _, leaf in named_leaves("", value)):
            holder[key] = map_leaves(lambda leaf: leaf.detach() if isinstance(leaf, Tensor) else leaf, value)
    for module in found.modules.values():
        module.to(device)

    def move_tensor(value: Any) -> None:
        if isinstance(value, Tensor) and not nn.parameter.is_lazy(value):
            value.data = value.data.to(device) if is_trained(value) else value.data.to(device).contiguous()

    for attribute in Attributes(agent, with_transient=True).data.values():
        map_leaves(move_tensor, attribute.value)
    for saver in found.savers.values():
        if isinstance(saver, torch.optim.Optimizer) and saver.state:
            saver.load_state_dict(saver.state_dict())
    vars(agent)["device"] = device


class Instance:
    """One copy of the agent on a device. A copy that `acts` is in evaluation mode."""

    def __init__(self, job: str, device: str, acts: bool) -> None:
        self.job, self.device = Job(**json.loads(job)), torch.device(device)
        if self.device.type == "cuda":
            torch.cuda.init()  # type: ignore[no-untyped-call]
            # An agent from before the ranks healed may still hold the GPU's memory.
            gc.collect()
        observation_space, action_space = agent_spaces(self.job.spaces)
        self.observations = Observations(observation_space, self.device)
        self.actions = Actions(action_space, self.job.spaces, self.device)
        self.example = b"".join(array.tobytes() for array in self.observations.example())
        with constructing, seeded(self.job.seed):
            self.agent = construct(self.job)
            move(self.agent, self.device)
            modes = {module: module.training for module in Attributes(self.agent, True).modules.values()}
            for module in modes:
                module.training = False
            with torch.no_grad(), ignoring_breakpoints():
                self.try_acting()
            for module, mode in modes.items():
                module.training = mode and not acts
        if lazy := [name for name, it in Attributes(self.agent).data.items() if nn.parameter.is_lazy(it.value)]:
            raise UsageError(f"{lazy[0]} has no shape yet; call its lazy module once in __init__")
        self.state = State(self.agent, self.device)

    def schema(self) -> tuple[int, int, str, bytes]:
        """Returns the float32 values of the state, the bytes of the extras, their description and an observation."""
        return self.recurrent.size // 4, self.extras.size, f"{self.recurrent}; {self.extras}", self.example

    def example_step(self) -> Step:
        rows = torch.frombuffer(bytearray(self.example * EXAMPLE_ROWS), dtype=torch.uint8).view(EXAMPLE_ROWS, -1)
        zeros = torch.zeros(EXAMPLE_ROWS, device=self.device)
        return Step(
            observation=self.observations.unpack(rows.to(self.device)),
            previous_action=self.actions.unpack(zeros[:, None].repeat(1, sum(self.actions.widths))),
            previous_reward=zeros,
            is_first=zeros == 0,
            env_id=torch.arange(EXAMPLE_ROWS, device=self.device),
        )

    def try_acting(self) -> None:
        """Calls `act` once, which shows its extras and whether it changes the agent."""
        before = self.versions()
        initial = self.agent.initial_state(EXAMPLE_ROWS)
        with self.locating("initial_state"):
            self.recurrent = Packing("state", "initial_state", initial, EXAMPLE_ROWS, alignment=4)
        initial = map_leaves(lambda leaf: leaf.to(self.device, copy=True), initial)
        action, state, extras = self.act(self.example_step(), initial, greedy=False)
        with self.locating("act"):
            self.extras = Packing("extras", "act", extras, EXAMPLE_ROWS, minimum=1)
            self.actions.checked_leaves(action, EXAMPLE_ROWS)
            self.recurrent.leaves(state, EXAMPLE_ROWS)
        after = self.versions()
        if changed := [name for name, version in before.items() if after.get(name) != version]:
            raise UsageError(
                f"act changes {changed[0]}, but only a copy of the agent acts, and each update overwrites that copy; "
                "change it in update, or list it in the class attribute `transient`"
            )

    def versions(self) -> dict[str, object]:
        """Returns a value for each number, tensor and array that differs once that has been changed."""
        versions: dict[str, object] = {}
        for name, (_, _, value) in Attributes(self.agent).data.items():
            if is_scalar(value) and value is not None:
                versions[name] = repr(value)
            elif isinstance(value, np.ndarray):
                versions[name] = value.tobytes()
            elif isinstance(value, Tensor) and not nn.parameter.is_lazy(value):
                versions[name] = value._version if is_trained(value) else as_bytes(value).cpu().numpy().tobytes()
        return versions

    @contextmanager
    def locating(self, method: str) -> Iterator[None]:
        """Adds the place of one of the agent's methods to an error about what it has returned."""
        try:
            yield
        except UsageError as error:
            raise self.located(method, error) from None

    def located(self, method: str, error: UsageError) -> UsageError:
        code = getattr(inspect.unwrap(getattr(self.agent, method)), "__code__", None)
        return UsageError(f"{code.co_filename}:{code.co_firstlineno}: {error}") if code else error

    def act(self, step: Step, state: Any, greedy: bool) -> tuple[Any, Any, Mapping[str, Any]]:
        result: Any = self.agent.act(step, state, greedy)
        if not isinstance(result, tuple | list) or len(result) != 3:
            found = f"{len(result)} values" if isinstance(result, tuple | list) else describe_value(result)
            raise self.located("act", UsageError(f"act returned {found}; return (action, state, extras)"))
        action, state, extras = result
        if not isinstance(extras, Mapping | None):
            raise self.located("act", UsageError(f"act returned {describe_value(extras)} as extras; return a dict"))
        return action, state, extras or {}

    def state_before(self, stored: list[Tensor], is_first: Tensor) -> Any:
        """Returns the state for a step: the `stored` tensors, or the initial state where an episode begins."""
        if not stored:
            return self.recurrent.nest([])
        rows = is_first.shape[0]
        initial = self.recurrent.leaves(self.agent.initial_state(rows), rows, "initial_state")
        pairs = zip(initial, stored, strict=True)
        return self.recurrent.nest(
            [torch.where(is_first.reshape(-1, *[1] * (old.dim() - 1)), new.to(self.device), old) for new, old in pairs]
        )
