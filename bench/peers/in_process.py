"""Runs the resumable job under NVRx's in-process restart, with spare ranks and short intervals.

This process hosts the store, which NVRx would put in rank 0, so that any rank may be killed.

By default each restart builds its model, and the spare has only made its imports. With --warm the
script does all that it can ahead of the fault: every process, the spare too, builds the model once
and trains a step, then freezes its heap so that NVRx's garbage collections have little to visit.

With --timeout, a rank that runs no Python for that long is killed. Its peers wait for it in Gloo,
which NVRx can't interrupt, so their collectives give up after half of that, or they would be too.
"""

import argparse
import gc
import multiprocessing
import os
from datetime import timedelta
from importlib import import_module
from typing import Any

import torch.distributed as dist

from bench.peers import resumable
from bench.peers.trainer import Trainer
from bench.presets import MODELS, Preset

# By name, because the package has no types and may be absent where the types are checked.
inprocess = import_module("nvidia_resiliency_ext.inprocess")

INTERVAL = timedelta(milliseconds=20)


def restarter(ranks: int, timeout: timedelta | None) -> Any:
    limits = {"soft_timeout": timeout * 0.9, "hard_timeout": timeout} if timeout else {}
    assignment = inprocess.rank_assignment
    return inprocess.Wrapper(
        rank_assignment=inprocess.Compose(
            assignment.MaxActiveWorldSize(ranks), assignment.ShiftRanks()
        ),
        # The monitor looks at its rank only if the watchdog has been silent for this long.
        monitor_process_interval=INTERVAL / 2,
        monitor_thread_interval=INTERVAL,
        progress_watchdog_interval=INTERVAL,
        heartbeat_interval=INTERVAL,
        last_call_wait=timedelta(0),
        termination_grace_time=timedelta(0),
        **limits,
    )


def warmed_up(preset: Preset) -> Trainer:
    trainer = Trainer(preset)
    trainer.step(trainer.batch(0))
    gc.freeze()
    return trainer


def run_rank(
    rank: int, ranks: int, preset: Preset, warm: bool, timeout: timedelta | None, every: int
) -> None:
    os.environ["RANK"] = str(rank)
    kept = warmed_up(preset) if warm else None

    def attempt(call: inprocess.CallWrapper = None) -> None:  # type: ignore[name-defined]
        resumable.train(
            kept or Trainer(preset),
            call.iteration,
            resumable.Checkpoints(every),
            timeout and timeout / 2,
        )

    restarter(ranks, timeout)(attempt)()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("preset", choices=MODELS)
    parser.add_argument("--ranks", type=int, required=True)
    parser.add_argument("--spares", type=int, default=1)
    parser.add_argument("--every", type=int, default=1)
    parser.add_argument("--warm", action="store_true")
    parser.add_argument("--timeout", type=lambda text: timedelta(seconds=float(text)))
    arguments = parser.parse_args()

    store = dist.TCPStore(  # type: ignore[attr-defined]
        os.environ["MASTER_ADDR"], 0, is_master=True, wait_for_workers=False
    )
    os.environ["MASTER_PORT"] = str(store.port)
    os.environ["WORLD_SIZE"] = str(arguments.ranks + arguments.spares)
    os.environ["TORCHELASTIC_USE_AGENT_STORE"] = "True"  # Rank 0 is then a client of the store.
    job = (arguments.ranks, MODELS[arguments.preset], arguments.warm, arguments.timeout)
    spawn = multiprocessing.get_context("spawn")
    processes = [
        spawn.Process(target=run_rank, args=(rank, *job, arguments.every))
        for rank in range(arguments.ranks + arguments.spares)
    ]
    for process in processes:
        process.start()
    for process in processes:
        process.join()


if __name__ == "__main__":
    main()
