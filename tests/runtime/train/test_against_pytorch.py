"""The trainer against Transformers' models and PyTorch's AdamW, on the same weights and batches."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

BUILD = Path(os.environ.get("BACKSTAY_BUILD", Path(__file__).parents[3] / "build"))

# Nothing here is a multiple of a vector or a tile, and the sequence spans two tiles of keys.
SEQUENCE = 139
MICRO_BATCH = 2
SHAPE = {"num_hidden_layers": 2, "hidden_size": 108, "num_attention_heads": 6, "vocab_size": 131}
GATED = {**SHAPE, "num_key_value_heads": 2, "intermediate_size": 150, "rms_norm_eps": 1e-4}
ROPE = {"rope_type": "default", "rope_theta": 500.0}
STRETCHED = {
    "rope_type": "llama3",
    "rope_theta": 5e5,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 8192,
}
NO_DROPOUT = {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0}
FLAGS = (
    "--num-layers 2 --hidden-size 108 --num-attention-heads 6 --ffn-hidden-size 150 "
    f"--vocab-size 131 --seq-length {SEQUENCE} --norm-epsilon 1e-4 --init-method-std 0.1 "
    f"--mock-data --global-batch-size 6 --micro-batch-size {MICRO_BATCH} --adam-beta1 0.8 "
    "--adam-beta2 0.9 --adam-eps 1e-6 --weight-decay 0.5 --clip-grad 0.25"
)
BALANCE = 0.3
FAMILIES = {
    "llama": (
        "--group-query-attention --num-query-groups 2 --rotary-base 500",
        transformers.LlamaConfig(**GATED, rope_parameters=ROPE, tie_word_embeddings=False),
    ),
    "llama3.1": (
        "--num-query-groups 2 --rotary-base 500000 --use-rope-scaling",
        transformers.LlamaConfig(
            **GATED,
            rope_parameters=STRETCHED,
            tie_word_embeddings=False,
            max_position_embeddings=131072,
        ),
    ),
    "gemma": (
        "--model tiny-gemma --num-query-groups 2 --kv-channels 22 --rotary-base 500",
        transformers.GemmaConfig(**GATED, head_dim=22, rope_parameters=ROPE, pad_token_id=None),
    ),
    "gpt": (
        "--model tiny-gpt --hidden-dropout 0 --attention-dropout 0",
        transformers.GPT2Config(
            **SHAPE, **NO_DROPOUT, n_inner=150, n_positions=SEQUENCE, layer_norm_epsilon=1e-4
        ),
    ),
    "mixtral": (
        f"--model tiny-moe --num-query-groups 2 --rotary-base 500 --moe-aux-loss-coeff {BALANCE}",
        transformers.MixtralConfig(**GATED, rope_parameters=ROPE, num_local_experts=4),
    ),
}
LR = 3e-3


def read(path, dtype=np.float32):
    return torch.from_numpy(np.fromfile(path, dtype))


def distance(ours, theirs):
    return ((ours - theirs).norm() / theirs.norm()).item()


def parts_of(name):
    """Our tensors that, end to end, make one of Transformers'; and whether it is transposed."""
    stem, kind = name.rsplit(".", 1)
    if stem.endswith("mlp.gate"):
        return [f"{stem[:-4]}router.weight"], False
    if stem.endswith("experts"):
        maps = ["gate_proj", "up_proj"] if kind == "gate_up_proj" else [kind]
        return [f"{stem}.{expert}.{each}.weight" for expert in range(4) for each in maps], False
    if not name.startswith("transformer."):
        return [name], False
    ends = {"wte": "embed_tokens", "wpe": "embed_positions", "ln_f": "norm"}
    _, first, *rest = stem.split(".")
    if first in ends:
        return [f"model.{ends[first]}.{kind}"], False
    maps = {
        "ln_1": ["input_layernorm"],
        "ln_2": ["post_attention_layernorm"],
        "attn.c_attn": [f"self_attn.{each}_proj" for each in "qkv"],
        "attn.c_proj": ["self_attn.o_proj"],
        "mlp.c_fc": ["mlp.up_proj"],
        "mlp.c_proj": ["mlp.down_proj"],
    }[".".join(rest[1:])]
    return [f"model.layers.{rest[0]}.{each}.{kind}" for each in maps], len(rest) > 2


class Reference:
    """A Transformers model that starts from our initial weights."""

    def __init__(self, folder, family, precision):
        self.folder = folder
        flags, config = FAMILIES[family]
        self.flags = f"{FLAGS} {flags} --{precision} --loss-scale 1024"
        self.model = transformers.AutoModelForCausalLM.from_config(
            config, attn_implementation="eager", experts_implementation="eager"
        )
        self.parameters = dict(self.model.named_parameters())
        # A step at a learning rate of zero leaves the initial weights.
        self.load(self.train(1, "--lr 0", 1)[0])

    def train(self, ranks, flags, steps):
        flags = f"{self.flags} {flags} --max-steps {steps}"
        command = [BUILD / "tests/dump_training", self.folder, str(ranks), flags]
        subprocess.run(command, check=True, timeout=300)
        return [self.folder / str(number + 1) for number in range(steps)]

    def ours(self, folder, name, prefix=""):
        names, transposed = parts_of(name)
        shape = self.parameters[name].shape
        values = torch.cat([read(folder / f"{prefix}{each}") for each in names])
        return values.view(shape[::-1]).t() if transposed else values.view(shape)

    def load(self, step):
        for name, parameter in self.parameters.items():
            parameter.data.copy_(self.ours(step / "state", name))

    def differentiate(self, step):
        tokens, targets = (
            read(step / name, np.int32).long().view(-1, MICRO_BATCH, SEQUENCE)
            for name in ("tokens", "targets")
        )
        routes = self.model.config.model_type == "mixtral"
        self.model.zero_grad()
        total = 0
        for batch, wanted in zip(tokens, targets, strict=True):
            output = self.model(batch, **({"output_router_logits": True} if routes else {}))
            loss = torch.nn.functional.cross_entropy(output.logits.flatten(0, 1), wanted.flatten())
            total += loss.item() / len(tokens)
            if routes:
                loss = loss + BALANCE * sum(map(balance_loss, output.router_logits))
            (loss / len(tokens)).backward()
        return total


def balance_loss(logits):
    """Megatron's is Transformers' for one layer, divided by the experts that a token takes."""
    from transformers.models.mixtral.modeling_mixtral import load_balancing_loss_func

    return load_balancing_loss_func((logits,), 4, 2) / 2


# Rounding changes which experts some tokens take, so they are compared in fp32 alone.
CASES = [(family, "fp32", 2e-6, 2e-5) for family in FAMILIES] + [
    ("llama", "bf16", 1e-3, 3e-2),
    ("gemma", "bf16", 1e-3, 3e-2),
    ("gpt", "bf16", 1e-3, 3e-2),
    ("gpt", "fp16", 2e-4, 4e-3),
]


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize(("family", "precision", "loss_error", "gradient_error"), CASES)
def test_loss_and_every_gradient_agree(
    tmp_path, ranks, family, precision, loss_error, gradient_error
):
    reference = Reference(tmp_path, family, precision)
    names = {part for name in reference.parameters for part in parts_of(name)[0]}
    for step in reference.train(ranks, f"--lr {LR}", 3):
        loss = reference.differentiate(step)
        assert read(step / "loss", np.float64).item() == pytest.approx(loss, rel=loss_error)
        assert {path.name for path in (step / "gradients").iterdir()} == names
        for name, parameter in reference.parameters.items():
            ours = reference.ours(step / "gradients", name)
            assert distance(ours, parameter.grad) < gradient_error, name
        reference.load(step)


# Adam first moves a weight by its gradient's sign, which bf16 can flip near zero.
@pytest.mark.parametrize(
    ("family", "precision", "steps", "error"),
    [("llama", "fp32", 4, 1e-4), ("llama", "bf16", 4, 0.25)]
    + [(family, "fp32", 50, 2e-2) for family in ("llama3.1", "gemma", "gpt", "mixtral")],
)
def test_clipped_adamw_steps_track_pytorch(tmp_path, family, precision, steps, error):
    reference = Reference(tmp_path, family, precision)
    parameters = reference.parameters
    initial = {name: p.detach().clone() for name, p in parameters.items()}
    groups = [
        {"params": [p for p in parameters.values() if p.dim() > 1], "weight_decay": 0.5},
        {"params": [p for p in parameters.values() if p.dim() == 1], "weight_decay": 0.0},
    ]
    lr = LR * 4 / steps
    optimizer = torch.optim.AdamW(groups, lr=lr, betas=(0.8, 0.9), eps=1e-6)
    batch = 6 if steps < 50 else MICRO_BATCH
    for step in reference.train(
        batch // MICRO_BATCH, f"--lr {lr} --global-batch-size {batch}", steps
    ):
        loss = reference.differentiate(step)
        assert read(step / "loss", np.float64).item() == pytest.approx(loss, rel=error / 20)
        assert torch.nn.utils.clip_grad_norm_(parameters.values(), 0.25) > 0.25
        optimizer.step()
    for name, parameter in parameters.items():
        moved = reference.ours(step / "state", name) - initial[name]
        assert distance(moved, parameter.detach() - initial[name]) < error, name
        for moment in ("exp_avg", "exp_avg_sq"):
            ours = reference.ours(step / "state", name, f"optimizer.{moment}.")
            assert distance(ours, optimizer.state[parameter][moment]) < error, (name, moment)
