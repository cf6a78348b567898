"""Models go to and from Hugging Face's format, with Transformers as the judge."""

import json
import math
import subprocess

import numpy
import pytest
import torch
import transformers
from jobs import BACKSTAY, ROOT, SANITIZED, backstay, ckpt
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM

LLAMA = {"vocab_size": 300, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
LLAMA |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 64}
SCALED = {"rope_type": "llama3", "rope_theta": 5e5, "factor": 32.0, "low_freq_factor": 1.0}
SCALED |= {"high_freq_factor": 4.0, "original_max_position_embeddings": 8192}
GPT2 = {"vocab_size": 300, "n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": 64}
MODELS = {
    "gpt2": ("gpt2", GPT2),
    "llama": ("llama", LLAMA | {"rope_theta": 777.0, "attention_bias": True, "mlp_bias": True}),
    "llama3.1": (
        "llama",
        LLAMA
        | {
            "rope_parameters": SCALED,
            "tie_word_embeddings": True,
            "max_position_embeddings": 1 << 17,
        },
    ),
    "gemma": ("gemma", LLAMA | {"head_dim": 16, "num_key_value_heads": 1}),
    "mixtral": ("mixtral", LLAMA | {"num_local_experts": 11, "num_experts_per_tok": 2}),
}
LENGTH = 48
TOKENS = torch.randint(256, (1, LENGTH + 1), generator=torch.Generator().manual_seed(1))
EXACT = ["--device=cpu", "--fp32", "--hidden-dropout=0", "--attention-dropout=0"]

transformers.logging.disable_progress_bar()


def random_model(name, **changes):
    family, fields = MODELS[name]
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **fields | changes))
    # Norms and biases too, and large enough that attention and routing matter.
    for weight in model.parameters():
        weight.data += 0.2 * torch.randn_like(weight)
    return model.eval()


def load(folder):
    model, report = AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
    assert not any(report.values()), report
    return model.eval()


@torch.no_grad()
def logits(model, tokens=TOKENS):
    return model(tokens[:, :-1]).logits


def loss(model, tokens=TOKENS):
    return torch.nn.functional.cross_entropy(logits(model, tokens)[0], tokens[0, 1:]).item()


def train(job, tokens, *flags, name="job"):
    """On one sample, in an llm.c file, with no flag about the model's shape."""
    header = numpy.zeros(256, "<i4")
    header[:3] = 20240520, 1, tokens.numel()
    (job.folder / "sample.bin").write_bytes(
        header.tobytes() + tokens.numpy().astype("<u2").tobytes()
    )
    data = ["--data-path=sample.bin", "--split=1", f"--seq-length={tokens.numel() - 1}"]
    names = [f"--job-name={name}", "--persistent-ckpt-dir=persistent", "--global-batch-size=1"]
    job.finish(job.launch([BACKSTAY, "train", *EXACT, *data, *names, *flags]))


def round_trip(folder, *flags):
    ckpt("import", folder / "in", folder / "job")
    ckpt("export", folder / "job", folder / "out", "--format=hf", *flags)
    return load(folder / "out")


@pytest.mark.parametrize("name", MODELS)
def test_an_import_has_transformers_loss_trains_on_and_is_exported(job, name):
    model = random_model(name)
    model.save_pretrained(job.folder / "in")
    assert torch.equal(logits(round_trip(job.folder)), logits(model))

    train(job, TOKENS, f"--load={job.folder / 'job'}", "--max-steps=3")
    ckpt("export", job.persistent, job.folder / "trained", "--format=hf")
    train(job, TOKENS, "--max-steps=4")
    losses = job.losses()
    assert losses[1] == pytest.approx(loss(model), rel=1e-5)
    assert losses[4] == pytest.approx(loss(load(job.folder / "trained")), rel=1e-5)
    assert losses[4] < losses[1]


@pytest.mark.parametrize(("name", "dtype"), [("gpt2", torch.float16), ("mixtral", torch.bfloat16)])
def test_shards_and_16_bits(tmp_path, name, dtype):
    model = random_model(name)
    for weight in model.parameters():
        weight.data = weight.data.to(dtype).float()
    wanted = logits(model)
    model.to(dtype).save_pretrained(tmp_path / "in", max_shard_size="20KB")

    assert torch.equal(logits(round_trip(tmp_path, "--max-shard-size=30KB")), wanted)
    assert all(len(list(tmp_path.glob(f"{side}/*.safetensors"))) > 2 for side in ("in", "out"))


@pytest.mark.parametrize("name", ["gpt2", "llama3.1", "mixtral"])
def test_a_state_dict_as_it_is_with_an_older_config(tmp_path, name):
    """It has a tied head twice, or stacked experts."""
    model = random_model(name)
    config = model.config.to_dict()
    if rope := config.pop("rope_parameters", None):
        config |= {"rope_theta": rope.pop("rope_theta"), "rope_scaling": rope}
    (tmp_path / "in").mkdir()
    (tmp_path / "in/config.json").write_text(json.dumps(config), "utf-8-sig")
    tensors = {k.removeprefix("transformer."): v.clone() for k, v in model.state_dict().items()}
    save_file(tensors | {"h.0.attn.bias": torch.ones(4, dtype=bool)}, tmp_path / "in/x.safetensors")

    assert torch.equal(logits(round_trip(tmp_path)), logits(model))


def test_a_static_gate_is_exported_as_a_copy_for_each_layer(job):
    shape = ["--num-layers=2", "--hidden-size=32", "--num-experts=4", "--static-gate"]
    train(job, TOKENS, *shape, "--init-method-std=0.2", "--max-steps=1")
    ckpt("export", job.persistent, job.folder / "out", "--format=hf")
    train(job, TOKENS, "--max-steps=2")

    assert job.losses()[2] == pytest.approx(loss(load(job.folder / "out")), rel=1e-5)


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("llama", {"model_type": "qwen2"}, "qwen2"),
        ("llama", {"mlp_bias": False}, "attention_bias"),
        ("llama", {"hidden_act": "relu"}, "hidden_act"),
        ("llama", {"rope_parameters": {"rope_type": "yarn"}}, "yarn"),
        ("llama", {"quantization_config": {"bits": 4}}, "quantization_config"),
        ("llama", {"num_hidden_layers": 3}, "layers.2"),
        ("llama", {"num_hidden_layers": 1}, "layers.1"),
        ("llama", {"num_hidden_layers": 10**7}, "more than"),
        ("llama", {"hidden_size": "wide"}, "hidden_size"),
        ("llama", {"rms_norm_eps": 5}, "--norm-epsilon"),
        ("llama", {"intermediate_size": 64}, "has the shape [32, 64]"),
        ("llama", {"tie_word_embeddings": True}, "lm_head.weight differs"),
        ("llama3.1", {"rope_parameters": SCALED | {"low_freq_factor": 2.0}}, "low_freq_factor"),
        ("mixtral", {"sliding_window": 16}, "sliding_window"),
        ("mixtral", {"num_experts_per_tok": 1}, "num_experts_per_tok"),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}, "scale_attn_by_inverse_layer_idx"),
        ("gpt2", {"activation_function": "gelu"}, "activation_function"),
    ],
)
def test_import_refuses_by_name(tmp_path, name, change, cause):
    random_model(name).save_pretrained(tmp_path / "in")
    config = tmp_path / "in/config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    result = backstay("ckpt", "import", tmp_path / "in", tmp_path / "job")

    assert result.returncode == 2 and cause in result.stderr
    assert not (tmp_path / "job").exists()
    ckpt("import", tmp_path / "in", tmp_path / "job", "--format=safetensors")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--normalization=LayerNorm"], "--normalization"),
        (["--model=tiny-gpt", "--position-embedding-type=rope"], "--position-embedding-type"),
        (["--model=tiny-moe", "--moe-layer-freq=2"], "--moe-layer-freq"),
        (["--model=tiny-moe", "--moe-router-topk=1"], "--moe-router-topk"),
    ],
)
def test_export_refuses_by_name(job, flags, cause):
    train(job, TOKENS, *flags, "--num-layers=2", "--hidden-size=32", "--max-steps=1")
    result = backstay("ckpt", "export", job.persistent, job.folder / "out", "--format=hf")

    assert result.returncode == 2 and cause in result.stderr
    assert not (job.folder / "out").exists()


def test_export_overwrites_no_model(tmp_path):
    random_model("llama").save_pretrained(tmp_path / "in")
    ckpt("import", tmp_path / "in", tmp_path / "job")
    result = backstay("ckpt", "export", tmp_path / "job", tmp_path / "in", "--format=hf")

    assert result.returncode == 2 and "config.json exists" in result.stderr


@pytest.mark.long
@pytest.mark.skipif(SANITIZED, reason="a sanitizer needs more address space")
def test_matrices_larger_than_memory_are_transposed(tmp_path):
    random_model("gpt2", n_layer=1, n_embd=1000, n_inner=70001).save_pretrained(tmp_path / "in")
    for command in (["import", "in", "job"], ["export", "job", "out", "--format=hf"]):
        limited = ["prlimit", f"--data={256 << 20}", BACKSTAY, "ckpt", *command]
        subprocess.run(limited, cwd=tmp_path, check=True)

    before, after = (load_file(tmp_path / side / "model.safetensors") for side in ("in", "out"))
    assert before.keys() == after.keys()
    assert all(torch.equal(before[name], after[name]) for name in before)


@pytest.mark.long
def test_gpt2_itself_trains_on_through_a_fault(job):
    from huggingface_hub import snapshot_download

    wanted = ["config.json", "model.safetensors", "vocab.json", "merges.txt", "tokenizer*"]
    folder = snapshot_download("openai-community/gpt2", allow_patterns=wanted)
    text = (ROOT / "docs/architecture.md").read_text()
    tokens = torch.tensor([transformers.AutoTokenizer.from_pretrained(folder).encode(text)[:129]])
    ckpt("import", folder, job.persistent)

    train(job, tokens, "--lr=2e-5", "--max-steps=3", "--inject=rank_killed@step=2")
    ckpt("export", job.persistent, job.folder / "out", "--format=hf")
    train(job, tokens, "--lr=2e-5", "--max-steps=4")
    losses, trained = job.losses(), load(job.folder / "out")
    assert job.faults() == [("rank_killed", 0, 0)]
    assert losses[1] == pytest.approx(loss(load(folder), tokens), rel=1e-5)
    assert losses[4] == pytest.approx(loss(trained, tokens), rel=1e-5)
    assert losses[4] < losses[1] < math.log(50257) / 2
