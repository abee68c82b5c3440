"""Runs each misuse of a GPU and its correct version in separate processes. Prints their statuses and logs."""

import ctypes
import json
import os
import resource
import sys
import tempfile
import traceback
from pathlib import Path

import torch

MIB = 1 << 20


def ones(device=0, count=4):
    return torch.ones(count, device=f"cuda:{device}")


def two_gpus(right):
    other = ones(1)
    assert (ones(0) + (other.to(0) if right else other)).sum().item() == 8


def host_and_gpu(right):
    assert (ones() * (torch.tensor(2.0) if right else torch.full([4], 2.0))).sum().item() == 8


def host_read(right):
    values = ones().cpu() if right else ones()
    assert ctypes.c_float.from_address(values.data_ptr()).value == 1


def read_after_write(right):
    values, other = ones(), torch.cuda.Stream()
    if right:
        other.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(other):
        assert values.sum().item() == 4


def write_after_read(right):
    values, other = ones(count=8), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(other):
        values[:4].sum()
    values[4 if right else 3 :].zero_()
    torch.cuda.synchronize()


def early_free(right):
    values, other = ones(), torch.cuda.Stream()
    other.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(other):
        values.sum()
    if right:
        values.record_stream(other)
    del values
    ones()


def pinned_reuse(right):
    staging = torch.ones(4).pin_memory()
    values = staging.to(0, non_blocking=True)
    if right:
        torch.cuda.synchronize()
    staging.zero_()
    assert values.sum().item() == 4


def early_read_of_a_download(right):
    values = ones().to("cpu", non_blocking=True)
    if right:
        torch.cuda.synchronize()
    assert values.sum().item() == 4, f"the host read {values[0]}"


def budget(right):
    torch.cuda.set_per_process_memory_fraction(64 * MIB / torch.cuda.mem_get_info()[1])
    torch.empty((48 if right else 80) * MIB, dtype=torch.uint8, device=0)


def broken_gpu(right):
    values = ones(2)
    Path(os.environ["FAKE_CUDA_FAULTS"], f"gpu{3 if right else 2}-break-in-kernel").touch()
    assert values.sum().item() == 4


def cudnn(right):
    torch.backends.cudnn.enabled = not right
    weights = [torch.ones(12, 4, device=0)] * 2
    torch.gru(ones().view(1, 1, 4), ones().view(1, 1, 4), weights, False, 1, 0.0, False, False, False)


def counts(right):
    values = torch.ones(1000).pin_memory().to(0, non_blocking=True)
    (values + values)[:100].to(1)[:10].cpu()


def run(case, right):
    with tempfile.TemporaryFile("w+") as log, tempfile.TemporaryDirectory() as faults:
        if not (child := os.fork()):
            os.dup2(log.fileno(), 2)
            os.environ.update(FAKE_CUDA_FAULTS=faults, FAKE_CUDA_TRACE="1")
            try:
                case(right)
            except Exception:
                traceback.print_exc()
                sys.stderr.flush()
                os._exit(1)
            os._exit(0)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        log.seek(0)
        return {"status": status, "log": log.read()}


resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
cases = [two_gpus, host_and_gpu, host_read, read_after_write, write_after_read, early_free, pinned_reuse]
cases += [early_read_of_a_download, budget, broken_gpu, cudnn, counts]
print(json.dumps({case.__name__: {"wrong": run(case, False), "right": run(case, True)} for case in cases}))
