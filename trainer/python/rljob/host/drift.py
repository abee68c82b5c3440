"""Finds the tensors in which the ranks' copies of an agent differ."""

import json
import math
import zlib

import torch
from torch import Tensor

from ..collective import Collective
from .errors import DriftError
from .packing import as_bytes

# Processors, GPUs and numbers of threads round an optimizer's step differently. Within this fraction of a tensor's
# largest value, a difference is taken for rounding.
ROUNDING = 1e-5
MAX_NAMED = 3


def reconcile(tensors: dict[str, Tensor], collective: Collective) -> None:
    """Gives all ranks the values of rank 0 where they differ only by rounding, and raises if they differ by more."""
    on_host = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
    own = {name: [zlib.crc32(as_bytes(it).numpy().data), str(it.dtype), list(it.shape)] for name, it in on_host.items()}
    tables = [json.loads(collective.broadcast_text(json.dumps(own), rank)) for rank in range(collective.size)]
    problems: list[str] = []
    for name in dict.fromkeys(name for table in tables for name in table):
        entries = [table.get(name, [None]) for table in tables]
        if other := next((rank for rank, entry in enumerate(entries) if entry[1:] != entries[0][1:]), None):
            problems.append(f"{name} is missing or has another shape on rank {other} or on rank 0")
        elif any(entry != entries[0] for entry in entries):
            reference = on_host[name].clone()
            collective.broadcast(as_bytes(reference), 0)
            gaps = [0.0] * collective.size
            gaps[collective.rank] = largest(reference.double() - on_host[name].double())
            gap, other = max((gap, rank) for rank, gap in enumerate(collective.sum(gaps)))
            is_writable = reference.is_floating_point() and not name.startswith("the learning rate")
            if is_writable and math.isfinite(gap) and gap <= ROUNDING * largest(reference):
                tensors[name].copy_(reference)
            else:
                problems.append(f"{name} differs by {gap:.3g} between rank 0 and rank {other}")
    if problems:
        collective.final_barrier()
        more = f", and {len(problems) - MAX_NAMED} more tensors differ" if len(problems) > MAX_NAMED else ""
        raise DriftError(
            f"the ranks have drifted apart: {'; '.join(problems[:MAX_NAMED])}{more}. Pass what is computed from a "
            "batch through ranks.mean, ranks.sum or ranks.gather, and train only with ranks.step. List a tensor that "
            "is meant to differ in the class attribute `transient`"
        )


def warning(checksums: dict[str, int], collective: Collective) -> str | None:
    """Names the attributes whose `checksums` differ between ranks. They may be a rank's own, such as its last loss."""
    tables = [json.loads(collective.broadcast_text(json.dumps(checksums), rank)) for rank in range(collective.size)]
    names = dict.fromkeys(name for table in tables for name in table)
    differing = [name for name in names if any(table.get(name) != tables[0].get(name) for table in tables)]
    if not differing:
        return None
    return (
        f"the ranks differ in {', '.join(differing[:MAX_NAMED])}. Pass what is computed from a batch through "
        "ranks.mean, ranks.sum or ranks.gather, or list what is meant to differ in the class attribute `transient`"
    )


def largest(tensor: Tensor) -> float:
    return float(torch.nan_to_num(tensor.double().abs(), nan=math.inf, posinf=math.inf).max())
