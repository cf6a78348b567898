"""Times a Job's snapshots of so many bytes and tensors, beside memcpy, and prints them as JSON."""

import ctypes
import json
import sys
import time
from collections.abc import Callable
from statistics import median

import torch

import backstay

SNAPSHOTS = 7
# A script's first step, in which the slots are faulted in.
FIRST_STEP_SECONDS = 4


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


size, tensors = map(int, sys.argv[1:])
weights = torch.nn.ParameterList(torch.rand(size // 4 // tensors) for _ in range(tensors))
copies = [torch.ones_like(each) for each in weights]
pairs = [(a.data_ptr(), b.data_ptr(), b.nbytes) for a, b in zip(copies, weights, strict=True)]
job = backstay.Job(weights=weights)
time.sleep(FIRST_STEP_SECONDS)
blocked, memcpy = [], []
for _ in range(SNAPSHOTS):
    blocked.append(seconds(job.step))
    memcpy.append(seconds(lambda: [ctypes.memmove(*pair) for pair in pairs]))
figures = {"first": blocked[0], "blocked": median(blocked[1:]), "memcpy": median(memcpy)}
with open("figures.json", "w") as file:
    json.dump(figures, file)
