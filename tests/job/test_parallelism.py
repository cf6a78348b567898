"""Models that are split across ranks recover exactly, and load at any other layout."""

import shutil

import pytest
from jobs import ENDLESS, Job

STEPS = 24
TENSOR = "--tensor-model-parallel-size"
PIPELINE = "--pipeline-model-parallel-size"
CONTEXT = "--context-parallel-size"
EXPERT = "--expert-model-parallel-size"
VIRTUAL = "--num-layers-per-virtual-pipeline-stage=1"
SHAPE = ["--num-layers=4", "--hidden-size=32", "--ffn-hidden-size=64", "--seq-length=16"]
GPT = [*SHAPE, "--model=tiny-gpt", "--num-query-groups=4"]
MOE = [*SHAPE, "--model=tiny-moe", "--static-gate"]
# The flags, and the ranks on each of two nodes.
LAYOUTS = {
    "tensor": ([*GPT, f"{TENSOR}=4"], 2),
    "pipeline": ([*GPT, f"{PIPELINE}=4"], 2),
    "interleaved": ([*GPT, f"{PIPELINE}=2", VIRTUAL, "--enable-comm-overlap"], 2),
    "uneven": ([*SHAPE, f"{PIPELINE}=2", "--decoder-first-pipeline-num-layers=3"], 3),
    "context": ([*SHAPE, f"{CONTEXT}=4", "--optimizer-cpu-offload"], 2),
    "expert": ([*MOE, f"{EXPERT}=4", "--recompute-granularity=full"], 2),
    "all": ([*MOE, f"{TENSOR}=2", f"{PIPELINE}=2", VIRTUAL, f"{CONTEXT}=2", f"{EXPERT}=2"], 4),
    # Both copies of a stage are on one host.
    "sbatch": ([*GPT, f"{TENSOR}=4", f"{PIPELINE}=2", "--fp16", "--initial-loss-scale=1e6"], 8),
}
TWO_NODES = ["--simulate-nodes=2", "--persistent-ckpt-interval=-1"]


def kinds(job):
    return [(kind, rank) for kind, _, rank in job.faults() if kind != "rank_slow"]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_exact_after_a_killed_rank_and_a_lost_node(job, undisturbed, layout):
    flags, per_node = LAYOUTS[layout]
    faults = ["--inject=rank_killed@step=4,rank=1", "--inject=node_lost@step=20,node=1"]
    nodes = [*TWO_NODES, f"--nproc-per-node={per_node}", "--replica-interval=4"]
    job.run(*flags, *nodes, *faults, steps=STEPS)

    assert kinds(job) == [("rank_killed", 1), ("node_lost", None)]
    first, (step, sources) = job.restores()
    assert first == (4, ["memory"]) and step > 0 and sources == ["memory", "replica"]
    assert job.committed("persistent") == [STEPS]
    assert job.digest() == undisturbed(2 * per_node, STEPS, *flags)


@pytest.mark.parametrize(
    "flags", [[*SHAPE, f"{CONTEXT}=4"], [*MOE, f"{EXPERT}=2"]], ids=["context", "expert"]
)
def test_optimizer_replicas_on_another_node_cost_no_step(job, undisturbed, flags):
    flags = [*flags, "--num-optimizer-replicas=2"]
    job.run(*flags, *TWO_NODES, "--nproc-per-node=2", "--inject=node_lost@step=9", steps=STEPS)

    assert [step for step, _ in job.restores()] == [9]
    assert len(list(job.checkpoint(STEPS).glob("*.piece"))) == 2
    assert job.digest() == undisturbed(4, STEPS, *flags)


def test_optimizer_replicas_of_a_stage_on_one_host_are_still_sent(job, undisturbed):
    flags = [*GPT, f"{PIPELINE}=2", "--num-optimizer-replicas=2"]
    faults = ["--replica-interval=4", "--inject=node_lost@step=20,node=1"]
    job.run(*flags, *TWO_NODES, "--nproc-per-node=2", *faults, steps=STEPS)

    ((step, sources),) = job.restores()
    assert step > 0 and "replica" in sources
    assert job.digest() == undisturbed(4, STEPS, *flags)


def test_a_rank_stuck_in_the_middle_of_a_pipeline_is_the_one_named(job, undisturbed):
    flags, _ = LAYOUTS["pipeline"]
    faults = ["--step-timeout=2", "--inject=rank_stuck@step=5,rank=2"]
    job.run(*flags, "--nproc-per-node=4", *faults, steps=STEPS)

    assert kinds(job) == [("rank_stuck", 2)]
    assert job.events("fault")[0]["waiting"] == [0, 1, 3]
    assert job.digest() == undisturbed(4, STEPS, *flags)


@pytest.mark.parametrize(("kind", "rank"), [("bit_flip", 1), ("nan", None)])
def test_bad_numbers_in_a_first_stage_are_not_blamed_on_the_last(job, undisturbed, kind, rank):
    flags, _ = LAYOUTS["uneven"]
    job.run(*flags, "--nproc-per-node=6", f"--inject={kind}@step=5,rank=1", steps=STEPS)

    assert kinds(job) == [(kind, rank)]
    assert job.digest() == undisturbed(6, STEPS, *flags)


@pytest.mark.parametrize(
    ("model", "before", "after"),
    [
        (GPT, [f"{TENSOR}=2", f"{PIPELINE}=2", VIRTUAL], [f"{TENSOR}=4"]),
        (MOE, [f"{EXPERT}=4"], [f"{TENSOR}=2", f"{PIPELINE}=2"]),
    ],
    ids=["gpt", "moe"],
)
def test_another_layout_loads_the_same_tensors_and_trains_alike(job, model, before, after):
    flags = [*model, "--micro-batch-size=3", "--nproc-per-node=4", "--vocab-size=301"]
    job.run(*flags, *before, "--fp32", steps=5)
    digest = job.digest()
    other = Job(job.folder / "other")
    shutil.copytree(job.folder / "persistent", other.folder / "persistent")
    other.run(*flags, *after, "--fp32", steps=15)
    # This step overflows, and so saves at the new layout just what it has loaded.
    job.run(*flags, *after, "--fp16", "--loss-scale=1e30", steps=6)
    assert job.restores() == [(5, ["persistent"])] and job.digest("--step=6") == digest
    old, new = ((job.checkpoint(step) / "rank-00001.piece").stat().st_size for step in (5, 6))
    assert old != new

    calm = Job(job.folder / "calm")
    calm.folder.mkdir()
    calm.run(*flags, *before, "--fp32", steps=15)
    assert other.losses() == {
        step: pytest.approx(calm.losses()[step], abs=1e-4) for step in range(6, 16)
    }


def test_a_step_that_only_local_disks_have_loads_at_another_layout_of_the_same_size(job):
    flags = [*GPT, *TWO_NODES, "--local-ckpt-dir=local", "--local-ckpt-interval=10"]
    job.start(*flags, f"{TENSOR}=2", steps=ENDLESS)
    step = job.wait_for("committed", tier="local")["step"]
    job.kill_everything()
    process = job.start(*flags, f"{PIPELINE}=2", steps=ENDLESS)
    restored = job.wait_for("restored")
    job.stop(process)

    assert restored["step"] >= step and "warning" not in process.output()


def test_an_elastic_job_shrinks_by_a_whole_data_parallel_group(job):
    model = [*SHAPE, f"{TENSOR}=2", "--fp32"]
    nodes = ["--simulate-nodes=4", "--nnodes=1:4", "--no-replace-nodes", "--resize-delay=0.2"]
    process = job.start(*model, *nodes, "--inject=node_lost@step=20,node=3", steps=ENDLESS)
    step = job.wait_for("restored")["step"]
    job.stop(process)
    calm = Job(job.folder / "calm")
    calm.folder.mkdir()
    calm.run(*model, "--nproc-per-node=2", steps=step + 3)

    assert step > 0 and job.losses()[step + 3] == pytest.approx(calm.losses()[step + 3], abs=1e-4)
    assert "going on with 2 nodes" in process.output()
