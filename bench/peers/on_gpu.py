"""Trains on one GPU in several passes a step, and stages its state with DCP if asked to."""

import argparse
import time
from concurrent.futures import Future
from itertools import count
from typing import Any

import torch
from torch.distributed.checkpoint.staging import DefaultStager, StagingOptions

from bench.events import record
from bench.gpu import PASSES, preset_for
from bench.peers.llama import Llama
from bench.peers.trainer import Trainer


def compile_by_parts(trainer: Trainer) -> None:
    """The layers share one compiled graph, which is ready far sooner than the whole model's."""
    assert isinstance(trainer.model, Llama)
    for layer in trainer.model.layers:
        layer.compile(fullgraph=True, dynamic=False)
    loss = torch.compile(trainer.model.loss, fullgraph=True, dynamic=False)
    trainer.model.loss = loss  # type: ignore[method-assign]


def take_step(trainer: Trainer, tokens: torch.Tensor, staging: Future[Any] | None) -> float:
    """The passes run beside the staging of the last step's state, and the update waits for it."""
    trainer.optimizer.zero_grad()
    total = tokens.new_zeros((), dtype=torch.float32)
    for part in tokens.chunk(PASSES):
        loss = trainer.model(part) / PASSES
        loss.backward()
        total += loss.detach()
    if staging:
        staging.result()
    trainer.update()
    # This waits for the update too, which the stager's own stream would otherwise overtake.
    return float(total)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", choices=["cuda", "cpu"])
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--stage-every", type=int)
    arguments = parser.parse_args()

    with torch.device(arguments.device):
        trainer = Trainer(preset_for(arguments.device))
    if arguments.compile:
        compile_by_parts(trainer)
    on_gpu = arguments.device == "cuda"
    options = StagingOptions(
        use_pinned_memory=on_gpu,
        use_shared_memory=False,
        use_async_staging=True,
        use_non_blocking_copy=on_gpu,
    )
    stager = DefaultStager(options)
    staging = None
    for step in count(1):
        began = time.perf_counter()
        loss = take_step(trainer, trainer.batch(step).to(arguments.device), staging)
        if arguments.stage_every and step % arguments.stage_every == 0:
            staged = stager.stage(trainer.state_dict())
            assert isinstance(staged, Future)
            staging = staged
        record("step", step=step, loss=loss, seconds=time.perf_counter() - began)


if __name__ == "__main__":
    main()
