"""The copy of the agent that trains on one rank. `trainer/native/src/algorithm.rs` calls it."""

import json
import math
import numbers
import zlib
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from ..agent import Batch
from ..collective import Collective, exchange
from ..ranks import Ranks, Share
from . import drift, formats, sources
from .attributes import Attributes, is_trained
from .errors import UsageError, describe_value
from .instance import Instance, seed_generators

MAX_METRICS, MAX_METRIC_NAME = 256, 100
# How many updates lie between comparisons of the attributes that the ranks' checksums leave out.
COMPARISON_INTERVAL = 50


class Training:
    def __init__(self, job: str, device: str) -> None:
        self.instance = Instance(job, device, acts=False)
        self.state, self.device = self.instance.state, self.instance.device
        modules = Attributes(self.instance.agent).modules.values()
        self.batch_norms = [
            it for it in modules if isinstance(it, nn.modules.batchnorm._NormBase) and it.track_running_stats
        ]

    def parameter_count(self) -> int:
        values = (attribute.value for attribute in self.state.attributes().data.values())
        return sum(value.numel() for value in values if is_trained(value) and value.requires_grad)

    def update(
        self,
        tensors: dict[str, Tensor],
        collective: Collective,
        *,
        first_item: int,
        batch_items: int,
        counters: tuple[int, int, int | None],
        seeds: tuple[int, int],
        needs_errors: bool,
    ) -> tuple[str | None, list[tuple[str, float]], Tensor | None, str | None]:
        """Returns why a step was skipped, the metrics, with `needs_errors` the errors as `[B, T]`, and a warning."""
        seed_generators(seeds[0], self.device)
        batch = self.make_batch(tensors, counters)
        share = Share(tensors["present"], first_item, batch_items)
        steps, mask = int(share.present.sum()), batch.mask.clone() if needs_errors else None
        ranks = Ranks(collective, self.device, share, self.state.optimizers, seeds[1])
        statistics = [buffer.clone() for buffer in self.batch_norm_buffers()]
        try:
            returned = self.instance.agent.update(batch, ranks)
        except Exception as error:
            if not steps:
                vars(error)["rljob_note"] = " (This rank had no share of the batch, so batch.mask is all false.)"
            raise
        with self.instance.locating("update"):
            metrics = read_metrics(returned, self.device)
            if needs_errors and batch.errors is None and steps:
                raise UsageError("replay.priorityExponent is above 0, so update must call batch.set_priorities(errors)")
        names = zlib.crc32(json.dumps(list(metrics)).encode())
        shares, all_names = exchange(collective, "had returned from update", steps, names)
        if collective.size > 1:
            metrics = average_metrics(metrics, collective, shares, len(set(all_names)) == 1)
            self.average_batch_norms(collective, shares)
        # An input that is not finite skips a step, and must not stay in the statistics either.
        for buffer, before in zip(self.batch_norm_buffers(), statistics, strict=True):
            buffer.copy_(torch.where(buffer.isfinite(), buffer, before))
        errors, warning = None, None
        if collective.size > 1 and counters[1] % COMPARISON_INTERVAL == 1:
            warning = drift.warning(self.state.uncompared(), collective)
        if mask is not None and batch.errors is not None:
            errors = torch.where(mask, batch.errors.to(self.device, torch.float32), math.nan).T.contiguous()
        return ranks.skipped, list(metrics.items()), errors, warning

    def make_batch(self, tensors: dict[str, Tensor], counters: tuple[int, int, int | None]) -> Batch:
        """Makes a batch of the tensors of `trainer/native/src/batch.rs`."""
        instance, rows = self.instance, tensors["observations"]
        mask, terminated, truncated, is_first = tensors["flags"]
        reward, previous_reward, weight = (column.clone() for column in tensors["numbers"])
        stored = instance.recurrent.unpack(tensors["state"]) if "state" in tensors else []
        return Batch(
            observation=instance.observations.unpack(rows[: mask.numel()].view(*mask.shape, -1)),
            action=instance.actions.unpack(tensors["actions"][0].clone()),
            reward=reward,
            next_observation=instance.observations.unpack(
                rows.index_select(0, tensors["next_rows"]).view(*mask.shape, -1)
            ),
            terminated=terminated.clone(),
            truncated=truncated.clone(),
            mask=mask.clone(),
            extras=instance.extras.nest(instance.extras.unpack(tensors["extras"].view(*mask.shape, -1))),
            state=instance.state_before(stored, is_first[0]),
            is_first=is_first.clone(),
            previous_action=instance.actions.unpack(tensors["actions"][1].clone()),
            previous_reward=previous_reward,
            weight=weight,
            env_steps=counters[0],
            updates=counters[1],
            step_limit=counters[2],
        )

    def batch_norm_buffers(self) -> list[Tensor]:
        return [buffer for module in self.batch_norms for buffer in module.buffers(recurse=False)]

    @torch.no_grad()
    def average_batch_norms(self, collective: Collective, shares: list[float]) -> None:
        """Averages the running statistics of batch normalization, which each rank has taken from its own share."""
        buffers = self.batch_norm_buffers()
        if not buffers:
            return
        weight = shares[collective.rank] / sum(shares) if any(shares) else 1 / collective.size
        flat = torch.cat([buffer.reshape(-1).double() for buffer in buffers])
        flat = flat * weight if weight else torch.zeros_like(flat)
        collective.all_reduce(flat)
        for buffer, mean in zip(buffers, flat.split_with_sizes([buffer.numel() for buffer in buffers]), strict=True):
            buffer.copy_((mean if buffer.is_floating_point() else mean.round()).view_as(buffer))

    def publish(self) -> tuple[Tensor, str]:
        return formats.to_vector(self.state.weights(self.state.attributes()), self.device)

    def save(self) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        found = self.state.attributes()
        weights = self.state.weights(found)
        weights.document["sources"] = sources.checksums()
        return formats.to_arrays(weights), formats.to_arrays(self.state.savers(found))

    def load_weights(self, arrays: dict[str, Tensor]) -> str | None:
        """Returns a warning if the code is not what the user may take it for."""
        saved, current = formats.from_arrays(arrays), sources.checksums()
        self.state.load_weights(saved)
        if changed := [
            path for path, checksum in saved.document["sources"].items() if current.get(path, checksum) != checksum
        ]:
            return f"the weights were trained with another version of {', '.join(changed)}"
        if sources.edited:
            return f"{', '.join(sources.edited)} has been edited since the run began, and the run's own copy is used"
        return None

    def load_optimizers(self, arrays: dict[str, Tensor]) -> None:
        self.state.load_savers(formats.from_arrays(arrays))

    def compared(self) -> dict[str, Tensor]:
        return {name: formats.storable(tensor).contiguous() for name, tensor in self.state.compared().items()}

    def reconcile(self, collective: Collective) -> None:
        drift.reconcile(self.state.compared(), collective)


def read_metrics(returned: object, device: torch.device) -> dict[str, float]:
    """Returns the numbers that `update` has returned, after one wait for the device. None stands for no value."""
    if not isinstance(returned, Mapping | None) or len(returned or ()) > MAX_METRICS:
        raise UsageError(f"update returned {describe_value(returned)}; return a dict of at most {MAX_METRICS} numbers")
    metrics: dict[str, Any] = {name: math.nan if value is None else value for name, value in (returned or {}).items()}
    for name, value in metrics.items():
        if not (isinstance(name, str) and 0 < len(name) <= MAX_METRIC_NAME and name.isprintable()):
            raise UsageError(f"update returned the key {name!r:.120}; use text of up to {MAX_METRIC_NAME} characters")
        if not isinstance(value, numbers.Real) and math.prod(getattr(value, "shape", [0])) != 1:
            raise UsageError(
                f"update returned {describe_value(value)} as {name!r}; return one number, such as its mean"
            )
    on_device = [name for name, value in metrics.items() if isinstance(value, Tensor) and value.device == device]
    if on_device:
        values = torch.stack([metrics[name].detach().reshape(()).double() for name in on_device]).tolist()
        metrics.update(zip(on_device, values, strict=True))
    return {name: float(value.item() if hasattr(value, "item") else value) for name, value in metrics.items()}


def average_metrics(
    metrics: dict[str, float], collective: Collective, shares: list[float], have_same_names: bool
) -> dict[str, float]:
    """Averages each metric by the shares of the ranks that have returned it."""
    names = list(metrics)
    if not have_same_names:
        lists = [json.loads(collective.broadcast_text(json.dumps(names), rank)) for rank in range(collective.size)]
        names = list(dict.fromkeys(name for each in lists for name in each))
    if not names:
        return {}
    weights = [shares[collective.rank] * (name in metrics) for name in names]
    terms = [weight and weight * metrics[name] for name, weight in zip(names, weights, strict=True)]
    totals = collective.sum(terms + weights)
    return {
        name: total / weight for name, total, weight in zip(names, totals, totals[len(names) :], strict=False) if weight
    }
