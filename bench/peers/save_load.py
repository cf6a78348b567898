"""Saves fp32 weights and Adam moments durably, loads them cold, and prints the times as JSON."""

import argparse
import contextlib
import json
import os
import shutil
import time
from collections.abc import Callable
from concurrent.futures import Future
from importlib import import_module
from pathlib import Path
from types import ModuleType

import torch
from safetensors.torch import load_file, save_file
from torch.distributed.checkpoint import state_dict_loader, state_dict_saver
from torch.distributed.checkpoint.filesystem import FileSystemWriter
from torch.distributed.checkpoint.staging import DefaultStager, StagingOptions

State = dict[str, torch.Tensor]
FOLDER = Path("saved")
FILE = FOLDER / "state"


def flush(evict: bool = False) -> None:
    for path in [*FOLDER.rglob("*"), FOLDER]:
        descriptor = os.open(path, os.O_RDONLY)
        os.fsync(descriptor)
        if evict:
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
        os.close(descriptor)


def fill(state: State, loaded: State) -> None:
    for name, tensor in state.items():
        tensor.copy_(loaded[name])


def ours() -> ModuleType:
    return import_module("backstay.storage")


def cpu_seconds() -> float:
    """Of this process, and of any that saves for it. Those share its folder."""
    total = time.process_time()
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (process / "comm").read_text() == "backstay\n" and (process / "cwd").samefile("."):
                ticks = (process / "stat").read_text().split()[13:15]
                total += sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")
    return total


def methods() -> dict[str, tuple[Callable[[State], object], Callable[[State], object]]]:
    """How each saves, and how it loads into tensors that exist."""
    stager = DefaultStager(StagingOptions(False, False, False, False))

    def dcp(state: State) -> None:
        state_dict_saver.save(state, storage_writer=FileSystemWriter(FOLDER, thread_count=2))

    def dcp_async(state: State) -> object:
        writer = FileSystemWriter(FOLDER)
        return state_dict_saver.async_save(state, storage_writer=writer, async_stager=stager)

    def dcp_load(state: State) -> None:
        state_dict_loader.load(state, checkpoint_id=FOLDER)

    torch.serialization.set_crc32_options(False)
    return {
        "dcp": (dcp, dcp_load),
        "dcp-async": (dcp_async, dcp_load),
        "backstay": (lambda s: ours().save(s, FOLDER), lambda s: ours().load(s, FOLDER)),
        "torch": (lambda s: torch.save(s, FILE), lambda s: fill(s, torch.load(FILE, mmap=True))),
        "safetensors": (lambda s: save_file(s, FILE), lambda s: fill(s, load_file(FILE))),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("method", choices=methods())
    parser.add_argument("bytes", type=int)
    parser.add_argument("tensors", type=int)
    arguments = parser.parse_args()
    save, load = methods()[arguments.method]
    count = arguments.bytes // 4 // arguments.tensors
    state = {f"layers.{index}": torch.rand(count) for index in range(arguments.tensors)}

    figures: dict[str, float] = {}
    for name in ("first", "durable"):
        shutil.rmtree(FOLDER, ignore_errors=True)
        FOLDER.mkdir()
        flush()
        cpu, began = cpu_seconds(), time.perf_counter()
        pending = save(state)
        figures["blocked"] = time.perf_counter() - began
        if isinstance(pending, Future):
            pending.result()
        flush()
        figures |= {name: time.perf_counter() - began, "cpu": cpu_seconds() - cpu}

    restored = {name: torch.ones(count) for name in state}
    for name in ("first_restore", "restore"):
        flush(evict=True)
        began = time.perf_counter()
        load(restored)
        figures[name] = time.perf_counter() - began
    assert all(torch.equal(restored[name], state[name]) for name in state)
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
