"""What the GPU rows train, and how they start Backstay and PyTorch.

With `--device cpu` they rehearse on a toy model, which shows that they run and nothing else.
"""

from bench import commands
from bench.job import Run, run_steps
from bench.presets import Preset
from bench.settings import Settings

# A step of four passes, which is meant to take about a second on an H100.
BILLION = Preset(
    "1B", layers=18, hidden=2048, heads=16, ffn=5632, vocabulary=32000, sequence=2048, batch=32
)
REHEARSAL = Preset(
    "CPU rehearsal", layers=2, hidden=128, heads=2, ffn=352, vocabulary=256, sequence=64, batch=8
)
PASSES = 4
THREADS = 1


def preset_for(device: str) -> Preset:
    return BILLION if device == "cuda" else REHEARSAL


def run_backstay(settings: Settings, steps: int, *flags: str) -> Run:
    preset = preset_for(settings.device)
    command = commands.backstay_train(
        settings,
        preset,
        "--model=small",
        f"--device={settings.device}",
        f"--num-layers={preset.layers}",
        f"--hidden-size={preset.hidden}",
        f"--num-attention-heads={preset.heads}",
        f"--ffn-hidden-size={preset.ffn}",
        f"--vocab-size={preset.vocabulary}",
        f"--seq-length={preset.sequence}",
        f"--global-batch-size={preset.batch}",
        f"--micro-batch-size={preset.batch // PASSES}",
        *flags,
        threads=THREADS,
    )
    return run_steps(command, settings.scratch, steps)


def run_pytorch(settings: Settings, steps: int, *flags: str) -> Run:
    command = commands.peer(
        settings, "bench.peers.on_gpu", settings.device, *flags, threads=THREADS
    )
    return run_steps(command, settings.scratch, steps)
