"""What an agent's `update` does together with the job's other ranks."""

import copy
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.optim import Optimizer

from . import gradients
from .collective import Collective, exchange
from .host.errors import UsageError, describe_value

Value = TypeVar("Value", Tensor, float)


@dataclass
class Share:
    """Where a rank's share lies in the job's batch."""

    #: `[B, T]` on the host: whether each step is not padding.
    present: Tensor
    #: The index of the share's first sequence, and the number of sequences in the whole batch.
    first_item: int
    batch_items: int


class NonFiniteError(Exception):
    """Ends an optimizer step whose loss or gradient is not finite."""


class Minibatches(Iterator[Tensor]):
    """The iterator that `Ranks.minibatches` returns."""

    def __init__(self, parts: Iterator[Tensor]) -> None:
        self._parts = parts

    def __next__(self) -> Tensor:
        return next(self._parts)

    def __length_hint__(self) -> int:
        """`list`, `tuple` and `sorted` call this."""
        raise UsageError("loop over ranks.minibatches itself, not a list of it, since shares change as it advances")


class Ranks:
    """The job's ranks, during one update. All ranks must make the same calls on it, in the same order.

    A rank's *share* is the number of its steps that are not padding: in the batch or, inside a loop over `minibatches`,
    in that minibatch. Whatever a rank with no share passes in is ignored, even NaN.
    """

    def __init__(
        self, collective: Collective, device: torch.device, share: Share, optimizers: Mapping[int, str], seed: int
    ) -> None:
        self.rank: int = collective.rank
        self.size: int = collective.size
        #: A generator on the CPU that gives the same numbers on all ranks. PyTorch's own differs between them.
        self.generator = torch.Generator().manual_seed(seed)
        #: Why the latest skipped step of this update was skipped.
        self.skipped: str | None = None
        self._collective, self._device, self._layout, self._optimizers = collective, device, share, optimizers
        self._share = int(share.present.sum())
        self._permutations = 0

    def step(
        self,
        optimizer: Optimizer | Sequence[Optimizer],
        loss: Tensor | Callable[[], Tensor],
        max_grad_norm: float | None = None,
        *,
        share: float | None = None,
        retain_graph: bool = False,
    ) -> float | None:
        """Differentiates `loss`, averages the gradient over the ranks by their shares, and steps the optimizer.

        `loss` is the mean over this rank's share; if it is the mean over other steps, pass their number as `share`. For
        an optimizer that needs a closure, it is a function that returns the loss. Only the optimizer's own parameters
        get a gradient. Several optimizers share one clipping of it.

        Returns the gradient's norm before clipping. Returns None if nothing was changed on any rank, because the loss
        or the gradient was not finite or because no rank had a share.
        """
        optimizers = [optimizer] if isinstance(optimizer, Optimizer) else optimizer
        if not isinstance(optimizers, Sequence) or not all(id(each) in self._optimizers for each in optimizers):
            found = describe_value(optimizer)
            raise UsageError(f"ranks.step got {found}, and needs an optimizer that __init__ has set as an attribute")
        groups = (group for each in optimizers for group in each.param_groups)
        parameters = list({id(it): it for group in groups for it in group["params"] if it.requires_grad}.values())
        names = ", ".join(self._optimizers[id(each)] for each in optimizers)
        call = f"called ranks.step({names}) with {sum(map(Tensor.numel, parameters))} parameters"
        norms: list[float] = []

        def differentiate(value: Tensor) -> float:
            if not isinstance(value, Tensor) or value.numel() != 1:
                raise UsageError(f"ranks.step got {describe_value(value)} as its loss, which must be one number")
            if (weight := self._weight(call, share)) is None:
                raise NonFiniteError
            if weight and not value.requires_grad:
                raise UsageError("ranks.step got a loss that has no gradient; compute it from the parameters")
            mean, norm = gradients.average(value, parameters, weight, self._collective, self._device, retain_graph)
            if not (math.isfinite(mean) and math.isfinite(norm)):
                what, number = ("gradient's norm", norm) if math.isfinite(mean) else ("loss", mean)
                self.skipped = f"the {what} of {names} was {number}"
                raise NonFiniteError
            norms.append(norm)
            gradients.finish(optimizers, parameters, min(1, max_grad_norm / (norm + 1e-6)) if max_grad_norm else 1)
            return mean

        try:
            if callable(loss):
                step_with_closure(optimizers, parameters, lambda: differentiate(loss()))
            else:
                differentiate(loss)
                for each in optimizers:
                    each.step()
        except NonFiniteError:
            for parameter in parameters:
                parameter.grad = None
            return None
        return norms[0]

    def mean(self, value: Value, *, share: float | None = None) -> Value:
        """Averages each element over the ranks by their shares, so the mean of a share becomes that of the batch."""
        tensor = self._tensor("mean", value)
        weight = self._weight(f"called ranks.mean on the shape {list(tensor.shape)}", share) or 0
        total = self._reduce(tensor, weight)
        if not isinstance(value, Tensor):
            return total.item()
        return total.to(value.device, value.dtype if value.is_floating_point() else torch.float32)

    def sum(self, value: Value) -> Value:
        """Adds each element up over the ranks."""
        tensor = self._tensor("sum", value)
        exchange(self._collective, f"called ranks.sum on the shape {list(tensor.shape)}", 0)
        total = self._reduce(tensor, min(self._share, 1))
        if not isinstance(value, Tensor):
            return round(total.item()) if isinstance(value, int) else total.item()
        return total.to(value.device, value.dtype if value.is_floating_point() else torch.int64)

    def gather(self, value: Tensor | float, dim: int = 0) -> Tensor:
        """Joins the ranks' tensors along `dim`, in order of rank. Their sizes may differ in that dimension alone."""
        tensor = self._tensor("gather", value)
        tensor = tensor if tensor.dim() else tensor[None]
        rows = tensor.movedim(dim, 0)[: None if self._share else 0]
        call = f"called ranks.gather on rows of the shape {list(rows.shape[1:])} and the type {rows.dtype}"
        counts = [int(count) for count in exchange(self._collective, call, len(rows))[0]]
        # Each rank fills its rows of a sum of zeros, in a type that holds its values exactly.
        is_wide = rows.dtype in (torch.float64, torch.int32, torch.int64)
        dtype = torch.float64 if is_wide else torch.float32
        joined = torch.zeros(sum(counts), *rows.shape[1:], dtype=dtype, device=self._device)
        joined[sum(counts[: self.rank]) :][: len(rows)] = rows
        if self.size > 1 and joined.numel():
            self._collective.all_reduce(joined)
        return joined.to(tensor.device, tensor.dtype).movedim(0, dim).contiguous()

    def minibatches(self, count: int, *, unrolls: bool = False) -> Iterator[Tensor]:
        """Shuffles the job's whole batch into `count` minibatches, and yields this rank's part of each.

        A part is a tensor of indices of steps in `tensor.flatten(0, 1)`, without padding. With `unrolls`, it has
        indices of whole sequences in `tensor[:, index]`. The minibatches do not depend on the number of ranks. A part
        is never empty: a rank that holds none of a minibatch gets `[0, 0]`, and has no share.
        """
        unit = 1 if unrolls else self._layout.present.shape[1]
        total, first = self._layout.batch_items * unit, self._layout.first_item * unit
        if not 1 <= count <= total:
            items = "unrolls" if unrolls else "steps"
            raise UsageError(f"ranks.minibatches got {count}, and a batch has {total} {items}; use from 1 to {total}")
        order = self._collective.permutation(self._permutations, total).numpy() - first
        self._permutations += 1
        return Minibatches(self._parts(order, count, unrolls))

    def _parts(self, order: NDArray[np.int64], count: int, unrolls: bool) -> Iterator[Tensor]:
        present, total = self._layout.present.numpy(), len(order)
        sequences, length = present.shape
        sizes, whole = present.sum(1) if unrolls else present.ravel(), self._share
        try:
            for index in range(count):
                part = order[index * total // count : (index + 1) * total // count]
                part = part[(part >= 0) & (part < len(sizes))]
                part = part[sizes[part] > 0]
                self._share = int(sizes[part].sum())
                rows = part if unrolls else part % length * sequences + part // length
                # Batch normalization needs two rows.
                yield torch.as_tensor(rows if len(rows) else [0, 0]).to(self._device, non_blocking=True)
        finally:
            self._share = whole

    def _weight(self, call: str, share: float | None) -> float | None:
        """Returns this rank's fraction of all shares, or None if no rank has a share."""
        own = self._share if share is None or not self._share else float(share)
        total = sum(exchange(self._collective, call, own)[0])
        return own / total if total else None

    def _reduce(self, tensor: Tensor, weight: float) -> Tensor:
        total = tensor.to(torch.float64, memory_format=torch.contiguous_format, copy=True)
        total = total.mul_(weight) if weight else total.zero_()
        if self.size > 1 and total.numel():
            total = total.to(self._device)
            self._collective.all_reduce(total)
        return total

    def _tensor(self, method: str, value: object) -> Tensor:
        if isinstance(value, Tensor):
            return value.detach()
        if isinstance(value, int | float):
            return torch.tensor(value, dtype=torch.float64 if isinstance(value, float) else torch.int64)
        raise UsageError(f"ranks.{method} got {describe_value(value)}, and needs a tensor or a number")


def step_with_closure(optimizers: Sequence[Optimizer], parameters: list[Tensor], closure: Callable[[], float]) -> None:
    """Takes a step that may evaluate the loss several times. If one of them is not finite, the step is undone."""
    if len(optimizers) != 1:
        raise UsageError("ranks.step takes a function as its loss only with one optimizer")
    values, state = [it.detach().clone() for it in parameters], copy.deepcopy(optimizers[0].state_dict())
    try:
        optimizers[0].step(closure)
    except NonFiniteError:
        optimizers[0].load_state_dict(state)
        for parameter, value in zip(parameters, values, strict=True):
            parameter.detach().copy_(value)
        raise
