"""Exports an agent's `act`: as a graph if tracing captures it, and otherwise as its code and weights."""

import gc
import importlib.util
import json
import random
import sys
import warnings
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..agent import Step
from ..export import files
from . import formats, sources
from .errors import UsageError, is_internal
from .instance import Instance, seeded
from .state import Captured

# The format version of a policy.json that comes with the agent's code.
VERSION_WITH_CODE = 4
WEIGHTS, CODE = "policy.safetensors", "policy_code"
CONTEXT = {"previous_action", "previous_reward", "is_first"}
# What `rljob export` writes in place of a value that may be a credential.
HIDDEN = "(hidden)"


class ObservedStep(Step):
    """A step that records which of its fields are read."""

    reads: set[str]

    def __getattribute__(self, name: str) -> Any:
        if name in CONTEXT:
            super().__getattribute__("reads").add(name)
        return super().__getattribute__(name)


class AgentPolicy(nn.Module):
    """`act` in the form of `rljob.export.graph.TracedPolicy`.

    The state has the agent's own state, the previous action, whether the episode has begun and the previous reward, in
    this order and as far as they are needed. `context` names the fields of a step that `act` may read.
    """

    def __init__(self, instance: Instance, greedy: bool, context: set[str]) -> None:
        super().__init__()
        self.instance, self.greedy, self.context = instance, greedy, context
        self.reads: set[str] = set()
        actions, own = instance.actions, [field.size // field.dtype.itemsize for field in instance.recurrent.fields]
        has_begun = bool(own) or "is_first" in context
        self.widths = [*own, sum(actions.widths) * ("previous_action" in context), int(has_begun)]
        self.widths.append(int("previous_reward" in context))
        self.low, self.high = (torch.tensor(bound, dtype=torch.float32) for bound in (actions.low, actions.high))
        self.is_rounded = torch.tensor(actions.is_integer & ~actions.is_choice)
        self.rounds = bool(self.is_rounded.any())

    def forward(self, leaves: Sequence[Tensor], state: Sequence[Tensor]) -> Tensor:
        instance, job, rows = self.instance, self.instance.job, leaves[0].shape[0]
        zeros = torch.zeros_like(leaves[0][:, :1])
        parts = iter(torch.split(state[0], [width for width in self.widths if width], 1) if state else ())
        *own, action, has_begun, reward = (next(parts) if width else None for width in self.widths)
        reward = (
            zeros if reward is None else reward.clamp(-job.reward_clip, job.reward_clip) if job.reward_clip else reward
        )
        step = ObservedStep(
            observation=instance.observations.nest(list(leaves), (rows,)),
            previous_action=instance.actions.unpack(zeros.repeat(1, len(self.low)) if action is None else action),
            previous_reward=reward[:, 0] * job.reward_scale,
            is_first=(zeros if has_begun is None else has_begun)[:, 0] == 0,
            env_id=zeros[:, 0].long(),
        )
        step.reads = self.reads
        pairs = zip(own, instance.recurrent.fields, strict=True)
        stored = [part.reshape(-1, *field.shape).to(field.dtype) for part, field in pairs if part is not None]
        chosen, next_state, _ = instance.act(step, instance.state_before(stored, vars(step)["is_first"]), self.greedy)
        chosen = torch.cat(
            [leaf.float().reshape(rows, -1) for leaf in instance.actions.checked_leaves(chosen, rows)], 1
        )
        outputs = [leaf.float().reshape(rows, -1) for leaf in instance.recurrent.leaves(next_state, rows)]
        outputs += [chosen, zeros + 1, zeros]
        clipped = (
            (torch.where(self.is_rounded, chosen.round(), chosen) if self.rounds else chosen)
            .maximum(self.low)
            .minimum(self.high)
        )
        return torch.cat([clipped, *(part for part, width in zip(outputs, self.widths, strict=True) if width)], 1)

    def run(self, *inputs: Tensor) -> Tensor:
        count = len(self.instance.observations.fields)
        return self.forward(inputs[:count], inputs[count:])

    def example(self, rows: int, last_output: Tensor | None = None) -> tuple[Tensor, ...]:
        """Returns random observations, and the state that follows `last_output` or else that of new episodes."""
        samples = zip(*(self.instance.observations.example(is_random=True) for _ in range(rows)), strict=True)
        leaves = [torch.tensor(np.stack(sample).astype(np.float32)).reshape(rows, -1) for sample in samples]
        state = torch.zeros(rows, sum(self.widths)) if last_output is None else last_output[:, len(self.low) :].clone()
        if last_output is not None and self.widths[-1]:
            state[:, -1] = torch.randn(rows)
        return (*leaves, state) if sum(self.widths) else tuple(leaves)


class TracedAgent(nn.Module):
    def __init__(self, graph: Any) -> None:
        super().__init__()
        self.graph = graph

    def forward(self, leaves: Sequence[Tensor], state: Sequence[Tensor]) -> Any:
        return self.graph(*leaves, *state)


class CodePolicy(nn.Module):
    """Plays an export that has no graph. Its `act` may import the export's modules."""

    def __init__(self, policy: AgentPolicy, code: sources.SeparateModules) -> None:
        super().__init__()
        self.policy, self.code = policy, code

    def forward(self, leaves: Sequence[Tensor], state: Sequence[Tensor]) -> Any:
        with self.code.in_use():
            return self.policy(leaves, state)


class UntraceableError(Exception):
    """The message says why a graph would not act as the agent does."""


def generator_states() -> dict[int, str]:
    """Returns the state of each of Python's and NumPy's generators in the process."""
    gc.unfreeze()
    objects = gc.get_objects()
    python = {id(it): repr(it.getstate()) for it in objects if type(it) is random.Random}
    return python | {id(it): repr(it.state) for it in objects if issubclass(type(it), np.random.BitGenerator)}


def trace(policy: AgentPolicy) -> TracedAgent:
    inputs, before = policy.example(3), generator_states()
    policy.run(*inputs)
    if any(before.get(key, state) != state for key, state in generator_states().items()):
        raise UntraceableError("it draws random numbers from Python or NumPy")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            graph = torch.jit.trace(lambda *inputs: policy.run(*inputs), policy.example(3), check_trace=False)  # type: ignore[no-untyped-call]
            graph.save_to_buffer()
            # Some faults show only when a graph becomes part of another, as it does in the export.
            torch.jit.trace(lambda *inputs: graph(*inputs), policy.example(3), check_trace=False)  # type: ignore[no-untyped-call]
        except Exception as error:
            raise UntraceableError(f"tracing fails: {str(error).strip().splitlines()[0].rstrip('.')}") from None
    for warning in caught:
        # rljob and PyTorch's layers read only shapes, to check them.
        is_check = is_internal(warning.filename) or "/torch/nn/" in warning.filename
        if "Converting a tensor" in str(warning.message) and not is_check:
            raise UntraceableError(f"{warning.filename}:{warning.lineno} reads a tensor's values in Python")
    for rows in (1, 5, 64):
        output = None
        for trial in range(4):
            inputs = policy.example(rows, output)
            with seeded(trial):
                output = policy.run(*(tensor.clone() for tensor in inputs))
            try:
                with seeded(trial), torch.jit.optimized_execution(False):  # type: ignore[attr-defined]
                    torch.testing.assert_close(graph(*inputs), output, rtol=1e-4, atol=1e-5, equal_nan=True)
            except (AssertionError, RuntimeError):
                raise UntraceableError("a traced graph gives other results on other inputs") from None
    return TracedAgent(graph)


@torch.no_grad()
def write(job: str, vector: Tensor, header: str, structure_json: str, folder: Path) -> None:
    """Writes the export. `trainer/native/src/lib.rs` calls it."""
    if missing := [name for name in ("onnx", "safetensors") if importlib.util.find_spec(name) is None]:
        raise UsageError(f"exporting needs more packages; run `{sys.executable} -m pip install {' '.join(missing)}`")
    structure, weights = json.loads(structure_json), formats.from_vector(vector, header)
    instance, greedy = Instance(job, "cpu", acts=True), not structure["sample"]
    instance.state.load_weights(weights)
    for attribute in instance.state.attributes().data.values():
        if isinstance(attribute.value, Tensor):
            attribute.value.requires_grad_(False)
    probe = AgentPolicy(instance, greedy, CONTEXT)
    probe.run(*probe.example(16, probe.run(*probe.example(16))))

    policy, graph = AgentPolicy(instance, greedy, probe.reads), None
    try:
        graph = trace(policy)
    except UntraceableError as error:
        print(f"note: act cannot become a graph, since {error}. It is exported as code, for rljob.load_policy alone")
        # A branch that was not taken here may read more of a step.
        policy = AgentPolicy(instance, greedy, probe.reads | {"previous_action", "is_first"})
    structure |= {"stateSize": sum(policy.widths), "readsReward": "previous_reward" in policy.context}
    try:
        if graph:
            files.write(structure, graph, Path(folder))
        else:
            write_code(structure, policy, weights, Path(folder))
    except files.ExportError as error:
        raise UsageError(str(error)) from None
    except OSError as error:
        raise UsageError(f"cannot write to {folder}: {error.strerror}; choose another folder with --output") from None


def write_code(structure: dict[str, Any], policy: AgentPolicy, weights: Captured, folder: Path) -> None:
    from safetensors.torch import save

    files.clear(folder)
    (folder / WEIGHTS).write_bytes(save(formats.to_arrays(weights)))
    for relative, text in sources.imported.items():
        (folder / CODE / relative).parent.mkdir(parents=True, exist_ok=True)
        (folder / CODE / relative).write_bytes(text)
    job = asdict(policy.instance.job) | {"kwargs": structure.pop("publicKwargs")}
    agent = {"job": job, "context": sorted(policy.context), "structure": structure}
    described = files.describe(structure) | {"version": VERSION_WITH_CODE, "agent": agent}
    (folder / "policy.json").write_text(json.dumps(described, indent=2) + "\n")


def load(folder: Path, described: dict[str, Any], kwargs: dict[str, Any]) -> nn.Module:
    """Runs the code of an export that has no graph, and returns a module with the inputs and outputs of one."""
    from safetensors.torch import load_file

    agent = described["agent"]
    job = agent["job"] | {"kwargs": agent["job"]["kwargs"] | kwargs}
    if hidden := [name for name, value in job["kwargs"].items() if HIDDEN in json.dumps(value)]:
        raise ValueError(f"the export leaves out the agent's {hidden[0]}, which may be secret; pass it to load_policy")
    modules = sources.SeparateModules(folder / CODE)
    with modules.in_use():
        instance = Instance(json.dumps(job), "cpu", acts=True)
        instance.state.load_weights(formats.from_arrays(load_file(folder / WEIGHTS)))
    policy = CodePolicy(AgentPolicy(instance, not described["sample"], set(agent["context"])), modules)
    return files.Policy(agent["structure"], policy)
