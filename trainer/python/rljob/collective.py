"""The operations between ranks that the trainer provides, and the check that all ranks make the same call."""

import traceback
import zlib
from typing import Protocol

from torch import Tensor

from .host.errors import CallMismatchError, is_internal


class Collective(Protocol):
    """`trainer/native/src/collective.rs` implements this. Tensors must be contiguous, and are changed in place."""

    rank: int
    size: int

    def all_reduce(self, tensor: Tensor) -> None: ...

    def broadcast(self, tensor: Tensor, root: int) -> None: ...

    def sum(self, values: list[float]) -> list[float]: ...

    def broadcast_text(self, text: str, root: int) -> str: ...

    def final_barrier(self) -> None: ...

    def permutation(self, index: int, count: int) -> Tensor: ...


def exchange(collective: Collective, call: str, first: float, second: float = 0) -> tuple[list[float], list[float]]:
    """Returns every rank's `first` and every rank's `second`, after checking that all ranks have reached `call`.

    Each of the user's collective calls begins with this exchange, and so does the end of an update. Its size is fixed,
    so ranks that disagree find that out, where they would otherwise wait for each other.
    """
    if collective.size == 1:
        return [first], [second]
    values = [0.0] * (3 * collective.size)
    values[collective.rank :: collective.size] = [zlib.crc32(call.encode()), first, second]
    values = collective.sum(values)
    calls, firsts, seconds = (values[part * collective.size :][: collective.size] for part in range(3))
    if other := next((rank for rank, checksum in enumerate(calls) if checksum != calls[0]), None):
        frames = [frame for frame in traceback.extract_stack() if not is_internal(frame.filename)]
        place = f" at {frames[-1].filename}:{frames[-1].lineno}" if frames else ""
        reached = [f"rank {rank} {collective.broadcast_text(call + place, rank)}" for rank in (0, other)]
        collective.final_barrier()
        raise CallMismatchError(
            f"the ranks made different collective calls: {reached[0]}, while {reached[1]}. Every rank must make the "
            "same calls on `ranks` in the same order, so let no branch or loop around one depend on this rank's data; "
            "pass that data through ranks.mean or ranks.sum first"
        )
    return firsts, seconds
