"""The other families of `backstay train` in plain PyTorch, as their presets have them."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bench.peers.llama import INIT_STD, Layer, Llama
from bench.presets import Preset

DROPOUT = 0.1
EXPERTS = 4
PICKS = 2
BALANCE = 0.01


class GptLayer(nn.Module):
    def __init__(self, preset: Preset) -> None:
        super().__init__()
        self.heads = preset.heads
        self.attention_norm = nn.LayerNorm(preset.hidden)
        self.qkv = nn.Linear(preset.hidden, 3 * preset.hidden)
        self.out = nn.Linear(preset.hidden, preset.hidden)
        self.network = nn.Sequential(
            nn.LayerNorm(preset.hidden),
            nn.Linear(preset.hidden, 4 * preset.hidden),
            nn.GELU("tanh"),
            nn.Linear(4 * preset.hidden, preset.hidden),
        )

    def forward(self, x: Tensor) -> Tensor:
        qkv = self.qkv(self.attention_norm(x)).unflatten(-1, (3, self.heads, -1))
        query, key, value = (part.transpose(1, 2) for part in qkv.unbind(2))
        attended = F.scaled_dot_product_attention(
            query, key, value, dropout_p=DROPOUT, is_causal=True
        )
        x = x + F.dropout(self.out(attended.transpose(1, 2).flatten(2)), DROPOUT)
        return x + F.dropout(self.network(x), DROPOUT)


class Gpt(nn.Module):
    def __init__(self, preset: Preset) -> None:
        super().__init__()
        self.embedding = nn.Embedding(preset.vocabulary, preset.hidden)
        self.positions = nn.Parameter(torch.empty(preset.sequence, preset.hidden))
        self.layers = nn.Sequential(*(GptLayer(preset) for _ in range(preset.layers)))
        self.norm = nn.LayerNorm(preset.hidden)
        for weight in self.parameters():
            if weight.dim() == 2:
                nn.init.normal_(weight, std=INIT_STD)

    def forward(self, tokens: Tensor) -> Tensor:
        with torch.autocast(tokens.device.type, torch.bfloat16):
            x = self.layers(F.dropout(self.embedding(tokens[:, :-1]) + self.positions, DROPOUT))
            logits = F.linear(self.norm(x), self.embedding.weight)
            return F.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())


class GemmaLayer(Layer):
    def network(self, x: Tensor) -> Tensor:
        gate, up = self.gate_up(x).chunk(2, dim=-1)
        output: Tensor = self.down(F.gelu(gate, approximate="tanh") * up)
        return output


class Gemma(Llama):
    """Its scaled embeddings and shifted norms cost next to nothing, and are left out."""

    def __init__(self, preset: Preset) -> None:
        super().__init__(preset, GemmaLayer)
        self.head.weight = self.embedding.weight


class ExpertLayer(Layer):
    def __init__(self, preset: Preset) -> None:
        super().__init__(preset)
        del self.gate_up, self.down
        self.router = nn.Linear(preset.hidden, EXPERTS, bias=False)
        self.ins = nn.ModuleList(
            nn.Linear(preset.hidden, 2 * preset.ffn, bias=False) for _ in range(EXPERTS)
        )
        self.outs = nn.ModuleList(
            nn.Linear(preset.ffn, preset.hidden, bias=False) for _ in range(EXPERTS)
        )
        self.imbalance = torch.zeros(())

    def network(self, x: Tensor) -> Tensor:
        rows = x.flatten(0, 1).bfloat16()
        probabilities = self.router(rows).float().softmax(-1)
        gates, choices = probabilities.topk(PICKS)
        counts = choices.flatten().bincount(minlength=EXPERTS)
        self.imbalance = EXPERTS * (probabilities.mean(0) * counts).sum() / choices.numel()
        order = choices.flatten().argsort()
        routed = torch.split(rows.index_select(0, order // PICKS), counts.tolist())
        results = []
        for into, out_of, part in zip(self.ins, self.outs, routed, strict=True):
            gate, up = into(part).chunk(2, dim=-1)
            results.append(out_of(F.silu(gate) * up))
        by_token = torch.cat(results).index_select(0, order.argsort()).view(len(rows), PICKS, -1)
        weights = (gates / gates.sum(-1, keepdim=True)).bfloat16()
        output: Tensor = (by_token * weights[..., None]).sum(1).view_as(x)
        return output


class Mixture(Llama):
    def __init__(self, preset: Preset) -> None:
        super().__init__(preset, ExpertLayer)

    def loss(self, x: Tensor, targets: Tensor) -> Tensor:
        imbalances = [each.imbalance for each in self.layers if isinstance(each, ExpertLayer)]
        return super().loss(x, targets) + BALANCE * torch.stack(imbalances).sum()


FAMILIES: dict[str, type[Gpt | Llama]] = {"": Llama, "gpt": Gpt, "gemma": Gemma, "moe": Mixture}
