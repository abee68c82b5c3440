"""Captures an agent's attributes, and restores them in another copy of the agent."""

import json
import zlib
from typing import Any, NamedTuple, TypeGuard

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from .attributes import Attributes, is_trained
from .errors import MismatchError, UsageError, describe_value
from .packing import as_bytes
from .values import INITIAL, MISSING, copy_containers, decode, encode


class Captured(NamedTuple):
    """JSON, and the tensors that it refers to. They share their memory with the agent."""

    document: dict[str, Any]
    tensors: dict[str, Tensor]


def base_rates(optimizer: Any) -> list[float]:
    """Returns the learning rates from which any scheduler starts."""
    groups = optimizer.param_groups if isinstance(optimizer, Optimizer) else []
    return [float(group.get("initial_lr", group.get("lr")) or 0) for group in groups]


def flags(found: Attributes) -> dict[str, bool]:
    """Returns which tensors need gradients, and which modules are in training mode."""
    values = {name: it.value for name, it in found.data.items()}
    tensors = {f"{name}.requires_grad": it.requires_grad for name, it in values.items() if is_leaf(it)}
    return tensors | {f"{prefix}training": module.training for prefix, module in found.modules.items()}


def is_leaf(value: object) -> bool:
    return isinstance(value, Tensor) and value.is_leaf


class State:
    """The state of one copy of an agent. Make it before the agent has trained or loaded anything."""

    def __init__(self, agent: nn.Module, device: torch.device) -> None:
        self.agent, self.device = agent, device
        found = Attributes(agent)
        self.holders = set(found.holders)
        self.initial_flags = flags(found)
        self.initial = {name: copy_containers(attribute.value) for name, attribute in found.data.items()}
        self.initial_savers = {name: copy_containers(saver.state_dict()) for name, saver in found.savers.items()}
        self.initial_rates = {name: base_rates(saver) for name, saver in found.savers.items()}
        self.optimizers = {id(saver): name for name, saver in found.savers.items() if isinstance(saver, Optimizer)}
        # The names of the tensors and arrays that the constructor has made.
        self.fixed = set(self.weights(found).tensors)
        # The attributes that the last `load_weights` has set.
        self.loaded: set[str] = set()

        known = {id(attribute.value) for attribute in found.data.values()}
        for name in self.optimizers.values():
            if any(id(it) not in known for group in found.savers[name].param_groups for it in group["params"]):
                raise UsageError(f"{name} trains a tensor that is in no attribute of the agent, so it cannot be saved")

    def attributes(self) -> Attributes:
        found = Attributes(self.agent)
        made_later = [name for name in found.savers if name not in self.initial_savers]
        made_later += [name[:-1] for name in found.holders if name not in self.holders]
        created = (name for name in found.data if name not in self.initial)
        made_later += [name for name in created if "".join(name.rpartition(".")[:2]) not in self.holders]
        if made_later:
            raise UsageError(
                f"{made_later[0]} was made after __init__, so it could not be restored; make it there, or list it in "
                "the class attribute `transient`"
            )
        return found

    def weights(self, found: Attributes) -> Captured:
        """Returns what the copies that act need: all but the optimizers and schedulers."""
        tensors: dict[str, Tensor] = {}
        values = {
            name: encode(name, it.value, self.initial.get(name, MISSING), tensors) for name, it in found.data.items()
        }
        values = {name: value for name, value in values.items() if value is not INITIAL}
        return Captured({"values": values, "created": [name for name in values if name not in self.initial]}, tensors)

    def savers(self, found: Attributes) -> Captured:
        tensors: dict[str, Tensor] = {}
        savers = {}
        for name, saver in found.savers.items():
            state = encode(name, saver.state_dict(), self.initial_savers[name], tensors)
            groups = saver.param_groups if isinstance(saver, Optimizer) else []
            rates = [
                [base, float(group.get("lr") or 0)]
                for base, group in zip(self.initial_rates[name], groups, strict=False)
            ]
            savers[name] = {"class": type(saver).__name__, "state": state, "rates": rates}
        changed = {name: flag for name, flag in flags(found).items() if flag != self.initial_flags.get(name, flag)}
        return Captured({"savers": savers, "flags": changed}, tensors)

    def compared(self) -> dict[str, Tensor]:
        """Returns the tensors that must be equal on all ranks. Those made after the constructor may be a rank's own."""
        found = self.attributes()
        tensors = {name: tensor for name, tensor in self.weights(found).tensors.items() if name in self.fixed}
        for name in self.optimizers.values():
            state = found.savers[name].state_dict()
            encode(f"{name}.state", state["state"], MISSING, tensors)
            rates = [float(group.get("lr") or 0) for group in state["param_groups"]]
            tensors[f"the learning rate of {name}"] = torch.tensor(rates, dtype=torch.float64)
        return tensors

    def uncompared(self) -> dict[str, int]:
        """Returns a checksum of each saved attribute that is not among the `compared` tensors."""
        checksums = {}
        for name, attribute in self.attributes().data.items():
            tensors: dict[str, Tensor] = {}
            text = json.dumps(encode(name, attribute.value, self.initial.get(name, MISSING), tensors))
            checksums[name] = zlib.crc32(text.encode())
            for part in (part for key, part in tensors.items() if key not in self.fixed):
                checksums[name] = zlib.crc32(as_bytes(part).cpu().numpy().data, checksums[name])
        return checksums

    @torch.no_grad()
    def load_weights(self, saved: Captured) -> None:
        """Copies the saved values into the agent. Errors speak of what was saved as "it"."""
        found, values, created = Attributes(self.agent), saved.document["values"], saved.document["created"]
        if missing := [
            name for name, value in self.initial.items() if isinstance(value, Tensor) and name not in values
        ]:
            raise MismatchError(f"it has no tensor {missing[0]}")
        returned = {name: INITIAL for name in self.loaded if name not in values and name in self.initial}
        self.loaded, targets, sources = set(values), [], []
        for name, encoded in (values | returned).items():
            prefix, dot, key = name.rpartition(".")
            holder, key, current = found.data.get(name) or (found.holders.get(prefix + dot), key, None)
            source = saved.tensors[name] if encoded == {"tensor": name} else None
            if name not in self.initial and name not in created:
                if source is not None:
                    raise MismatchError(f"this agent has no place for its tensor {name}")
            elif isinstance(current, Tensor) and is_trained(current):
                if source is None or source.shape != current.shape:
                    raise MismatchError(f"{name} is {describe_value(source)} there, and {describe_value(current)} here")
                targets.append(current)
                sources.append(source)
            elif source is not None and current is self.initial.get(name) and can_overwrite(current, source):
                targets.append(current)
                sources.append(source)
            elif isinstance(holder, tuple):
                raise UsageError(
                    f"{name} is in a tuple with a module or an object, so it cannot be restored; use a list"
                )
            elif holder is not None:
                initial = self.initial.get(name, MISSING)
                holder[key] = decode(encoded, initial, lambda part: saved.tensors[part].to(self.device, copy=True))
        if len({tensor.device for tensor in targets + sources}) == 1:
            torch._foreach_copy_(targets, sources)
        else:
            for target, source in zip(targets, sources, strict=True):
                target.copy_(source)

    def load_savers(self, saved: Captured) -> None:
        """An optimizer or scheduler that only one of the two agents has is left as it is."""
        found = Attributes(self.agent)
        for name, flag in saved.document["flags"].items():
            if name in self.initial_flags and name.endswith(".requires_grad"):
                found.data[name.removesuffix(".requires_grad")].value.requires_grad_(flag)
            elif name in self.initial_flags:
                found.modules[name.removesuffix("training")].training = flag
        for name, saver in found.savers.items():
            if (entry := saved.document["savers"].get(name)) is None:
                continue
            if entry["class"] != type(saver).__name__:
                raise MismatchError(f"{name} is {entry['class']} there, and {type(saver).__name__} here")
            # An optimizer moves its tensors to the devices that it needs.
            device = torch.device("cpu") if isinstance(saver, Optimizer) else self.device
            state = decode(entry["state"], self.initial_savers[name], lambda it: saved.tensors[it].to(device))  # noqa: B023
            try:
                saver.load_state_dict(state)
            except (ValueError, KeyError) as error:
                raise MismatchError(f"{name} does not fit: {error}") from None
            # If `kwargs` give another learning rate, a schedule goes on in proportion.
            for index, ((old_base, rate), base) in enumerate(
                zip(entry["rates"], self.initial_rates[name], strict=False)
            ):
                if old_base not in (0, base):
                    saver.param_groups[index]["lr"] = rate * base / old_base


def can_overwrite(target: object, source: Tensor) -> TypeGuard[Tensor]:
    return isinstance(target, Tensor) and (target.shape, target.dtype) == (source.shape, source.dtype)
