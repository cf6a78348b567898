"""Every process goes, and the same command resumes from a disk."""

import os
import shutil
import signal

import pytest
from jobs import ENDLESS, STEPS, backstay, fingerprint, flip_byte

FOUR_RANKS = ["--simulate-nodes=2", "--nproc-per-node=2"]
WITH_DISKS = [*FOUR_RANKS, "--local-ckpt-dir=local", "--local-ckpt-interval=100"]


def kill_after_commit(job, tier, *flags):
    """Kills every process as soon as `tier` has a checkpoint, and returns the newest one's step."""
    job.start(*flags, steps=ENDLESS)
    job.wait_for("committed", tier=tier)
    job.kill_everything()
    return job.committed(tier)[-1]


def test_from_local_disks(job, undisturbed):
    step = kill_after_commit(job, "local", *WITH_DISKS)
    output = job.run(*WITH_DISKS, steps=step + 150)

    assert job.restores() == [(step, ["local"])]
    assert f"resumed: step {step} from local" in output
    assert job.digest() == job.digest(folder=job.local) == undisturbed(4, step + 150)


def test_from_one_nodes_disk_which_has_its_peers_replicas(job, undisturbed):
    step = kill_after_commit(job, "local", *WITH_DISKS)
    shutil.rmtree(job.local / "node-0")
    job.run(*WITH_DISKS, steps=step + 150)

    assert job.restores() == [(step, ["local"])]
    assert job.digest() == undisturbed(4, step + 150)


def test_from_the_persistent_tier_when_local_disks_are_wiped(job, undisturbed):
    flags = [*WITH_DISKS, "--persistent-ckpt-interval=100"]
    step = kill_after_commit(job, "persistent", *flags)
    shutil.rmtree(job.local)
    job.run(*flags, steps=step + 150)

    assert job.restores() == [(step, ["persistent"])]
    assert job.digest() == undisturbed(4, step + 150)


def test_from_a_mix_of_tiers_chunk_by_chunk(job, undisturbed):
    flags = [*WITH_DISKS, "--replicas=0"]
    job.run(*flags, steps=30)
    # Each copy of rank 3's piece is damaged, but in different chunks.
    local_piece = job.checkpoint(30, job.local / "node-1") / "rank-00003.piece"
    flip_byte(local_piece, 100)
    stored_piece = job.checkpoint(30) / "rank-00003.piece"
    flip_byte(stored_piece, stored_piece.stat().st_size * 9 // 10)
    output = job.run(*flags)

    assert job.restores() == [(30, ["local", "persistent"])]
    assert f"{local_piece.relative_to(job.folder)} is damaged" in output
    assert job.digest() == undisturbed(4)


@pytest.mark.parametrize("name", ["manifest", "rank-00002.piece"])
@pytest.mark.parametrize("damage", ["flip", "truncate", "delete"])
def test_a_damaged_checkpoint_gives_way_to_an_older_one(job, undisturbed, name, damage):
    job.run("--nproc-per-node=4", steps=20)
    job.run("--nproc-per-node=4", steps=30)
    path = job.checkpoint(30) / name
    {
        "flip": lambda: flip_byte(path),
        "truncate": lambda: path.write_bytes(path.read_bytes()[:-20]),
        "delete": path.unlink,
    }[damage]()
    verified = backstay("ckpt", "verify", job.persistent)
    output = job.run("--nproc-per-node=4")

    assert job.restores()[-1] == (20, ["persistent"])
    assert job.digest() == undisturbed(4)
    assert verified.returncode == 1 and str(path) in verified.stdout
    assert "warning" in output and str(path.relative_to(job.folder)) in output


@pytest.mark.parametrize("name", ["manifest", "rank-00000.piece"])
def test_with_every_checkpoint_damaged_it_fails_and_deletes_nothing(job, name):
    job.run(steps=10)
    job.run(steps=20)
    for step in (10, 20):
        flip_byte(job.checkpoint(step) / name)
    before = fingerprint(job.folder)
    output = job.run(status=1)

    assert "no checkpoint is usable" in output
    assert fingerprint(job.folder) == before
    assert len(job.events("step")) == 20


def test_it_never_starts_over_after_losing_its_only_disks(job):
    kill_after_commit(job, "local", *WITH_DISKS)
    shutil.rmtree(job.local)

    assert "no checkpoint is usable" in job.run(*WITH_DISKS, steps=ENDLESS, status=1)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGHUP])
@pytest.mark.parametrize("nodes", ["--simulate-nodes=3", "--nproc-per-node=3"])
def test_a_signal_saves_one_step_and_asks_for_a_requeue(job, undisturbed, nodes, number):
    process = job.start(nodes, steps=ENDLESS)
    job.wait_for("step", step=10)
    process.send_signal(number)
    job.finish(process, status=75)
    (stopped,) = job.events("stopped")
    job.run(nodes, steps=stopped["step"] + 10)

    assert job.restores() == [(stopped["step"], ["persistent"])] and stopped["step"] >= 10
    assert job.faults() == []
    assert job.digest() == undisturbed(3, stopped["step"] + 10)


def test_max_runtime_stops_it_too(job):
    job.run("--max-runtime=2", "--memory-ckpt-interval=-1", steps=ENDLESS, status=75)

    assert job.committed("persistent") == [job.events("stopped")[0]["step"]]


def test_a_finished_job_exits_at_once_and_trains_on_if_asked(job, undisturbed):
    job.run(steps=20)
    assert "finished at step 20" in job.run(steps=20)
    assert len(job.events("node_started")) == 1

    job.run()
    assert [e["step"] for e in job.events("step")] == list(range(1, STEPS + 1))
    assert job.digest() == undisturbed(1)


@pytest.mark.parametrize("ranks", [2, 3, 6])
def test_another_number_of_ranks_loads_the_same_tensors(job, ranks):
    job.run("--nproc-per-node=4", steps=20)
    job.run("--nproc-per-node=4", steps=21)
    same_ranks = job.events("step", step=21)[0]["loss"]
    shutil.rmtree(job.checkpoint(21))
    job.run(f"--nproc-per-node={ranks}", steps=21)

    assert job.restores()[-1] == (20, ["persistent"])
    assert job.events("step", step=21)[1]["loss"] == pytest.approx(same_ranks, rel=1e-5)
    assert job.events("warning") == []


def test_nodes_with_different_newest_steps_and_swapped_disks_agree_on_one_step(job, undisturbed):
    flags = ["--simulate-nodes=3", "--local-ckpt-dir=local", "--replicas=0"]
    for steps in (10, 20, 30):
        job.run(*flags, steps=steps)
    # The store has only step 10. Two nodes have steps 20 and 30, and the third only step 20.
    for path in [job.checkpoint(20), job.checkpoint(30), job.checkpoint(30, job.local / "node-2")]:
        shutil.rmtree(path)
    for old, new in [(0, "x"), (1, 0), (2, 1), ("x", 2)]:
        (job.local / f"node-{old}").rename(job.local / f"node-{new}")
    job.run(*flags)

    assert job.restores()[-1] == (20, ["local"])
    assert job.digest() == undisturbed(3)


def test_a_job_that_never_saved_says_that_it_starts_again(job):
    job.start(steps=ENDLESS)
    job.wait_for("step")
    job.kill_everything()

    assert "starting again from step 0" in job.run(steps=5)
    assert job.restores() == [(0, [])]


def test_a_finished_job_whose_files_are_missing_is_saved_again_or_fails(job, undisturbed):
    job.run("--local-ckpt-dir=local")
    (job.checkpoint(STEPS) / "rank-00000.piece").unlink()
    assert "no checkpoint is usable" in job.run(status=1)

    job.run("--local-ckpt-dir=local")
    assert job.restores() == [(STEPS, ["local"])]
    assert job.digest() == undisturbed(1)


def test_max_runtime_holds_across_the_loss_of_every_node_in_turn(job):
    process = job.start("--simulate-nodes=2", "--max-runtime=8", steps=ENDLESS)
    job.wait_for("committed", tier="replica")
    os.kill(job.pid_of(node=0), signal.SIGKILL)
    restored = job.wait_for("restored")
    job.wait_for("committed", len(job.committed("replica", restored["time"])) + 1, tier="replica")
    os.kill(job.pid_of(node=1), signal.SIGKILL)
    job.finish(process, status=75)

    assert job.events("stopping")[0]["time"] < restored["time"] + 8
    assert len(job.events("stopped")) == 1
