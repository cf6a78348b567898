"""T2: tokens per second on one GPU, in bf16, for a Llama of a billion parameters.

The peers save nothing, and Backstay keeps its default checkpointing. A token counts as six
operations for each weight of a product, plus causal attention; nothing that is recomputed counts.
"""

import subprocess
from statistics import fmean

from bench import gpu
from bench.events import step_seconds
from bench.job import Run
from bench.presets import Preset
from bench.results import BACKSTAY, Comparison, Goal, Unit, times_better
from bench.settings import Settings
from bench.turns import take_turns

WARM_UP_STEPS = 3
STEPS = WARM_UP_STEPS + 6
# Dense bf16 operations a second, from NVIDIA's data sheets. The first name that matches counts.
PEAKS = {
    "H100 PCIe": 756e12,
    "H100 NVL": 835e12,
    "H200 NVL": 835e12,
    "H100": 989e12,
    "H200": 989e12,
    "A100": 312e12,
}


def operations_per_token(preset: Preset) -> int:
    layer = preset.hidden * (4 * preset.hidden + 3 * preset.ffn + preset.sequence)
    return 6 * (preset.layers * layer + preset.vocabulary * preset.hidden)


def peak_operations() -> float | None:
    try:
        query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
        names = subprocess.check_output(query, text=True)
    except (OSError, subprocess.CalledProcessError):
        return None
    return next((peak for name, peak in PEAKS.items() if name in names), None)


def measure(settings: Settings) -> list[Comparison]:
    preset = gpu.preset_for(settings.device)

    def rate(run: Run) -> float:
        return preset.tokens_per_step / fmean(step_seconds(run.steps, WARM_UP_STEPS).values())

    outcomes = take_turns(
        f"T2 {preset.name}",
        {
            BACKSTAY: lambda _: gpu.run_backstay(settings, STEPS),
            "PyTorch eager": lambda _: gpu.run_pytorch(settings, STEPS),
            "torch.compile": lambda _: gpu.run_pytorch(settings, STEPS, "--compile"),
        },
        settings.repeats,
    )
    ours, eager, compiled = (outcome.figure(rate) for outcome in outcomes.values())
    unit = Unit.TOKENS_PER_SECOND
    peak = peak_operations() if settings.device == "cuda" else None
    goals = [
        times_better("ahead of compile", 1, [compiled], unit),
        Goal("55% of peak", 0.55 * peak / operations_per_token(preset) if peak else None),
    ]
    return [Comparison(f"{preset.name}: training", unit, [eager, compiled], ours, goals)]
