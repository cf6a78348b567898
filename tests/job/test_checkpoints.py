"""What the tiers leave on disk, and the commands that look at it."""

import json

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
