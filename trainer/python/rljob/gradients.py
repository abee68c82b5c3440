"""Computes the gradient of `Ranks.step`, and averages it over the ranks in one all-reduce."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.optim import Optimizer, SparseAdam

from .collective import Collective
from .host.errors import UsageError


def average(
    loss: Tensor,
    parameters: list[Tensor],
    weight: float,
    collective: Collective,
    device: torch.device,
    retain_graph: bool,
) -> tuple[float, float]:
    """Sets each parameter's `grad` to the ranks' weighted sum, and returns that sum's loss and norm.

    A parameter that no rank's loss reaches has no gradient, so its optimizer leaves it alone. A GPU is waited for once.
    """
    found: Sequence[Tensor | None] = [None] * len(parameters)
    if weight and parameters:
        found = torch.autograd.grad(loss, parameters, retain_graph=retain_graph, allow_unused=True)
        found = [None if gradient is None else gradient.to_dense() for gradient in found]
    loss = loss.detach().reshape(1).to(device)
    if collective.size == 1:
        for parameter, gradient in zip(parameters, found, strict=True):
            # Autograd may return views and shared tensors, which an optimizer must not change in place.
            parameter.grad = None if gradient is None else torch.empty_like(parameter).copy_(gradient)
        given = [parameter.grad for parameter in parameters if parameter.grad is not None]
        norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(given) if given else [loss]))
        norm_value, loss_value = torch.cat([norm[None], loss]).tolist()
    else:
        parts = [
            (torch.zeros_like(parameter) if gradient is None else gradient).reshape(-1)
            for parameter, gradient in zip(parameters, found, strict=True)
        ]
        is_reached = torch.tensor([gradient is not None for gradient in found], dtype=torch.float32)
        # Every rank must send the same type, whatever its loss has.
        tail = [(loss if weight else torch.zeros_like(loss)).float(), is_reached.to(device, non_blocking=True)]
        flat = torch.cat(parts + tail).mul_(weight)
        collective.all_reduce(torch.view_as_real(flat) if flat.is_complex() else flat)
        *pieces, totals = flat.split_with_sizes([*map(Tensor.numel, parameters), 1 + len(parameters)])
        norm = torch.linalg.vector_norm(flat[: -len(totals)])
        norm_value, loss_value, *reached = torch.cat([norm[None], totals.real]).tolist()
        for parameter, piece, count in zip(parameters, pieces, reached, strict=True):
            piece = (piece if parameter.is_complex() else piece.real).view_as(parameter)
            is_usable = piece.dtype == parameter.dtype and piece.stride() == parameter.stride()
            parameter.grad = None if not count else piece if is_usable else torch.empty_like(parameter).copy_(piece)
    if all(parameter.grad is None for parameter in parameters):
        raise UsageError("ranks.step got a loss that depends on none of the optimizer's parameters")
    return loss_value, norm_value


def finish(optimizers: Sequence[Optimizer], parameters: list[Tensor], scale: float) -> None:
    """Scales the gradient for clipping, and gives it the form that each optimizer needs."""
    if scale < 1:
        torch._foreach_mul_([parameter.grad for parameter in parameters if parameter.grad is not None], scale)
    for group in (group for each in optimizers if isinstance(each, SparseAdam) for group in each.param_groups):
        for parameter in group["params"]:
            parameter.grad = None if parameter.grad is None else parameter.grad.to_sparse(1)
