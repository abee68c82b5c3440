"""Wraps the traced policy in the environment's spaces, and writes the three files that hold it."""

import io
import json
import shutil
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from . import signature
from .actions import ActionDecoder
from .observations import ObservationEncoder

# The format version of policy.json. Only a policy that reads rewards needs the later one.
VERSION, VERSION_WITH_REWARD = 2, 3
OPSET = 17


class ExportError(Exception):
    """Export has failed. The message names the fix."""


class Policy(nn.Module):
    """Takes the observation's arrays and then any state. Returns the action's arrays and then any next state.

    `policy` has the inputs and outputs of `graph.TracedPolicy`.
    """

    def __init__(self, structure: dict[str, Any], policy: nn.Module) -> None:
        super().__init__()
        mask = (structure["interface"] or {}).get("mask")
        actions = signature.outputs(structure)
        self.encoders = nn.ModuleList(ObservationEncoder(array, mask) for array in signature.inputs(structure))
        self.policy = policy
        self.decoders = nn.ModuleList(map(ActionDecoder, actions))
        self.output_widths = [array["width"] for array in actions]
        if structure["stateSize"]:
            self.output_widths.append(structure["stateSize"])

    def forward(self, *inputs: Tensor) -> Tensor | tuple[Tensor, ...]:
        leaves = [encoder(values) for encoder, values in zip(self.encoders, inputs, strict=False)]
        outputs = self.policy(leaves, inputs[len(leaves) :]).split(self.output_widths, 1)
        actions = [decoder(values) for decoder, values in zip(self.decoders, outputs, strict=False)]
        results: list[Tensor] = [*actions, *outputs[len(actions) :]]
        return results[0] if len(results) == 1 else tuple(results)


def describe(structure: dict[str, Any]) -> dict[str, Any]:
    """Returns the contents of policy.json. Shapes leave out the batch."""
    description = {
        "version": VERSION_WITH_REWARD if structure["readsReward"] else VERSION,
        **structure["origin"],
        "sample": structure["sample"],
        "stateSize": structure["stateSize"],
        "readsReward": structure["readsReward"],
    }
    sides = [
        ("observation", "inputs", "state", signature.inputs(structure)),
        ("action", "outputs", "next_state", signature.outputs(structure)),
    ]
    for role, side, state, arrays in sides:
        description[side] = [
            {
                "name": f"{role}.{array['path']}" if array["path"] else role,
                "shape": array["shape"],
                "dtype": signature.dtype_of(array),
            }
            for array in arrays
        ]
        description[role] = signature.nest(structure["spaces"][role], (array["name"] for array in description[side]))
        if structure["stateSize"]:
            description[side].append({"name": state, "shape": [structure["stateSize"]], "dtype": "float32"})
    return description | {"spaces": structure["interface"]}


def clear(folder: Path) -> None:
    """Makes the folder, and removes the files of an earlier export, which may have been of another kind."""
    folder.mkdir(parents=True, exist_ok=True)
    for name in ("policy.pt", "policy.onnx", "policy.safetensors"):
        (folder / name).unlink(missing_ok=True)
    shutil.rmtree(folder / "policy_code", ignore_errors=True)


def write(structure: dict[str, Any], graph: nn.Module, folder: Path) -> None:
    # TorchScript is deprecated, and still the one format that every PyTorch release loads with no code of ours.
    warnings.simplefilter("ignore")
    policy = Policy(structure, graph).eval()
    described = describe(structure)
    inputs, outputs = ([array["name"] for array in described[side]] for side in ("inputs", "outputs"))
    example = tuple(
        torch.zeros(2, *array["shape"], dtype=getattr(torch, array["dtype"])) for array in described["inputs"]
    )
    script, onnx = io.BytesIO(), io.BytesIO()
    traced = torch.jit.trace(policy.requires_grad_(False), example, check_trace=False)  # type: ignore[no-untyped-call]
    torch.jit.save(traced, script)

    clear(folder)
    (folder / "policy.pt").write_bytes(script.getvalue())
    (folder / "policy.json").write_text(json.dumps(described, indent=2) + "\n")
    try:
        torch.onnx.export(
            traced,
            example,
            onnx,  # type: ignore[arg-type]
            input_names=inputs,
            output_names=outputs,
            dynamic_axes={name: {0: "batch"} for name in inputs + outputs},
            opset_version=OPSET,
            dynamo=False,
        )
    except RuntimeError as error:
        cause = str(error).strip().splitlines()[0]
        raise ExportError(f"{folder / 'policy.pt'} is written, but ONNX cannot express the model: {cause}") from error
    (folder / "policy.onnx").write_bytes(onnx.getvalue())
