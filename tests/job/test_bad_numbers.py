"""NaN, flipped bits and spikes of the loss."""

import random

import pytest
from jobs import MODEL, STEPS, Job, backstay, ckpt

THREE = "--nproc-per-node=3"


@pytest.mark.parametrize("precision", [(), ("--fp32",)])
@pytest.mark.parametrize("kind", ["nan", "bit_flip"])
def test_a_spoiled_step_is_blamed_and_done_again(job, undisturbed, kind, precision):
    job.run("--simulate-nodes=3", *precision, f"--inject={kind}@step=20,rank=1")

    assert job.faults() == [(kind, 1, 1)]
    assert job.restores() == [(20, ["memory"])]
    assert [e["step"] for e in job.events("step")] == list(range(1, STEPS + 1))
    assert len(job.events("rank_started")) == 3
    assert job.digest() == undisturbed(3, STEPS, *precision)


def test_two_ranks_catch_a_flipped_bit_but_blame_nobody(job, undisturbed):
    job.run("--nproc-per-node=2", "--inject=bit_flip@step=20")

    assert job.faults() == [("bit_flip", None, None)]
    assert job.restores() == [(20, ["memory"])]
    assert job.digest() == undisturbed(2)


def test_a_flip_in_a_step_that_is_not_checked_goes_unseen_and_changes_the_result(job, undisturbed):
    job.run(THREE, "--check-weights-interval=4", "--inject=bit_flip@step=20")

    assert job.faults() == []
    assert job.digest() != undisturbed(3)


def nan_after(step, times):
    """Restores are from an earlier step, so that each injection comes round."""
    return ["--memory-ckpt-interval=2", *[f"--inject=nan@step={step}"] * times]


def test_a_second_nan_goes_back_to_a_checkpoint_on_disk(job, undisturbed):
    job.run(THREE, "--persistent-ckpt-interval=20", *nan_after(35, 2))

    assert job.faults() == [("nan", 0, 2)] * 2
    assert job.restores() == [(34, ["memory"]), (20, ["persistent"])]
    assert job.digest() == undisturbed(3)


def test_a_restored_state_that_goes_bad_never_evicts_the_last_good_checkpoint(job):
    job.run(THREE, "--keep=2", steps=20)
    job.run(THREE, "--keep=2", steps=30)
    flags = [THREE, "--keep=2", "--persistent-ckpt-interval=1", "--memory-ckpt-interval=-1"]
    # Step 34 is the first to be spoiled, whichever step the job is restored to.
    output = job.run(*flags, *["--inject=nan@step=33"] * 3, "--inject=nan@step=34", status=1)

    assert "from an older checkpoint too" in output
    assert {kind for kind, _, _ in job.faults()} == {"nan"}
    assert job.restores()[-1] == (20, ["persistent"])
    assert all(row["ok"] for row in ckpt("verify", job.persistent, "--step=20"))


def test_a_run_that_diverges_stops_and_saves_nothing(job):
    output = job.run(THREE, "--lr=1e30", status=1)

    assert [kind for kind, _, _ in job.faults()] == ["nan"] * 3
    assert job.restores() == [(1, ["memory"]), (0, [])]
    assert "not finite at step 2" in output
    assert job.committed("persistent") == []


def test_skipping_the_batch_equals_a_rollback_that_skips_it(job, tmp_path_factory):
    job.run(THREE, "--skip-nan-batches", *nan_after(35, 2), steps=40)
    assert [(e["step"], e["skipped_steps"]) for e in job.events("rolled_back")] == [(35, 1)]
    # The skip outlives the command.
    job.run(THREE)

    by_hand = Job(tmp_path_factory.mktemp("by_hand"))
    by_hand.run(THREE, steps=35)
    by_hand.command("rollback", "--step=35", "--skip-steps=1")
    by_hand.run(THREE)
    assert job.digest() == by_hand.digest()


def test_a_spike_rolls_back_and_passes_over_its_data(job):
    # Samples are 32 bytes long. All but one are as easy to learn as text can be.
    noise = random.Random(1).randbytes(32)
    (job.folder / "text").write_bytes(b"a" * 32 * 3000 + noise + b"a" * 32 * 3000)
    model = [flag for flag in MODEL if flag != "--mock-data"]
    command = ["train", *model, THREE, "--job-name=job", "--data-path=text", "--max-steps=500"]
    command += ["--persistent-ckpt-interval=10", "--rollback-on-spike=3"]
    assert backstay(*command, cwd=job.folder).returncode == 0

    spike, rollback = job.events("fault")[0], job.events("rolled_back")[0]
    losses = [e for e in job.events("step") if e["time"] <= spike["time"]]
    bad = losses[-1]
    assert spike["kind"] == "loss_spike" and bad["loss"] > 3 * losses[-2]["loss"]
    assert rollback["step"] + rollback["skipped_steps"] == bad["step"]
    # A slot may have its piece of that step still, so the tiers vary.
    assert job.restores()[0][0] == rollback["step"] in job.committed("persistent")
    assert max(loss for step, loss in job.losses().items() if step > rollback["step"]) < bad["loss"]
