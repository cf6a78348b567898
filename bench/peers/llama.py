"""The Llama of `backstay train` in plain PyTorch, with its projections fused for speed."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bench.presets import Preset

NORM_EPSILON = 1e-5
ROPE_BASE = 10000.0
INIT_STD = 0.02


def rotate(heads: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = heads.chunk(2, dim=-1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1)


class Layer(nn.Module):
    def __init__(self, preset: Preset) -> None:
        super().__init__()
        self.heads = preset.heads
        self.attention_norm = nn.RMSNorm(preset.hidden, NORM_EPSILON)
        self.qkv = nn.Linear(preset.hidden, 3 * preset.hidden, bias=False)
        self.out = nn.Linear(preset.hidden, preset.hidden, bias=False)
        self.ffn_norm = nn.RMSNorm(preset.hidden, NORM_EPSILON)
        self.gate_up = nn.Linear(preset.hidden, 2 * preset.ffn, bias=False)
        self.down = nn.Linear(preset.ffn, preset.hidden, bias=False)

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        qkv = self.qkv(self.attention_norm(x)).unflatten(-1, (3, self.heads, -1))
        query, key, value = (part.transpose(1, 2) for part in qkv.unbind(2))
        attended = F.scaled_dot_product_attention(
            rotate(query, cos, sin), rotate(key, cos, sin), value, is_causal=True
        )
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        output: Tensor = x + self.network(self.ffn_norm(x))
        return output

    def network(self, x: Tensor) -> Tensor:
        gate, up = self.gate_up(x).chunk(2, dim=-1)
        output: Tensor = self.down(F.silu(gate) * up)
        return output


class Llama(nn.Module):
    def __init__(self, preset: Preset, layer: type[Layer] = Layer) -> None:
        super().__init__()
        self.embedding = nn.Embedding(preset.vocabulary, preset.hidden)
        self.layers = nn.ModuleList(layer(preset) for _ in range(preset.layers))
        self.norm = nn.RMSNorm(preset.hidden, NORM_EPSILON)
        self.head = nn.Linear(preset.hidden, preset.vocabulary, bias=False)
        for weight in self.parameters():
            if weight.dim() == 2:
                nn.init.normal_(weight, std=INIT_STD)
        half = preset.hidden // preset.heads // 2
        frequencies = ROPE_BASE ** (-torch.arange(half) / half)
        angles = torch.outer(torch.arange(preset.sequence), frequencies)
        self.cos = angles.cos().bfloat16()
        self.sin = angles.sin().bfloat16()

    def forward(self, tokens: Tensor) -> Tensor:
        """The mean loss on rows of one token more than the sequence length."""
        with torch.autocast(tokens.device.type, torch.bfloat16):
            x = self.embedding(tokens[:, :-1])
            for layer in self.layers:
                x = layer(x, self.cos, self.sin)
            return self.loss(x, tokens[:, 1:])

    def loss(self, x: Tensor, targets: Tensor) -> Tensor:
        return F.cross_entropy(self.head(self.norm(x)).flatten(0, 1), targets.flatten())
