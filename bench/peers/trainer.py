"""The training step that every peer runs: bf16 autocast, clipping and fused AdamW on mock data."""

from typing import Any

import torch
from torch import nn

from bench.peers.families import FAMILIES
from bench.presets import Preset


class Stack(nn.Sequential):
    def __init__(self, preset: Preset) -> None:
        super().__init__(*(nn.Linear(preset.hidden, preset.hidden) for _ in range(preset.layers)))

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return torch.square(super().forward(input)).mean()  # type: ignore[no-untyped-call]


class Trainer:
    def __init__(self, preset: Preset) -> None:
        torch.manual_seed(0)
        self.preset = preset
        self.model = FAMILIES[preset.family](preset) if preset.vocabulary else Stack(preset)
        self.optimizer = torch.optim.AdamW(
            self.model.parameters(), lr=1e-3, betas=(0.9, 0.95), weight_decay=0.1, fused=True
        )

    def batch(self, step: int) -> torch.Tensor:
        shape = (self.preset.batch, self.preset.sequence + 1)
        generator = torch.Generator().manual_seed(step)
        if not self.preset.vocabulary:
            return torch.randn(self.preset.batch, self.preset.hidden, generator=generator)
        return torch.randint(self.preset.vocabulary, shape, generator=generator)

    def step(self, tokens: torch.Tensor, wrapped: nn.Module | None = None) -> float:
        """Returns the loss. `wrapped` is the model inside DDP, if there are other ranks."""
        self.optimizer.zero_grad()
        loss = (wrapped or self.model)(tokens)
        loss.backward()
        self.update()
        return float(loss.detach())

    def update(self) -> None:
        nn.utils.clip_grad_norm_(self.model.parameters(), 1.0, foreach=True)
        self.optimizer.step()

    def state_dict(self) -> dict[str, Any]:
        return {"model": self.model.state_dict(), "optimizer": self.optimizer.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["model"])
        self.optimizer.load_state_dict(state["optimizer"])
