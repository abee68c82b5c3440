"""Measures how many Atari steps a learner handles in a second of one core, with a network that costs almost nothing.

On the stand-in for CUDA, receiving and batching have threads to themselves, as they do beside a real GPU. On a CPU, the
figure for the whole learner includes converting each stack of frames to floats twice, which a GPU would do.
"""

import json
import os
import statistics
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import gymnasium
import numpy as np
from runs import ROOT
from torch import Tensor, nn
from watch import process_tree, watch

sys.path.insert(0, str(ROOT / "trainer/python"))
import rljob

SHAPE, ROUNDS, WARM_UP_LINES, WINDOW_LINES = (4, 84, 84), 3, 3, 6
# The threads of a learner whose work is the device's, or the stand-in's.
DEVICE_THREADS = ("rank", "inference", "pt_autograd")


class FewPixels(nn.Module):
    def forward(self, frames: Tensor) -> Tensor:
        return frames[:, :, 0, 0] / 255


def thread_times(pid: int) -> Counter[str]:
    """Returns the time on a core of a process's threads, in nanoseconds, by their names."""
    times: Counter[str] = Counter()
    for thread in Path(f"/proc/{pid}/task").iterdir():
        times[(thread / "comm").read_text().strip()] += int((thread / "schedstat").read_text().split()[0])
    return times


def measure(manifest: Path, gpus: int) -> dict[str, float]:
    """Returns the steps for each second on a core."""
    libraries = f"LD_LIBRARY_PATH={ROOT / 'target/fake-cuda'}:{os.environ.get('LD_LIBRARY_PATH', '')}"
    command = [os.environ.get("RLJOB", str(ROOT / "target/release/rljob")), "run", str(manifest), "--output={}/run"]
    with watch(["env", libraries, *command, f"--set=learners.gpus={gpus}"], 120) as run:
        samples, metrics = [], run.folder / "run/metrics.jsonl"
        for count in [WARM_UP_LINES, WARM_UP_LINES + WINDOW_LINES]:
            while len(lines := metrics.read_text().split("\n")[:-1] if metrics.exists() else []) < count:
                if run.process.poll() is not None:
                    raise SystemExit(f"the job ended early: {run.process.stdout and run.process.stdout.read()}")
                time.sleep(0.01)
            pids = process_tree(run.process.pid)
            learner = next(pid for pid in pids if Path(f"/proc/{pid}/cmdline").read_bytes().endswith(b"\0learner\0"))
            samples.append((json.loads(lines[-1])["envSteps"], thread_times(learner)))
    steps, times = samples[1][0] - samples[0][0], samples[1][1] - samples[0][1]
    if not gpus:
        return {"the whole learner on a CPU": steps / times.total() * 1e9}
    others = sum(spent for name, spent in times.items() if not name.startswith((*DEVICE_THREADS, "serving")))
    return {"receiving": steps / others * 1e9, "batching": steps / times["serving"] * 1e9}


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        encoder, manifest = Path(folder, "encoder.pt"), Path(folder, "job.json")
        rljob.save_encoder(FewPixels(), gymnasium.spaces.Box(0, 255, SHAPE, np.uint8), str(encoder))
        kwargs = {"observationShape": SHAPE, "stacksFrames": True, "actions": 6, "episodeSteps": 1000}
        spec = {
            "environment": {"id": "Synthetic-v0", "kwargs": kwargs},
            "model": {"encoderFile": str(encoder)},
            "training": {"batchSize": 2048, "microBatchSize": 64},
            "inference": {"location": "learner"},
            "actors": {"replicas": 1, "envsPerActor": 128},
            "stop": {"seconds": 100},
        }
        header = {"apiVersion": "rljob.dev/v1alpha1", "kind": "RLJob", "metadata": {"name": "frames"}}
        manifest.write_text(json.dumps(header | {"spec": spec}))
        rounds = [measure(manifest, gpus=1) | measure(manifest, gpus=0) for _ in range(ROUNDS)]
    for name in rounds[0]:
        rates = [results[name] for results in rounds]
        print(f"{name}: {statistics.median(rates):,.0f} steps a core-second ({min(rates):,.0f} to {max(rates):,.0f})")


if __name__ == "__main__":
    main()
