"""What the command line chose."""

from dataclasses import dataclass
from pathlib import Path

from bench.presets import Preset


@dataclass(frozen=True)
class Settings:
    backstay: Path
    presets: list[Preset]
    repeats: int
    scratch: Path
    # Of the GPU rows.
    device: str
