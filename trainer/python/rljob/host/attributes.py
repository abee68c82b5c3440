"""Finds everything in an agent that training can change."""

import argparse
import functools
import sys
from collections.abc import Iterator
from types import MemberDescriptorType, SimpleNamespace
from typing import Any, NamedTuple

from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from .errors import LIBRARIES, PACKAGE
from .values import CONTAINERS, NUMPY, is_scalar, is_subclassed, items

MODULE_INTERNALS = frozenset(vars(nn.Module()))


class Attribute(NamedTuple):
    """A value, which is `holder[key]`."""

    holder: Any
    key: Any
    value: Any


class Fields:
    """The attributes of an object that has `__slots__`, in the manner of `vars`."""

    def __init__(self, owner: object) -> None:
        self.owner = owner
        self.kind: type = type(owner)

    def __iter__(self) -> Iterator[str]:
        names = [*slots(self.kind), *getattr(self.owner, "__dict__", ())]
        return (name for name in names if hasattr(self.owner, name))

    def __getitem__(self, name: str) -> Any:
        return getattr(self.owner, name)

    def __setitem__(self, name: str, value: object) -> None:
        object.__setattr__(self.owner, name, value)


@functools.cache
def slots(kind: type) -> list[str]:
    members = (pair for base in kind.__mro__ if "__slots__" in vars(base) for pair in vars(base).items())
    return [name for name, member in members if isinstance(member, MemberDescriptorType)]


def is_trained(value: object) -> bool:
    return isinstance(value, nn.Parameter) or (isinstance(value, Tensor) and value.requires_grad and value.is_leaf)


def has_state_dict(value: object) -> bool:
    """Returns whether `value` saves itself, as optimizers and schedulers do."""
    return (
        not isinstance(value, nn.Module | type) and hasattr(value, "state_dict") and hasattr(value, "load_state_dict")
    )


@functools.cache
def is_own_class(kind: type, package: str) -> bool:
    """Returns whether the user has defined a class. `package` is that of the agent, which may be installed."""
    file = getattr(sys.modules.get(kind.__module__), "__file__", None) or "<built in>"
    is_plain = kind in (SimpleNamespace, argparse.Namespace) or kind.__name__ == "RunningMeanStd"
    return kind.__module__.partition(".")[0] == package or is_plain or not file.startswith((*LIBRARIES, PACKAGE))


class Attributes:
    """The attributes of an agent and of the modules and objects in it, by dotted names as in `state_dict`."""

    def __init__(self, agent: nn.Module, with_transient: bool = False) -> None:
        # Tensors, arrays and plain values, and containers of these.
        self.data: dict[str, Attribute] = {}
        # Optimizers, schedulers and anything else that has a state dict. The attributes of the last are found too.
        self.savers: dict[str, Any] = {}
        self.modules: dict[str, nn.Module] = {}
        # What new attributes or keys can be set in, by the prefix of their names.
        self.holders: dict[str, dict[str, Any] | Fields] = {}
        self.package, self.with_transient = type(agent).__module__.partition(".")[0], with_transient
        self.seen = {id(agent)}
        self.add_parts("", agent)

    def add(self, name: str, holder: Any, key: Any, value: Any) -> None:
        if is_scalar(value) or isinstance(value, NUMPY):
            self.data[name] = Attribute(holder, key, value)
        elif self.has_identity(value):
            if id(value) in self.seen:
                return
            self.seen.add(id(value))
            if isinstance(value, Tensor):
                self.data[name] = Attribute(holder, key, value)
                return
            if has_state_dict(value):
                self.savers[name] = value
            if not isinstance(value, Optimizer | LRScheduler):
                self.add_parts(f"{name}.", value)
        elif isinstance(value, (Tensor, *CONTAINERS)):
            self.data[name] = Attribute(holder, key, value)

    def has_identity(self, value: Any) -> bool:
        """Returns whether other objects may refer to `value` or to a part of it, so that it must be loaded in place."""
        if is_scalar(value) or isinstance(value, Tensor):
            return is_trained(value)
        if isinstance(value, CONTAINERS):
            parts = value.values() if isinstance(value, dict) else value
            return is_subclassed(value) or any(map(self.has_identity, parts))
        kind: type = type(value)
        is_own = (hasattr(value, "__dict__") or bool(slots(kind))) and is_own_class(kind, self.package)
        return isinstance(value, nn.Module) or is_own or has_state_dict(value)

    def add_parts(self, prefix: str, owner: Any) -> None:
        if isinstance(owner, CONTAINERS):
            if isinstance(owner, dict) and all(isinstance(key, str) for key in owner):
                self.holders[prefix] = owner
            for key, part in items(owner):
                self.add(f"{prefix}{key}", owner, key, part)
            return
        kind: type = type(owner)
        holder = self.holders[prefix] = Fields(owner) if slots(kind) or not hasattr(owner, "__dict__") else vars(owner)
        left_out = () if self.with_transient else getattr(type(owner), "transient", ())
        left_out = {left_out} if isinstance(left_out, str) else set(left_out)
        is_library_module = False
        if isinstance(owner, nn.Module):
            self.modules[prefix] = owner
            is_library_module = type(owner).__module__.startswith("torch.")
            if not self.with_transient:
                left_out |= owner._non_persistent_buffers_set
            for table in (owner._parameters, owner._buffers, owner._modules):
                for key, value in table.items():
                    if key not in left_out and (value is not None or table is owner._buffers):
                        self.add(prefix + key, table, key, value)
            left_out |= MODULE_INTERNALS
        # PyTorch's own modules hold caches, and settings of which only numbers such as a dropout rate ever change.
        for key in [key for key in holder if key not in left_out]:
            if not is_library_module or type(holder[key]) is float:
                self.add(prefix + key, holder, key, holder[key])
