"""C8: the persistent size of trained state, and the speed of compressing it on one core.

The state is that of preset `tiny` after 200 steps on this project's own sources. The size is that
of the files over that of the tensors. The peer is plain zstd at level 1 on the same chunks.
"""

from dataclasses import replace
from functools import cache

from bench.job import ROOT, Command
from bench.programs import Figures, figures_of, find, library, run_in
from bench.results import BACKSTAY, Comparison, Goal, Unit
from bench.settings import Settings
from bench.turns import take_turns

STEPS = 200
PLAIN = "plain zstd"


def measure(settings: Settings) -> list[Comparison]:
    @cache
    def trained() -> str:
        sources = sorted(ROOT.glob("ckpt/*.cc")) + sorted(ROOT.glob("runtime/*/*.cc"))
        (settings.scratch / "text").write_bytes(b"".join(path.read_bytes() for path in sources))
        flags = ["--model=tiny", "--data-path=text", f"--max-steps={STEPS}", "--keep=1"]
        flags += ["--job-name=trained", "--persistent-ckpt-dir=."]
        run_in(settings.scratch, Command([find(settings.backstay), "train", *flags], {}))
        return str(settings.scratch / "trained")

    def run(_: int) -> Figures:
        return figures_of(library(settings, "codec", trained()), settings.scratch)

    outcome = take_turns("C8", {BACKSTAY: run}, settings.repeats)[BACKSTAY]

    def compare(case: str, unit: Unit, key: str, goal: Goal) -> Comparison:
        plain = replace(outcome.figure(lambda run: run[f"plain_{key}"]), contender=PLAIN)
        return Comparison(case, unit, [plain], outcome.figure(lambda run: run[key]), [goal])

    return [
        compare("persistent size", Unit.FRACTION, "size", Goal("at most 85%", 0.85)),
        compare("speed on one core", Unit.BYTES_PER_SECOND, "rate", Goal("1.5 GB/s", 1.5e9)),
    ]
