"""The trainer against Transformers' Llama and PyTorch's AdamW, on the same weights and batches."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from transformers import LlamaConfig, LlamaForCausalLM

BUILD = Path(os.environ.get("BACKSTAY_BUILD", Path(__file__).parents[3] / "build"))

# Nothing here is a multiple of a vector or a tile, and the sequence spans two tiles of keys.
CONFIG = LlamaConfig(
    num_hidden_layers=2,
    hidden_size=108,
    num_attention_heads=6,
    num_key_value_heads=2,
    intermediate_size=150,
    vocab_size=131,
    max_position_embeddings=139,
    rms_norm_eps=1e-4,
    rope_parameters={"rope_type": "default", "rope_theta": 500.0},
    tie_word_embeddings=False,
    attn_implementation="eager",
)
FLAGS = (
    "--num-layers 2 --hidden-size 108 --num-attention-heads 6 --group-query-attention "
    "--num-query-groups 2 --ffn-hidden-size 150 --vocab-size 131 --seq-length 139 "
    "--norm-epsilon 1e-4 --rotary-base 500 --init-method-std 0.1 --mock-data "
    "--global-batch-size 12 --micro-batch-size 2 --adam-beta1 0.8 --adam-beta2 0.9 "
    "--adam-eps 1e-6 --weight-decay 0.5 --clip-grad 0.25"
)
STEPS = 4
LR = 3e-3


def train(folder, ranks, flags):
    command = [BUILD / "tests/dump_training", folder, str(ranks), f"{FLAGS} {flags}"]
    subprocess.run(command, check=True, timeout=120)


def read(path, dtype=np.float32):
    return torch.from_numpy(np.fromfile(path, dtype))


def distance(ours, theirs):
    return ((ours - theirs.flatten()).norm() / theirs.norm()).item()


def load_weights(model, step):
    weights = {n: read(step / "state" / n).view_as(p) for n, p in model.named_parameters()}
    model.load_state_dict(weights)


def differentiate(model, step):
    tokens = read(step / "tokens", np.int32).long().view(-1, CONFIG.max_position_embeddings)
    logits = model(tokens).logits.flatten(0, 1)
    loss = torch.nn.functional.cross_entropy(logits, read(step / "targets", np.int32).long())
    model.zero_grad()
    loss.backward()
    return loss.item()


def initial_model(folder, precision):
    # A step at a learning rate of zero leaves the initial weights.
    train(folder, 1, f"--{precision} --lr 0 --max-steps 1")
    model = LlamaForCausalLM(CONFIG)
    load_weights(model, folder / "1")
    return model


def adamw(model):
    groups = [
        {"params": [p for p in model.parameters() if p.dim() > 1], "weight_decay": 0.5},
        {"params": [p for p in model.parameters() if p.dim() == 1], "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, lr=LR, betas=(0.8, 0.9), eps=1e-6)


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize(
    ("precision", "loss_error", "gradient_error"), [("fp32", 2e-6, 1e-5), ("bf16", 1e-3, 3e-2)]
)
def test_loss_and_every_gradient_agree(tmp_path, ranks, precision, loss_error, gradient_error):
    model = initial_model(tmp_path / "initial", precision)
    train(tmp_path, ranks, f"--{precision} --lr {LR} --max-steps {STEPS}")
    for step in (tmp_path / str(number + 1) for number in range(STEPS)):
        loss = differentiate(model, step)
        assert read(step / "loss", np.float64).item() == pytest.approx(loss, rel=loss_error)
        parameters = dict(model.named_parameters())
        assert {path.name for path in (step / "gradients").iterdir()} == set(parameters)
        for name, parameter in parameters.items():
            assert distance(read(step / "gradients" / name), parameter.grad) < gradient_error, name
        load_weights(model, step)


# Adam first moves a weight by its gradient's sign, which bf16 can flip near zero.
@pytest.mark.parametrize(("precision", "error"), [("fp32", 1e-4), ("bf16", 0.25)])
def test_clipped_adamw_steps_track_pytorch(tmp_path, precision, error):
    model = initial_model(tmp_path / "initial", precision)
    initial = {name: p.detach().clone() for name, p in model.named_parameters()}
    optimizer = adamw(model)
    train(tmp_path, 2, f"--{precision} --lr {LR} --max-steps {STEPS}")
    for step in (tmp_path / str(number + 1) for number in range(STEPS)):
        differentiate(model, step)
        assert torch.nn.utils.clip_grad_norm_(model.parameters(), 0.25) > 0.25
        optimizer.step()
        for name, parameter in model.named_parameters():
            moved = read(step / "state" / name) - initial[name].flatten()
            assert distance(moved, parameter.detach() - initial[name]) < error, name
            for moment in ("exp_avg", "exp_avg_sq"):
                ours = read(step / "state" / f"optimizer.{moment}.{name}")
                assert distance(ours, optimizer.state[parameter][moment]) < error, (name, moment)
