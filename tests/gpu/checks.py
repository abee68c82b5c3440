"""The GPU checks. Each returns a description of its result, or raises FailedError with that description."""

import json
import os
import shlex
import shutil
import signal
import sys
from collections.abc import Callable
from pathlib import Path

from harness import BUNDLE, Harness, Spec, require
from speed import images_speed, update_speed, world_model

PARITY_TOLERANCES = {"f32": 1e-4, "f64": 1e-7, "acting": 1e-3, "priorities": 1e-3}
# Errors relative to the gradient's norm. Rounding flips some ReLUs, so the error is near the square root of each type's
# precision.
CONVOLUTION_TOLERANCES = {"f32": 3e-3, "tf32": 6e-2, "bf16": 2e-1}
BUDGET_BYTES = 3 << 29
# NCCL refuses two ranks on one GPU of one host, so each rank claims a different host and connects over loopback.
LOOPBACK = {"NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1"}


def within(found: dict[str, float], tolerances: dict[str, float]) -> str:
    result = ", ".join(f"{name} {found[name]:.1e} (at most {limit})" for name, limit in tolerances.items())
    return require(all(found[name] <= limit for name, limit in tolerances.items()), result)


def parity(harness: Harness) -> str:
    return within(harness.start_check("parity", "parity", BUNDLE / "encoder.pt").json(), PARITY_TOLERANCES)


def copy_stream(harness: Harness) -> str:
    found = harness.start_check("uploads", "uploads", 128 if harness.small else 4096).json()
    result = f"{found['wrong']} of {found['uploads']} uploads were wrong, {found['bytes'] >> 20} MiB in all"
    return require(found["wrong"] == 0, result)


def convolutions(harness: Harness) -> str:
    harness.need_gpus(1)
    found = {name: harness.start_check(name, "convolutions", name).json()["error"] for name in CONVOLUTION_TOLERANCES}
    result = within(found, CONVOLUTION_TOLERANCES)
    # A precision setting with no effect would give the error of the next higher one. TF32 needs compute capability 8.
    has_tf32 = harness.gpus[0]["capability"]["major"] >= 8
    return require(found["tf32"] < found["bf16"] and (found["f32"] < found["tf32"] or not has_tf32), result)


def all_reduce(harness: Harness) -> str:
    store = harness.folder / "store"
    store.mkdir()
    ranks = [
        harness.start_check(f"rank-{rank}", "all-reduce", rank, store, NCCL_HOSTID=f"host-{rank}", **LOOPBACK)
        for rank in range(2)
    ]
    rate = min(rank.json()["bytesPerSecond"] for rank in ranks)
    return f"two ranks on one device, over loopback: {rate / 1e6:,.0f} MB/s"


def solve(harness: Harness, spec: Spec) -> str:
    stop = {"meanReturn": 150 if harness.small else 475, "envSteps": 3_000_000}
    summary = harness.job("job", {"stop": stop, "actors": {"envsPerActor": 64}} | spec).summary()
    result = "return {meanReturn:.0f} after {envSteps:,} steps and {wallSeconds:.0f} s; {weightChecksums}"
    return require(summary["reason"] == "MeanReturnReached", result.format(**summary))


def cartpole(harness: Harness) -> str:
    return solve(harness, {})


def two_gpus(harness: Harness) -> str:
    harness.need_gpus(2)
    return solve(harness, {"algorithm": {"ppo": {}}, "learners": {"gpus": 2}, "inference": {"gpuIndices": [0, 1]}})


def actor_inference(harness: Harness) -> str:
    harness.need_gpus(1)
    actors = {"replicas": 1, "envsPerActor": 128, "gpus": 0.25, "gpuIndices": [0]}
    return solve(harness, {"actors": actors, "inference": {"location": "actor"}})


def own_encoder(harness: Harness) -> str:
    for precision in ["f32", "bf16"]:
        model = {"encoderFile": str(BUNDLE / "encoder.pt")}
        job = harness.job(
            precision, {"model": model, "training": {"precision": precision}, "stop": {"envSteps": 10240}}
        )
        summary = job.summary()
        require(summary["skippedUpdates"] == 0, f"{summary['skippedUpdates']} updates were skipped in {precision}")
        warnings = [line for line in job.log("learner-0").splitlines() if "Warning" in line]
        require(not warnings, f"libtorch warned in {precision}: {warnings[:3]}")
    return f"BatchNorm, dropout, an LSTM and a GRU made {summary['updates']} updates in f32 and in bf16"


def learn_from_replay(harness: Harness, algorithm: Spec) -> str:
    """The action that matches the observation earns 1, so random play earns 4 per episode and the best is 8."""
    spec = {
        "environment": {"id": "Synthetic-v0", "kwargs": {"episodeSteps": 8}},
        "algorithm": algorithm,
        "model": {"hidden": [32]},
        "training": {"unrollLength": 8, "batchSize": 128, "learningRate": 3e-3},
        "replay": {"minSize": 256, "samplesPerInsert": 4},
        "actors": {"replicas": 1, "envsPerActor": 16},
        "stop": {"meanReturn": 7, "envSteps": 100_000},
    }
    summary = harness.job("job", spec).summary()
    result = "a return of {meanReturn:.1f} out of 8 after {envSteps:,} steps and {updates:,} updates".format(**summary)
    return require(summary["reason"] == "MeanReturnReached" and summary["skippedUpdates"] == 0, result)


def sac(harness: Harness) -> str:
    """Solving Pendulum takes too long, so this only requires one finite update for each step after the first 256."""
    updates = 64 if harness.small else 1024
    spec = {
        "environment": {"id": "Pendulum-v1"},
        "algorithm": {"sac": {}},
        "training": {"unrollLength": 16, "batchSize": 64},
        "replay": {"minSize": 256, "samplesPerInsert": 64},
        "stop": {"envSteps": 256 + updates},
    }
    summary = harness.job("job", spec).summary()
    result = "{updates:,} updates on Pendulum, of which {skippedUpdates} were skipped".format(**summary)
    return require(summary["updates"] == updates and summary["skippedUpdates"] == 0, result)


def python_agents(harness: Harness) -> str:
    """PPO and DQN in Python learn the task of `learn_from_replay`. PPO trains on two GPUs where there are two."""
    ppo = {"factory": "ppo:PPO", "kwargs": {"discount": 0.5, "learning_rate": 3e-3, "epochs": 2, "minibatches": 2}}
    dqn = {"factory": "dqn:DQN", "kwargs": {"discount": 0.5, "learning_rate": 3e-3, "epsilon_steps": 1000, "width": 32}}
    two_ranks = {"learners": {"gpus": 2}, "inference": {"device": "sharedGpu"}} if len(harness.gpus) > 1 else {}
    replay = {"replay": {"minSize": 256, "samplesPerInsert": 4, "priorityExponent": 0.5}}
    results = []
    jobs: list[tuple[str, Spec, Spec]] = [("ppo", ppo, two_ranks), ("dqn", dqn, replay)]
    for name, agent, fields in jobs:
        spec = {
            "environment": {"id": "Synthetic-v0", "kwargs": {"episodeSteps": 8}},
            "algorithm": {"python": agent},
            "training": {"unrollLength": 8, "batchSize": 128},
            "actors": {"replicas": 1, "envsPerActor": 16},
            "stop": {"meanReturn": 7, "envSteps": 100_000},
        }
        variables = {"PYTHONPATH": str(BUNDLE / "python"), "RLJOB_PYTHON": sys.executable}
        summary = harness.job(name, {**spec, **fields}, None, **variables).summary()
        results.append(f"{name} has {summary['meanReturn']:.1f} out of 8 after {summary['envSteps']:,} steps")
        require(summary["reason"] == "MeanReturnReached" and summary["skippedUpdates"] == 0, results[-1])
    return "; ".join(results)


def rljob_with_a_host_for_each_learner(harness: Harness, learners: int) -> Path:
    """Returns a copy of rljob whose trainer lists the first GPU once per learner and records learners' process ids."""
    folder = harness.folder / "hosts"
    folder.mkdir()
    machine = harness.machine | {"gpus": harness.machine["gpus"] | {"devices": harness.gpus[:1] * learners}}
    trainer = folder / "rljob-trainer"
    trainer.write_text(
        "#!/bin/sh\n"
        f'[ "$1" != inspect ] || exec printf %s {shlex.quote(json.dumps(machine))}\n'
        f'[ "$1" != learner ] || echo $$ >>{shlex.quote(str(folder / "learners"))}\n'
        f'NCCL_HOSTID=host-$$ exec {shlex.quote(str(BUNDLE / "rljob-trainer"))} "$@"\n'
    )
    trainer.chmod(0o755)
    return Path(shutil.copy(BUNDLE / "rljob", folder))


def healing(harness: Harness) -> str:
    harness.need_gpus(1)
    rljob = rljob_with_a_host_for_each_learner(harness, 3)
    learners = {"replicas": 3, "gpus": 1, "gpuMemoryFraction": 0.25, "nccl": LOOPBACK}
    # PPO's ranks spend most of their time in all-reduces, so the kill is likely to land in one.
    spec = {
        "algorithm": {"ppo": {}},
        "learners": learners,
        "stop": {"meanReturn": 150, "envSteps": 500_000},
        "backoffLimit": 1,
    }
    first_gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    variables = {"CUDA_VISIBLE_DEVICES": ",".join([first_gpu] * 3), "RUST_LOG": "info,rljob_learner=debug"}
    try:
        job = harness.job("job", spec, [rljob], **variables)
        job.program.wait_until("3 updates", lambda: job.log("learner-0").count(" updated ") >= 3)
        os.kill(int(rljob.with_name("learners").read_text().split()[0]), signal.SIGKILL)
        summary = job.summary()
    finally:
        rljob.unlink()
    checksums, restarts = summary["weightChecksums"], summary["learnerRestarts"]
    logs = [job.log(f"learner-{index}") for index in range(3)]
    healed = sum("adopted the state of a live rank" in log for log in logs)
    causes = [line.partition("was lost: ")[2][:80] for log in logs for line in log.splitlines() if "re-forming" in line]
    # Ranks that all adopted corrupt weights would have equal checksums too, but would not go on to learn.
    has_learned = summary["reason"] == "MeanReturnReached" and summary["skippedUpdates"] == 0
    result = f"{healed} of 3 ranks healed after {causes}; return {summary['meanReturn']:.0f}; {checksums}"
    return require(restarts == 1 and healed == 3 and has_learned and checksums == checksums[:1] * 3, result)


def out_of_memory(harness: Harness) -> str:
    """One layer's activations for the whole batch take two thirds of the budget."""
    harness.need_gpus(1)
    shrink = 4 if harness.small else 1
    budget, steps = BUDGET_BYTES // shrink, 65536 // shrink
    spec: Spec = {
        "model": {"hidden": [4096], "activation": "relu"},
        "training": {"batchSize": steps},
        "learners": {"gpus": 1, "gpuMemoryFraction": budget / harness.gpus[0]["memoryBytes"]},
        "actors": {"envsPerActor": 512},
        "stop": {"envSteps": 2 * steps},
    }
    micro_batch_size = harness.job("job", spec).summary().get("microBatchSize")
    return require(
        bool(micro_batch_size),
        f"in {budget >> 20} MiB, a batch of {steps:,} steps trained {micro_batch_size} at a time",
    )


def images_learn(harness: Harness) -> str:
    """The action that matches a frame's brightness earns 1, so random play earns 4 per episode and the best is 8."""
    side = 36 if harness.small else 84
    environment = {"id": "Synthetic-v0", "kwargs": {"observationShape": [4, side, side], "episodeSteps": 8}}
    training = {"precision": "bf16", "unrollLength": 8, "batchSize": 256}
    spec = {"environment": environment, "training": training, "stop": {"meanReturn": 7.5, "envSteps": 500_000}}
    summary = harness.job("job", spec).summary()
    result = "in bf16, a return of {meanReturn:.1f} out of 8 after {envSteps:,} steps".format(**summary)
    return require(summary["reason"] == "MeanReturnReached", result)


# A fault in NCCL would hang these checks, so each gets half of the usual time limit.
MAY_HANG = {"all-reduce", "healing"}
# The checks in the order that they run: correctness first, then speed.
CHECKS: dict[str, Callable[[Harness], str]] = {
    "parity": parity,
    "copy-stream": copy_stream,
    "convolutions": convolutions,
    "all-reduce": all_reduce,
    "healing": healing,
    "cartpole": cartpole,
    "two-gpus": two_gpus,
    "actor-inference": actor_inference,
    "own-encoder": own_encoder,
    "dqn": lambda harness: learn_from_replay(harness, {"dqn": {"discount": 0.5, "epsilonSteps": 1000}}),
    "r2d2": lambda harness: learn_from_replay(harness, {"r2d2": {"discount": 0.5, "nSteps": 1}}),
    "sac": sac,
    "python-agents": python_agents,
    "out-of-memory": out_of_memory,
    "images-learn": images_learn,
    "images-speed": images_speed,
    "nature-cnn-speed": lambda harness: update_speed(harness, "natureCnn", ["graphs"]),
    "ppo-speed": lambda harness: update_speed(harness, "ppo", ["graphs", "queued-steps"]),
    "lstm-speed": lambda harness: update_speed(harness, "lstm", ["graphs", "cudnn-rnn"]),
    "resnet-speed": lambda harness: update_speed(harness, "impalaResnet", ["graphs"]),
    "dreamer": lambda harness: world_model(harness, "dreamer"),
    "director": lambda harness: world_model(harness, "director"),
}
