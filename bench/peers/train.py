"""Trains on one rank, without checkpoints."""

import argparse
from itertools import count

from bench.events import record
from bench.peers.trainer import Trainer
from bench.presets import PRESETS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("preset", help="such as tiny or tiny-gpt")
    parser.add_argument("--compile", action="store_true")
    arguments = parser.parse_args()

    size, _, family = arguments.preset.partition("-")
    trainer = Trainer(PRESETS[size].of_family(family))
    if arguments.compile:
        # The shapes of experts' products change with every step.
        is_static = family != "moe"
        trainer.model.compile(fullgraph=is_static, dynamic=False if is_static else None)
    for step in count(1):
        record("step", step=step, loss=trainer.step(trainer.batch(step)))


if __name__ == "__main__":
    main()
