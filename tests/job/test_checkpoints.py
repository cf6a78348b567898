"""What the tiers leave on disk, and the commands that look at it."""

import json
import shutil

import pytest
from jobs import STEPS, backstay, flip_byte

ALL_TIERS = ["--simulate-nodes=2", "--local-ckpt-dir=local", "--replica-interval=10"]


def listed(folder):
    rows = json.loads(backstay("ckpt", "ls", folder, "--json").stdout)
    return [(row["step"], row["tier"], row["state"]) for row in rows]


def test_each_tier_keeps_to_its_interval_and_its_retention(job):
    intervals = ["--local-ckpt-interval=25", "--persistent-ckpt-interval=50"]
    job.run(*ALL_TIERS, *intervals, "--keep=2", steps=300)

    assert job.committed("memory") == list(range(1, 301))
    for tier, interval in [("replica", 10), ("local", 25), ("persistent", 50)]:
        # A slow disk may skip steps, but then it says how many.
        events = job.events("committed", tier=tier)
        assert all(event["step"] % interval == 0 for event in events)
        accounted = sum(1 + event.get("skipped", 0) for event in events)
        assert accounted == events[-1]["step"] // interval
    for tier, folder in [("local", job.local), ("persistent", job.persistent)]:
        assert listed(folder) == [(step, tier, "whole") for step in job.committed(tier)[-2:]]
        assert listed(folder)[-1][0] == 300
        assert backstay("ckpt", "verify", folder).returncode == 0


def test_pruning_spares_files_that_are_not_ours(job):
    job.run("--keep=1", steps=10)
    notes = job.checkpoint(10) / "notes.txt"
    notes.write_text("mine")
    job.run("--keep=1", steps=20)

    assert list(notes.parent.iterdir()) == [notes]


def test_a_checkpoint_that_cannot_be_pruned_is_reported_and_shields_no_other(job):
    job.run(steps=10)
    job.run(steps=20)
    manifest = job.checkpoint(10) / "manifest"
    manifest.unlink()
    manifest.mkdir()

    assert "old checkpoints were not pruned" in job.run("--keep=1", steps=30)
    assert [step for step, _, _ in listed(job.persistent)] == [10, 30]


@pytest.mark.parametrize("offset", [None, -1], ids=["chunk", "index"])
def test_resharding_takes_what_is_damaged_from_the_local_disk(job, offset):
    job.run("--nproc-per-node=4", "--local-ckpt-dir=local", steps=20)
    job.run("--nproc-per-node=4", "--local-ckpt-dir=local", steps=21)
    for folder in (job.persistent, job.local / "node-0"):
        shutil.rmtree(job.checkpoint(21, folder))
    piece = job.checkpoint(20) / "rank-00001.piece"
    flip_byte(piece, offset)
    output = job.run("--nproc-per-node=3", "--local-ckpt-dir=local", steps=21)

    assert job.restores()[-1] == (20, ["local", "persistent"])
    assert f"{piece.relative_to(job.folder)} is damaged" in output
    before, after = (event["loss"] for event in job.events("step", step=21))
    assert after == pytest.approx(before, rel=1e-5)


def test_resharding_goes_back_from_damage_to_an_older_persistent_step(job):
    for steps in (10, 20, 30):
        job.run("--nproc-per-node=4", "--local-ckpt-dir=local", steps=steps)
    # Step 20 is left only on the local disk, from which it can't be resharded.
    shutil.rmtree(job.checkpoint(20))
    for folder in (job.persistent, job.local / "node-0"):
        (job.checkpoint(30, folder) / "rank-00001.piece").write_bytes(b"damaged")
    output = job.run("--nproc-per-node=3", "--local-ckpt-dir=local", steps=31)

    assert job.restores()[-1] == (10, ["persistent"])
    assert "rank-00001.piece is damaged" in output and "step 30 can't be restored" in output


def test_digest_tells_steps_apart_and_refuses_damage(job, undisturbed):
    job.run(steps=20)
    job.run()
    assert job.digest("--step=20") == undisturbed(1, 20) != job.digest()
    assert json.loads(job.digest("--json"))["step"] == STEPS

    for name in ("rank-00000.piece", "manifest"):
        flip_byte(job.checkpoint(STEPS) / name)
        result = backstay("ckpt", "digest", job.persistent)
        assert (result.returncode, result.stdout) == (1, "")
        assert name in result.stderr


def block_save(job, step):
    """Puts a file where the running generation's folder for `step` would go."""
    base = (job.persistent / "office" / "epoch-00000001").read_text().split()[0]
    (job.persistent / f"step-{step:08}-g{int(base) + 1}").touch()


def test_a_failed_save_is_reported_and_the_tier_goes_on(job, undisturbed):
    process = job.start("--nproc-per-node=3", "--persistent-ckpt-interval=200", steps=300)
    job.wait_for("node_started")
    block_save(job, 200)

    assert "step 200 was not saved to the persistent tier" in job.finish(process)
    assert job.committed("persistent") == [300] and job.faults() == []
    assert job.digest() == undisturbed(3, 300)


def test_a_last_step_that_cannot_be_saved_fails_the_job(job):
    process = job.start("--nproc-per-node=3", steps=300)
    job.wait_for("node_started")
    block_save(job, 300)

    assert "error: step 300 was not saved to the persistent tier" in job.finish(process, status=1)
    assert job.events("finished") == []
