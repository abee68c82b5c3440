"""A plain PyTorch training loop, the baseline of the speed checks.

Arguments: the work (`updates` or `end-to-end`), the device, the workload, the batch size, the seconds to measure, and
`none` or the backend with which torch.compile compiles the network and the loss.
"""

import json
import sys
import time
from collections.abc import Callable

import torch
from networks import ACTIONS, FEATURES, UNROLL, network
from torch import Tensor, nn

EPOCHS, MINIBATCHES, CLIP = 4, 8, 0.2

# Observations, actions and returns, all on the host.
Batch = tuple[Tensor, Tensor, Tensor]


class Trainer:
    def __init__(self, device: str, workload: str, backend: str) -> None:
        self.device, self.is_ppo, self.model = device, workload == "ppo", network(workload).to(device)
        self.optimizer = torch.optim.Adam(self.model.parameters(), 1e-4, fused=True)
        self.infer: Callable[..., Tensor] = self.model
        self.loss: Callable[..., Tensor] = self.eager_loss
        if backend != "none":
            # This mode replays CUDA graphs.
            mode = "reduce-overhead" if backend == "inductor" else None
            self.infer = torch.compile(self.infer, backend=backend, mode=mode)
            self.loss = torch.compile(self.loss, backend=backend, mode=mode)

    def collect(self, size: int) -> Batch:
        """Acts for one unroll in the task of Synthetic-v0: the action that matches a frame's brightness earns 1."""
        count = size // UNROLL
        frames = torch.empty((UNROLL, count, 4, 84, 84), dtype=torch.uint8)
        actions, returns = torch.empty((UNROLL, count, 1), dtype=torch.int64), torch.empty((UNROLL, count))
        for step in range(UNROLL):
            cues = torch.randint(0, ACTIONS, (count,))
            frames[step] = (cues * 255 // (ACTIONS - 1)).to(torch.uint8).view(-1, 1, 1, 1)
            with torch.no_grad():
                logits = self.infer(frames[step].to(self.device))[:, :-1]
            actions[step] = logits.softmax(1).multinomial(1).cpu()
            returns[step] = (actions[step, :, 0] == cues).float()
        for step in reversed(range(UNROLL - 1)):
            returns[step] += 0.99 * returns[step + 1]
        return frames.flatten(0, 1), actions.flatten(0, 1), returns.flatten()

    def eager_loss(self, observations: Tensor, actions: Tensor, returns: Tensor, old: Tensor | None = None) -> Tensor:
        """With the `old` log-probabilities of the actions, it is PPO's loss."""
        outputs = self.model(observations)
        log_probs = outputs[:, :-1].log_softmax(1)
        taken, entropy = log_probs.gather(1, actions)[:, 0], -(log_probs.exp() * log_probs).sum(1)
        errors = returns - outputs[:, -1]
        gain = taken * errors.detach()
        if old is not None:
            ratios = (taken - old).exp()
            gain = torch.minimum(ratios * errors.detach(), ratios.clamp(1 - CLIP, 1 + CLIP) * errors.detach())
        loss: Tensor = (errors**2 / 4 - gain - entropy / 100).mean()
        return loss

    def step(self, *batch: Tensor) -> Tensor:
        self.optimizer.zero_grad()
        loss = self.loss(*batch)
        torch.autograd.backward(loss)
        nn.utils.clip_grad_norm_(self.model.parameters(), 40)
        self.optimizer.step()
        return loss

    def update(self, batch: Batch) -> float:
        observations, actions, returns = (values.to(self.device) for values in batch)
        if not self.is_ppo:
            return self.step(observations, actions, returns).item()
        with torch.no_grad():
            old = self.infer(observations)[:, :-1].log_softmax(1).gather(1, actions)[:, 0]
        for _ in range(EPOCHS):
            for rows in torch.randperm(len(old)).to(self.device).chunk(MINIBATCHES):
                loss = self.step(observations[rows], actions[rows], returns[rows], old[rows])
        return loss.item()


def measure(work: str, trainer: Trainer, workload: str, size: int, seconds: float) -> dict[str, float]:
    is_flat = workload in ("ppo", "lstm")
    seen = torch.randn((size, FEATURES)) if is_flat else torch.randint(0, 256, (size, 4, 84, 84), dtype=torch.uint8)
    fixed = seen, torch.randint(0, ACTIONS, (size, 1)), torch.randn(size)

    def run_for(limit: float) -> float:
        start, updates = time.perf_counter(), 0
        while not updates or time.perf_counter() - start < limit:
            trainer.update(fixed if work == "updates" else trainer.collect(size))
            updates += 1
        return updates * size / (time.perf_counter() - start)

    # The first update compiles, and the warm-up follows it.
    run_for(0)
    run_for(seconds / 2)
    parameters = sum(array.numel() for array in trainer.model.parameters())
    return {"stepsPerSecond": run_for(seconds), "parameters": parameters}


if __name__ == "__main__":
    work, device, workload, size, seconds, backend = sys.argv[1:]
    torch.backends.cuda.matmul.allow_tf32 = True
    print(json.dumps(measure(work, Trainer(device, workload, backend), workload, int(size), float(seconds))))
