"""Flags from files, mistyped flags, and other stacks' flags."""

import json
from pathlib import Path

import pytest
from jobs import ENDLESS, MODEL, backstay, ckpt

YAML = """\
# ${NOT_SET} means nothing in a comment.
ENV_VARS:
  SOME_KEY: ${SECRET}
MODEL_ARGS:
  --num-layers: ${LAYERS}
  --hidden_size: 32  # Underscores too.
  --num-attention-heads: 2
  --seq-length: ${LENGTH:-16}
  --lr: 2.5e-4
  --fp32: true
  --fp16: false
  --data-path: [0.25, ${DATA}/a b.txt, 0.75, "${DATA}/c.txt"]
  --split: [9, 1]
  --enable-gc: true
"""
FLAGS = ["--num-layers=3", "--hidden-size=32", "--num-attention-heads=2", "--seq-length=16"]
FLAGS += ["--lr=2.5e-4", "--fp32", "--split=9,1", "--data-path", "0.25", "a b.txt", "0.75", "c.txt"]
FLAT = {
    "num_layers": 3,
    "hidden_size": 32,
    "num-attention-heads": 2,
    "seq_length": 16,
    "lr": 2.5e-4,
    "fp32": True,
    "fp16": False,
    "load": None,
    "split": "9,1",
    "data_path": [[0.25, "a b.txt"], [0.75, "c.txt"]],
}
SECRET = "hunter2: #[not yaml"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, value in {"LAYERS": "3", "DATA": str(tmp_path), "SECRET": SECRET}.items():
        monkeypatch.setenv(name, value)
    Path("a b.txt").write_text("the first file\n" * 200)
    Path("c.txt").write_text("another\n" * 400)
    Path("job.yaml").write_text(YAML)


def outcome(name, *flags):
    """The recipe and the weights after one step."""
    result = backstay("train", "--device=cpu", "--max-steps=1", f"--job-name={name}", *flags)
    assert result.returncode == 0, result.stderr
    shown = ckpt("show", f"runs/{name}")
    return shown["identity"], shown["settings"], ckpt("digest", f"runs/{name}")["digest"]


def plan(*flags):
    result = backstay("train", "--dry-run", "--job-name=job", *flags)
    assert result.returncode == 0, result.stderr
    return result.stdout


def refusal(text, *flags):
    Path("bad.yaml").write_text(text)
    result = backstay("train", "--mock-data", "--dry-run", "--config=bad.yaml", *flags)
    assert result.returncode == 2, result.stdout + result.stderr
    return result.stderr


def test_each_form_trains_as_its_flags_do():
    Path("flat.json").write_text(json.dumps(FLAT))
    nested = {"--" + key: value for key, value in FLAT.items() if value is not None}
    Path("nested.json").write_text(json.dumps({"MODEL_ARGS": nested}, indent="\t"))
    wanted = outcome("flags", *FLAGS)

    assert wanted[0]["--num-layers"] == "3" and float(wanted[1]["--lr"]) == 2.5e-4
    assert outcome("yaml", "--config", "job.yaml") == wanted
    assert outcome("flat", "--config-file", "flat.json") == wanted
    assert outcome("nested", "--config_file=nested.json") == wanted


def test_flags_override_a_file_wherever_they_stand_and_a_later_file_an_earlier():
    Path("later.yaml").write_text("num_layers: 5\nseq_length: 8\nfp32: false\n")
    files = ["--config=job.yaml", "--config=later.yaml"]
    shape = ["--hidden-size=32", "--num-attention-heads=2", "--lr=2.5e-4", "--split=9,1"]

    found = outcome("files", "--num-layers=1", *files, "--data-path", "c.txt")
    assert found == outcome(
        "flags", *shape, "--num-layers=1", "--seq-length=8", "--data-path=c.txt"
    )


def test_a_flag_overrides_its_rivals_in_a_file():
    shape = FLAGS[:5] + ["--split=9,1", "--bf16", "--mock-data"]

    assert plan("--config=job.yaml", "--bf16", "--mock-data") == plan(*shape)


def test_a_blend_may_be_one_string_and_maps_may_be_merged():
    Path("merged.yaml").write_text(
        ".shape: &shape {num_layers: 2, hidden_size: 64}\n"
        ".other: &other {num_layers: 7, seq_length: 16}\n"
        "MODEL_ARGS:\n  hidden_size: 32\n  <<: [*shape, *other]\n  data_path: 1 c.txt 3 c.txt\n"
    )
    flags = ["--num-layers=2", "--hidden-size=32", "--seq-length=16", "--data-path"]

    assert plan("--config=merged.yaml") == plan(*flags, 1, "c.txt", 3, "c.txt")


@pytest.mark.parametrize("text", [YAML, json.dumps(FLAT, indent=2) + "\n"], ids=["yaml", "json"])
def test_a_file_as_people_save_it(text):
    wanted = plan(*FLAGS)
    for saved in [
        text.encode("utf-8-sig"),
        text.replace("\n", "\r\n").encode(),
        text.replace("\n", "\r").encode(),
        text.replace("\n", "  \n\n").encode(),
        text.rstrip().encode(),
        f"---\n{text}...\n".encode(),
    ]:
        Path("saved").write_bytes(saved)
        assert plan("--config=saved") == wanted


def test_any_text_that_json_escapes():
    name = 'größe 🚀 \\ud83d\\ude80 "\t'
    Path("name.json").write_text(json.dumps({"job_name": name}))

    assert name in backstay("train", "--dry-run", "--config=name.json").stdout


def test_a_files_name_is_the_jobs_by_default():
    assert backstay("train", "--config=job.yaml", "--max-steps=1", "--device=cpu").returncode == 0
    assert Path("runs/job/events.jsonl").exists()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("\nlr: ${LAYER}", "bad.yaml:2: ${LAYER} is not set. Did you mean LAYERS?"),
        ("ENV_VARS:\n  A: x${QQQ_ZZZ}", "bad.yaml:2: ${QQQ_ZZZ} is not set"),
        (
            "MODEL_ARGS:\n\n  --num-layres: 2",
            ":3: there is no flag --num-layres. Did you mean --num-l",
        ),
        (
            '{\r\n"lr": 1,\r\n"hiden_size": 2}',
            ":3: there is no key hiden_size. Did you mean hidden_size",
        ),
        ("MODEL_ARG:\n  --lr: 1", ":1: MODEL_ARG is not a section. Did you mean MODEL_ARGS?"),
        ("lr: 1\nnum_layers: many", "bad.yaml:2: --num-layers"),
        ("lr: 1\nfp16: 3", "bad.yaml:2: fp16 takes true or false"),
        ("--lr: true", "bad.yaml:1: --lr needs a value"),
        ("--lr:", "bad.yaml:1: --lr needs a value"),
        ("keep: ${QQQ_ZZZ:-}", "bad.yaml:1: "),
        ("lr: 1\nqk_layernorm: true", "bad.yaml:2: --qk-layernorm is not supported"),
        ("config: job.yaml", "give --config twice"),
        ('{"lr": 1,\n"seed": [2', "bad.yaml:2: this is neither YAML nor JSON"),
        ("lr: 1\n---\nlr: 2", "bad.yaml:3: there is more"),
        (",", "bad.yaml"),
        ("- 1\n- 2", "bad.yaml:1: expected pairs"),
        ("# nothing", "bad.yaml is empty"),
        ("a: " + "[" * 5000, "nested too deeply"),
        ("&self {<<: *self}", "levels deep"),
        ("data_path: &self [*self]", "levels deep"),
    ],
    ids=lambda text: text[:24],
)
def test_a_bad_file_is_refused_with_its_line(text, cause):
    assert cause in refusal(text)


def test_a_file_that_is_or_would_grow_too_large_is_refused():
    levels = [f".a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]" for n in range(20)]

    assert "over 16" in refusal("\n".join([".a0: &a0 x", *levels, "data_path: *a20"]))
    assert "larger than" in refusal("#" * (5 << 20))
    assert "larger than" in backstay("train", "--config=/dev/zero").stderr
    assert "cannot read missing" in backstay("train", "--config=missing").stderr


def test_env_vars_reach_the_ranks_and_no_log(job, monkeypatch):
    monkeypatch.setenv("SOME_KEY", "from the shell")
    Path("env.yaml").write_text("ENV_VARS:\n  SOME_KEY: ${SECRET}\n  OMP_NUM_THREADS: 1\n")
    command = job.start("--config=env.yaml", "--simulate-nodes=2", steps=ENDLESS)
    job.wait_for("step")

    for rank in range(2):
        environment = Path(f"/proc/{job.pid_of(rank=rank)}/environ").read_text().split("\0")
        assert f"SOME_KEY={SECRET}" in environment
    job.stop(command)
    assert not any(b"hunter2" in p.read_bytes() for p in Path().rglob("*") if p.is_file())


@pytest.mark.parametrize("line", ["A: *hunter2", "A: [hunter2]", "A=hunter2: x", "- A=hunter2"])
def test_a_refusal_does_not_quote_a_secret(line):
    message = refusal(f"ENV_VARS:\n  {line}\n")

    assert "bad.yaml:2" in message and "hunter2" not in message


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("train --max-stpes 5", "no flag --max-stpes. Did you mean --max-steps?"),
        ("train --tensor-parallel-size=2", "Did you mean --tensor-model-parallel-size?"),
        ("train --qqqqq", "no flag --qqqqq. See --help"),
        ("run --nproc_per_nod 2 script.py", "Did you mean --nproc-per-node?"),
        ("ckpt export a b --fromat hf", "Did you mean --format?"),
        ("ckpt exprot a b", "no command exprot. Did you mean export?"),
        ("data prepare --inptu a", "Did you mean --input?"),
        ("trian", "Did you mean train?"),
        ("train --job-name --mock-data", "--job-name needs a value"),
        ("train --rampup-batch-size 2 2 100", "--rampup-batch-size is not supported"),
        ("train --optimizer sgd", "--optimizer sgd is not supported"),
    ],
)
def test_a_bad_command_line(words, cause):
    result = backstay(*words.split())

    assert result.returncode == 2 and cause in result.stderr


def test_unneeded_flags_get_one_notice_and_change_nothing():
    flags = ["--DDP-impl", "local", "--enable_gc", "--data-impl=mmap", "--optimizer", "adam"]
    result = backstay("train", "--dry-run", "--job-name=job", *flags, *MODEL, "--enable-gc")

    assert result.stdout == plan(*MODEL)
    (notice,) = result.stderr.splitlines()
    assert notice.endswith(": --DDP-impl, --enable-gc, --data-impl, --optimizer")


def test_the_log_level_sets_what_is_shown(job):
    loud = job.run("--log-level=DEBUG", "--enable-gc", steps=4)
    quiet = job.run("--log-level=WARNING", "--enable-gc", "--log-interval=1", steps=8)

    assert "--enable-gc" in loud and "step 3" in loud
    assert "--enable-gc" not in quiet and "step 6" not in quiet
