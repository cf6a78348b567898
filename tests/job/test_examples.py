"""The PyTorch examples end exact on four ranks, whatever befalls them."""

import pytest
from jobs import Job

import backstay
from scripts import EXAMPLES, run

STEPS = 70
FAULTS = ["rank_killed@step=8,rank=1", "rank_hung@step=16,rank=2", "node_lost@step=24,node=1"]
GPT2 = "--preload=transformers.models.gpt2.modeling_gpt2"


@pytest.mark.parametrize(
    ("example", "flags"),
    [
        ("ddp.py", []),
        ("fsdp2.py", []),
        pytest.param("huggingface.py", [GPT2], marks=pytest.mark.long),
    ],
)
def test_it_ends_exact_after_each_kind_of_fault(job, tmp_path_factory, example, flags):
    undisturbed = Job(tmp_path_factory.mktemp("undisturbed"))
    run(undisturbed, "--nproc-per-node=4", *flags, EXAMPLES / example, STEPS)
    command = ["--simulate-nodes=2", "--nproc-per-node=2", "--replica-interval=5", *flags]
    command += ["--memory-ckpt-interval=1", *(f"--inject={each}" for each in FAULTS)]
    command += ["--inject=preempt@step=30", EXAMPLES / example, STEPS]
    run(job, *command, status=75)
    run(job, *command)

    assert [kind for kind, _, _ in job.faults()] == ["rank_killed", "rank_hung", "node_lost"]
    killed, frozen, lost, preempted = job.restores()
    assert killed == (8, ["memory"]) and frozen == (16, ["memory"])
    assert 0 < lost[0] <= 24 and "replica" in lost[1]
    assert 30 <= preempted[0] < STEPS and preempted[1] == ["persistent"]
    assert job.digest() == undisturbed.digest() and undisturbed.faults() == []
    for rank in range(4):
        found, wanted = (backstay.read(each.persistent, rank=rank) for each in (job, undisturbed))
        assert found["backstay.random"]["torch"] == wanted["backstay.random"]["torch"]
