"""Trains on one rank, without checkpoints."""

import argparse
from itertools import count

from bench.events import record
from bench.peers.trainer import Trainer
from bench.presets import PRESETS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("preset", choices=PRESETS)
    parser.add_argument("--compile", action="store_true")
    arguments = parser.parse_args()

    trainer = Trainer(PRESETS[arguments.preset])
    if arguments.compile:
        trainer.model.compile(fullgraph=True, dynamic=False)
    for step in count(1):
        record("step", step=step, loss=trainer.step(trainer.batch(step)))


if __name__ == "__main__":
    main()
