"""Five kinds of job that teams run, with their own flags and scaled down only in size.

Each runs in two ways: its launch line under `backstay run`, and its flags under `backstay train`.
"""

import csv
import json
import os
import re
import subprocess
import sys

import pytest
from corpora import json_lines, prepare, train_byte_pairs, train_pieces, varied_texts
from jobs import BACKSTAY, PATIENCE, ROOT, Job, backstay, ckpt, free_port

from scripts import JOB_FLAGS, said, write

EXAMPLES = ROOT / "examples" / "jobs"
SMALL = "--hidden-size 32 --num-attention-heads 4 --seq-length 16 --device cpu"

BENCHMARK = """--tokenizer-path {data}/tokenizer.model --num-nodes 2 --num-gpus {gpus} --model 36M
--max-runtime 900 --ckpt-threads-per-rank 2 --max-steps {steps} --job-name job --log-dir runs
--local-ckpt-dir local --local-ckpt-interval 4 --persistent-ckpt-dir persistent
--persistent-ckpt-interval 8 --profile-ckpt-interval 8 --val-check-interval 8 --limit-val-batches 1
--log-to-remote-storage --num-optimizer-replicas 2 --enable-async-ckpt --enable-optimized-async-ckpt
--enable-ckpt-load-replication --enable-dist-ckpt --enable-comm-overlap --enable-gc
--enable-high-scale-ckpt --enable-fault-tolerance --enable-tensorboard --trace-name trace
--sim-fault-desc rank_killed,600 --log-level INFO"""

SLURM_GPT = """--profile --profile-step-start 2 --profile-step-end 3 --num-layers 4 --hidden-size 32
--num-attention-heads 4 --seq-length 16 --max-position-embeddings 16 --micro-batch-size 1
--global-batch-size 4 --tensor-model-parallel-size 4 --pipeline-model-parallel-size 2
--train-samples 163 --lr-decay-samples 140 --lr-warmup-samples 8 --lr 6.0e-5 --min-lr 6.0e-6
--lr-decay-style cosine --log-interval 1 --eval-iters 1 --eval-interval 20
--data-path {data}/out_text_document --vocab-file {data}/vocab.json --merge-file {data}/merges.txt
--split 98,2,0 --clip-grad 1.0 --weight-decay 0.1 --adam-beta1 0.9 --adam-beta2 0.95
--init-method-std 0.006 --fp16 --recompute-activations"""

BY_HAND = """--nnodes=2 --gpus_per_node={gpus} --node_rank={node} --master_addr=127.0.0.1
--master_port={port} --rdzv_id=4711 --runtime=50:00:00"""
GPT3_EXPERTS = """--static_gate --model_size=1.3 --mb_size=2 --ep_size=16 --train_tokens={tokens}
--slurm --dgx_node --vocab-file {data}/vocab.json --merge-file {data}/merges.txt
--data-path 0.7 {data}/out_text_document 0.3 {data}/other_text_document"""

EXPERTS_YAML = """
ENV_VARS:
  CUDA_DEVICE_MAX_CONNECTIONS: 1
MODEL_ARGS:
  --pipeline-model-parallel-size: ${PP}
  --expert-model-parallel-size: 2
  --use-distributed-optimizer: true
  --sequence-parallel: true
  --no-save-optim: false
  --hidden-size: 32
  --num-attention-heads: 4
  --seq-length: 16
  --swiglu: true
  --normalization: RMSNorm
  --position-embedding-type: rope
  --disable-bias-linear: true
  --num-experts: 4
  --moe-aux-loss-coeff: 1e-2
  --micro-batch-size: 1
  --global-batch-size: 8
  --mock-data: true
  --vocab-size: 256
  --train-iters: 6
  --bf16: true
"""
EXPERTS_FP8 = """--fp8-recipe blockwise --fp8-format e4m3 --use-precision-aware-optimizer
--main-grads-dtype fp32 --main-params-dtype fp32 --exp-avg-dtype bf16 --exp-avg-sq-dtype bf16
--moe-router-padding-for-fp8 --max-position-embeddings 16 --profile --profile-step-start 2
--profile-step-end 3 --profile-ranks 0"""
INTERLEAVED = """--num-layers 4 --num-layers-per-virtual-pipeline-stage 1 --fp8-param-gather
--overlap-grad-reduce --overlap-param-gather"""
UNEVEN = """--num-layers 3 --decoder-first-pipeline-num-layers 1 --delay-wgrad-compute
--decoder-last-pipeline-num-layers 2 --optimizer-cpu-offload --overlap-cpu-optimizer-d2h-h2d
--overlap-moe-expert-parallel-comm"""
TORCHRUN = "--nproc_per_node {gpus} --nnodes 1 --master_addr localhost --master_port {port}"

SEARCH = """--train-iters 3 --eval-iters 0 --lr-decay-iters 320000 --vocab-file {data}/vocab.json
--merge-file {data}/merges.txt --data-impl mmap --split 949,50,1 --distributed-backend nccl
--lr 0.00015 --lr-decay-style cosine --min-lr 1.0e-5 --weight-decay 1e-2 --clip-grad 1.0
--lr-warmup-fraction .01 --log-interval 1 --DDP-impl local --fp16 --log-path logs"""

# It checks an all-reduce, as such programs do first, and its last rank fails once.
STAND_IN = """
import torch, torch.distributed as dist
dist.init_process_group("gloo")
total = torch.tensor(RANK + 1)
dist.all_reduce(total)
if RESTARTS == 0:
    dist.barrier()
    os._exit(3) if RANK == dist.get_world_size() - 1 else time.sleep(1000)
say(total=total.item(), local=int(os.environ["LOCAL_RANK"]), arguments=sys.argv[1:])
dist.destroy_process_group()
"""


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    train_pieces(folder)
    flags, _ = train_byte_pairs(folder)
    for seed, prefix in enumerate(["out", "other"]):
        prepare(folder, json_lines(varied_texts(300, seed)), *flags, f"--output-prefix={prefix}")
    return folder


def words(*templates, **fields):
    return " ".join(templates).format(port=fields.pop("port", 0) or free_port(), **fields).split()


def on_nodes(job, count, command, status=0):
    """`command` gives each node's words."""
    processes = [job.launch(list(map(str, command(node)))) for node in range(count)]
    return "".join([job.finish(process, status) for process in processes])


def train(job, *flags, nodes=1):
    return on_nodes(job, nodes, lambda _: [BACKSTAY, "train", "--network-interface=lo", *flags])


def calm_twin(job):
    (job.folder / "calm").mkdir()
    return Job(job.folder / "calm")


def check_stand_in(job, ranks, per_node, arguments):
    for rank in range(ranks):
        (line,) = said(job, rank)
        assert line["total"] == ranks * (ranks + 1) // 2 and line["local"] == rank % per_node
        assert line["arguments"] == arguments(rank)
    assert [rank for _, _, rank in job.faults()] == [ranks - 1]


@pytest.mark.parametrize("gpus", [1, pytest.param(8, marks=pytest.mark.long)])
def test_benchmark_trains(job, data, gpus):
    size = "--num-query-groups 2 --ffn-hidden-size 64"
    flags = words(BENCHMARK, SMALL, size, data=data, gpus=gpus, steps=10)
    calm = calm_twin(job)
    train(calm, *flags, nodes=2)
    output = train(job, *flags, "--inject=rank_hung@step=5,rank=1", nodes=2)

    assert job.faults() == [("rank_hung", 1 // gpus, 1)] and job.digest() == calm.digest()
    assert job.committed("local") and job.committed("persistent")[-1] == 10
    assert ("tensor 2" in output) == (gpus == 8)
    assert list(job.folder.glob("runs/job/**/*tfevents*"))
    assert list(job.folder.glob("runs/job/**/trace*"))


@pytest.mark.warm
def test_benchmark_is_launched(job, data):
    arguments = words(BENCHMARK, data=data, gpus=1, steps=10)
    launcher = words("--nnodes 2 --nproc-per-node 1 --rdzv-endpoint 127.0.0.1:{port}")
    command = [BACKSTAY, "run", *JOB_FLAGS, *launcher, write(job, STAND_IN), *arguments]
    on_nodes(job, 2, lambda _: command)

    check_stand_in(job, 2, 1, lambda _: arguments)


@pytest.mark.long
def test_slurm_gpt_trains(job, data):
    flags = [*words(SLURM_GPT, data=data), *JOB_FLAGS, "--device=cpu", "--nproc-per-node=8"]
    calm = calm_twin(job)
    train(calm, *flags, "--simulate-nodes=2")
    train(
        job,
        *flags,
        "--simulate-nodes=2",
        "--replica-interval=5",
        "--inject=node_lost@step=30,node=1",
    )

    assert job.digest() == calm.digest() and job.events("finished")[0]["step"] == 163 // 4
    assert "replica" in job.restores()[0][1]
    assert [e["step"] for e in calm.events("step") if "validation_loss" in e["values"]] == [20, 40]


@pytest.mark.long
def test_slurm_gpt_is_launched(job, data):
    arguments = words(SLURM_GPT, data=data)
    step = ["SLURM_NTASKS=16", "SLURM_STEP_ID=0", "SLURM_JOB_NUM_NODES=2", "MASTER_PORT=6000"]
    command = [BACKSTAY, "run", *JOB_FLAGS, "--network-interface=lo", "--cold-start"]
    command += [write(job, STAND_IN), *arguments]

    def task(number):
        own = f"SLURM_PROCID={number} SLURM_NODEID={number // 8} SLURM_LOCALID={number % 8}"
        return ["env", *step, "SLURM_TASKS_PER_NODE=8(x2)", *own.split(), *command]

    on_nodes(job, 16, task)
    check_stand_in(job, 16, 8, lambda _: arguments)


def test_gpt3_experts_trains_and_keeps_its_batch_at_another_size(job, data):
    def run(gpus, steps):
        port = free_port()
        fields = {"data": data, "gpus": gpus, "tokens": steps * 8 * 16 + 5, "port": port}
        flags = [BY_HAND, GPT3_EXPERTS, SMALL, "--num-layers 2", *JOB_FLAGS]
        on_nodes(job, 2, lambda node: [BACKSTAY, "train", *words(*flags, node=node, **fields)])

    run(gpus=2, steps=4)
    run(gpus=1, steps=7)
    shown = ckpt("show", job.persistent)
    shapes = {tensor["name"]: tensor["shape"] for tensor in shown["tensors"]}
    assert (shown["step"], shown["identity"]["--global-batch-size"]) == (7, "8")
    assert job.restores() == [(4, ["persistent"])] and shapes["model.router.weight"] == [16, 32]


@pytest.mark.warm
def test_gpt3_experts_is_launched(job):
    port, command = free_port(), [BACKSTAY, "run", *JOB_FLAGS]
    script = write(job, STAND_IN)
    on_nodes(job, 2, lambda node: [*command, *words(BY_HAND, gpus=2, node=node, port=port), script])

    check_stand_in(job, 4, 2, lambda _: [])


@pytest.mark.parametrize("stages", [INTERLEAVED, UNEVEN], ids=["interleaved", "uneven"])
def test_experts_from_yaml_trains(job, monkeypatch, stages):
    monkeypatch.setenv("PP", "2")
    (job.folder / "model.yaml").write_text(EXPERTS_YAML)
    flags = [*words(TORCHRUN, EXPERTS_FP8, stages, gpus=4), *JOB_FLAGS, "--device=cpu"]
    flags.append(f"--config={job.folder / 'model.yaml'}")
    assert "pipeline 2" in train(job, *flags, "--dry-run") and job.events("step") == []
    calm = calm_twin(job)
    train(calm, *flags)
    train(job, *flags, "--inject=rank_killed@step=3,rank=2")

    assert job.faults() == [("rank_killed", 0, 2)] and job.digest() == calm.digest()
    tensors = ckpt("show", job.persistent)["tensors"]
    assert {each["dtype"] for each in tensors if "exp_avg" in each["name"]} == {"bf16"}


@pytest.mark.warm
def test_experts_from_yaml_is_launched(job):
    arguments = words(EXPERTS_FP8, INTERLEAVED)
    command = [BACKSTAY, "run", *JOB_FLAGS, *words(TORCHRUN, gpus=4), write(job, STAND_IN)]
    on_nodes(job, 1, lambda _: [*command, *arguments])

    check_stand_in(job, 4, 4, lambda _: arguments)


@pytest.mark.parametrize(
    ("gpus", "depths"),
    [(4, [8]), pytest.param(8, [8 << n for n in range(8)], marks=pytest.mark.long)],
)
def test_search_trains(job, data, gpus, depths):
    (job.folder / "configs").mkdir()
    shape = {"hidden_size": 16, "num_attention_heads": 2, "seq_length": 8, "global_batch_size": 8}
    shape["mock_data"] = True
    for layers in depths:
        for tensor, pipeline in [(1, 4), (2, 1)]:
            config = {**shape, "num_layers": layers, "max_position_embeddings": 8, "device": "cpu"}
            config |= {
                "tensor_model_parallel_size": tensor,
                "pipeline_model_parallel_size": pipeline,
            }
            (job.folder / f"configs/{layers}-{tensor}.json").write_text(json.dumps(config))
    flags = words(TORCHRUN, "--node_rank 0", SEARCH, gpus=gpus, data=data)
    sweep = job.launch([BACKSTAY, "sweep", "configs", *flags, "--csv=ranked.csv"])

    assert sweep.wait(len(depths) * PATIENCE) == 0
    with (job.folder / "ranked.csv").open() as file:
        assert [row["error"] for row in csv.DictReader(file)] == [""] * 2 * len(depths)
    for name in ("8-1", "8-2"):
        assert "step 3" in train(job, *flags, "--config-file", f"configs/{name}.json")


@pytest.mark.warm
def test_search_is_launched(job, data):
    arguments = ["--config-file", "8.json", *words(SEARCH, data=data)]
    launcher = [sys.executable, "-m", "backstay.launch", *words(TORCHRUN, "--node_rank 0", gpus=4)]
    on_nodes(job, 1, lambda _: [*launcher, *JOB_FLAGS, write(job, STAND_IN), *arguments])

    check_stand_in(job, 4, 4, lambda rank: [f"--local-rank={rank}", *arguments])


def documented():
    """Each row of the tables in docs/flags.md: its kind, and its flags with their values."""
    rows = re.findall(r"^\| (`--.*?) \| (\w+) \|", (ROOT / "docs/flags.md").read_text(), re.M)
    return [(kind, [flag.split() for flag in re.findall("`(.*?)`", cell)]) for cell, kind in rows]


def name_of(word):
    return word.split("=")[0].replace("_", "-")


def test_the_flag_reference_has_every_flag_of_these_jobs():
    lines = [BENCHMARK, SLURM_GPT, BY_HAND, GPT3_EXPERTS, EXPERTS_FP8, INTERLEAVED, UNEVEN, SEARCH]
    used = {name_of(word) for word in " ".join([*lines, TORCHRUN]).split() if word[:2] == "--"}

    assert used <= {name_of(flag[0]) for _, flags in documented() for flag in flags}


def test_the_flag_reference_says_what_the_program_does(tmp_path):
    (tmp_path / "job.json").write_text("{}")
    own = set(re.findall(r"--[\w-]+", backstay("train", "--help").stdout))
    for kind in ("honoured", "unneeded"):
        flags = [flag for each, row in documented() if each == kind for flag in row]
        names = [name_of(flag[0]) for flag in flags]
        result = backstay("train", *sum(flags, []), "--dry-run", "--mock-data", cwd=tmp_path)
        if kind == "honoured":
            # They all parse, though they don't make one job.
            assert set(names) <= own and "See --help" not in result.stderr
            assert "no effect" not in result.stderr
        else:
            assert result.returncode == 0 and result.stderr.endswith(f": {', '.join(names)}\n")
    assert {kind for kind, _ in documented()} == {"honoured", "unneeded"}
    foreign = set(re.findall(r"^  (--\S+)", backstay("train", "--help-foreign").stdout, re.M))
    assert "--enable-gc" in foreign and not foreign & own


@pytest.mark.parametrize(
    ("command", "says"),
    [
        (["benchmark.sh"], "16 ranks"),
        (["gpt-slurm.sh", "--data-path=long.txt"], "tensor 4 x pipeline 2 x data 2"),
        (["gpt3-experts.sh"], "16 experts"),
        ([BACKSTAY, "train", "--config", EXAMPLES / "experts-fp8.yaml"], "FP8"),
    ],
)
def test_an_example_resolves_at_its_full_size(tmp_path, command, says):
    sbatch = '#!/bin/sh\ntest -f "$3" && shift 3 && exec backstay "$@" --nnodes=2\n'
    (tmp_path / "sbatch").write_text(sbatch)
    (tmp_path / "sbatch").chmod(0o755)
    environment = {"PATH": f"{BACKSTAY.parent}:{tmp_path}:{os.environ['PATH']}"}
    environment["DATA"] = "long.txt"
    (tmp_path / "long.txt").write_text("long enough for the longest samples\n" * 10000)
    command = [EXAMPLES / command[0], *command[1:], "--dry-run"]
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)

    assert result.returncode == 0 and says in result.stdout, result.stderr


@pytest.mark.long
def test_the_example_sweep_ranks_its_layouts(job):
    path = f"PATH={BACKSTAY.parent}:{os.environ['PATH']}"
    size = [*SMALL.split(), "--vocab-size=256", "--global-batch-size=8"]
    job.finish(job.launch(["env", path, "DEPTHS=4", EXAMPLES / "sweep.sh", *size]))

    with (job.folder / "sweep-4-layers.csv").open() as file:
        assert [row["place"] for row in csv.DictReader(file)] == ["1", "2", "3", "4"]
