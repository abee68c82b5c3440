"""A plain PyTorch training loop, the baseline of the speed checks.

Arguments: the work (`updates` or `end-to-end`), the device, the encoder, the batch size and the seconds to measure.
"""

import json
import sys
import time

import torch
from torch import Tensor, nn

ACTIONS = 6
UNROLL = 32

# Frames, actions and returns, all on the host.
Batch = tuple[Tensor, Tensor, Tensor]


class Residual(nn.Module):
    def __init__(self, depth: int) -> None:
        super().__init__()
        convolutions = [nn.Conv2d(depth, depth, 3, padding=1) for _ in range(2)]
        self.branch = nn.Sequential(nn.ReLU(), convolutions[0], nn.ReLU(), convolutions[1])

    def forward(self, images: Tensor) -> Tensor:
        change: Tensor = self.branch(images)
        return images + change


def network(encoder: str) -> nn.Module:
    layers: list[nn.Module] = []
    if encoder == "natureCnn":
        for filters in [(4, 32, 8, 4), (32, 64, 4, 2), (64, 64, 3, 1)]:
            layers += [nn.Conv2d(*filters), nn.ReLU()]
        features, width = 64 * 7 * 7, 512
    else:
        for inputs, depth in [(4, 16), (16, 32), (32, 32)]:
            layers += [nn.Conv2d(inputs, depth, 3, padding=1), nn.MaxPool2d(3, 2, 1), Residual(depth), Residual(depth)]
        layers.append(nn.ReLU())
        features, width = 32 * 11 * 11, 256
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(features, width), nn.ReLU(), nn.Linear(width, ACTIONS + 1))


def collect(model: nn.Module, device: str, size: int) -> Batch:
    """Acts for one unroll in the task of Synthetic-v0, where the action that matches a frame's brightness earns 1."""
    count = size // UNROLL
    frames = torch.empty((UNROLL, count, 4, 84, 84), dtype=torch.uint8)
    actions, returns = torch.empty((UNROLL, count, 1), dtype=torch.int64), torch.empty((UNROLL, count))
    for step in range(UNROLL):
        cues = torch.randint(0, ACTIONS, (count,))
        frames[step] = (cues * 255 // (ACTIONS - 1)).to(torch.uint8).view(-1, 1, 1, 1)
        with torch.no_grad():
            logits = model(frames[step].to(device).float() / 255)[:, :-1]
        actions[step] = logits.softmax(1).multinomial(1).cpu()
        returns[step] = (actions[step, :, 0] == cues).float()
    for step in reversed(range(UNROLL - 1)):
        returns[step] += 0.99 * returns[step + 1]
    return frames.flatten(0, 1), actions.flatten(0, 1), returns.flatten()


def update(model: nn.Module, optimizer: torch.optim.Optimizer, device: str, batch: Batch) -> float:
    frames, actions, returns = (values.to(device) for values in batch)
    outputs = model(frames.float() / 255)
    log_probs = outputs[:, :-1].log_softmax(1)
    taken, entropy = log_probs.gather(1, actions)[:, 0], -(log_probs.exp() * log_probs).sum(1)
    errors = returns - outputs[:, -1]
    terms = -taken * errors.detach() + errors**2 / 4 - entropy / 100
    optimizer.zero_grad()
    (loss := terms.mean()).backward()
    nn.utils.clip_grad_norm_(model.parameters(), 40)
    optimizer.step()
    return float(loss.item())


def measure(work: str, device: str, encoder: str, size: int, seconds: float) -> dict[str, float]:
    model = network(encoder).to(device)
    optimizer = torch.optim.Adam(model.parameters(), 1e-4)
    frames = torch.randint(0, 256, (size, 4, 84, 84), dtype=torch.uint8)
    fixed = frames, torch.randint(0, ACTIONS, (size, 1)), torch.randn(size)

    def run_for(limit: float) -> float:
        start, updates = time.perf_counter(), 0
        while not updates or time.perf_counter() - start < limit:
            update(model, optimizer, device, fixed if work == "updates" else collect(model, device, size))
            updates += 1
        return updates * size / (time.perf_counter() - start)

    run_for(seconds / 2)
    return {"stepsPerSecond": run_for(seconds), "parameters": sum(array.numel() for array in model.parameters())}


if __name__ == "__main__":
    work, device, encoder, size, seconds = sys.argv[1:]
    print(json.dumps(measure(work, device, encoder, int(size), float(seconds))))
