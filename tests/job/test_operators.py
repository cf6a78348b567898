"""`backstay stop`, `inject` and `rollback`, and other ways of stopping a job."""

import os
import shutil
import signal

import pytest
from jobs import ENDLESS, STEPS, Job, backstay, ckpt, flip_byte

THREE = "--simulate-nodes=3"
EVERY_TIER = [THREE, "--local-ckpt-dir=local", "--local-ckpt-interval=5", "--replica-interval=2"]
EVERY_TIER += ["--persistent-ckpt-interval=20", "--keep=1000"]


def test_stop_returns_once_one_step_is_saved(job, undisturbed):
    process = job.start(THREE, steps=ENDLESS)
    job.wait_for("step", step=5)
    output = job.command("stop")
    step = ckpt("ls", job.persistent)[-1]["step"]

    assert output == f"stopped at step {step}\n"
    job.finish(process, status=75)
    assert "not running" in job.command("stop")
    assert job.digest() == undisturbed(3, step)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1])
@pytest.mark.parametrize("target", [{"rank": 1}, {"node": 2}])
def test_a_signal_to_one_process_twice_stops_the_job(job, undisturbed, number, target):
    process = job.start(THREE, steps=ENDLESS)
    job.wait_for("step", step=5)
    for _ in range(2):
        os.kill(job.pid_of(**target), number)
    job.finish(process, status=75)
    (stopped,) = job.events("stopped")
    job.run(THREE, steps=stopped["step"] + 5)

    assert job.faults() == [] and job.restores() == [(stopped["step"], ["persistent"])]
    assert job.digest() == undisturbed(3, stopped["step"] + 5)


def test_an_injected_preemption_fires_once(job, undisturbed):
    job.run(THREE, "--inject=preempt@step=20", status=75)
    (stopped,) = job.events("stopped")
    job.run(THREE, "--inject=preempt@step=20")

    assert stopped["step"] >= 20 and job.restores() == [(stopped["step"], ["persistent"])]
    assert job.digest() == undisturbed(3)


def test_inject_strikes_a_running_job(job, undisturbed):
    process = job.start(THREE, steps=ENDLESS)
    job.wait_for("step", step=5)
    assert "the kinds are" in job.command("inject", "meteor", status=2)
    assert "ranks are 0 to 2" in job.command("inject", "nan,rank=3", status=2)
    assert "rank 1 on node 1" in job.command("inject", "rank_killed,rank=1")
    restored = job.wait_for("restored")
    last = job.stop(process)

    assert [e["kind"] for e in job.events("fault_injected")] == ["rank_killed"]
    assert job.faults() == [("rank_killed", 1, 1)] and restored["sources"] == ["memory"]
    assert "not running" in job.command("inject", "rank_killed", status=2)
    assert job.digest() == undisturbed(3, last)


@pytest.mark.parametrize("command", [["stop"], ["inject", "nan"], ["rollback", "--step=1"]])
def test_a_folder_that_is_no_jobs(tmp_path, command):
    result = backstay(command[0], tmp_path, *command[1:])
    assert result.returncode == 2 and "is no job's folder" in result.stderr


def test_nobody_commands_a_job_without_its_secret(job, monkeypatch, tmp_path_factory):
    other = Job(tmp_path_factory.mktemp("other"))
    other.run(steps=1)
    secret = (other.persistent / "office/secret.pem").read_text()
    monkeypatch.setenv("BACKSTAY_SECRET", secret)
    process = job.start(THREE, steps=ENDLESS)
    job.wait_for("step", step=5)
    assert not (job.persistent / "office/secret.pem").exists()

    monkeypatch.delenv("BACKSTAY_SECRET")
    assert "secret" in job.command("inject", "rank_killed", status=2)
    monkeypatch.setenv("BACKSTAY_SECRET", secret)
    job.command("stop")
    job.finish(process, status=75)
    assert job.events("fault_injected") == []


@pytest.fixture(scope="module")
def at_half_the_rate(tmp_path_factory):
    """The digest of a run whose command halved the learning rate after step 20."""
    job = Job(tmp_path_factory.mktemp("halved"))
    job.run("--nproc-per-node=3", steps=20)
    job.run("--nproc-per-node=3", "--lr=0.0005", steps=400)
    return job.digest()


@pytest.mark.parametrize("crash", ["none", "processes", "processes and disks"])
def test_a_rollback_and_its_rate_hold_through_a_crash(job, at_half_the_rate, crash):
    # A busy disk may skip any step but a run's last.
    job.run(*EVERY_TIER, steps=20)
    process = job.start(*EVERY_TIER, steps=ENDLESS)
    job.wait_for("committed", 3, tier="persistent")
    assert job.committed("persistent")[0] == 20
    assert "It has these: 20, " in job.command("rollback", "--step=21", status=2)
    assert "rolled back to step 20" in job.command("rollback", "--step=20", "--lr=0.0005")
    abandoned = job.committed("persistent")[1:3]
    if crash == "none":
        job.wait_for("restored", 2)
        job.stop(process)
    job.kill_everything()
    if crash == "processes and disks":
        shutil.rmtree(job.local)
    job.run(THREE, "--local-ckpt-dir=local", "--keep=1", steps=400)

    assert job.restores()[1][0] == 20
    assert job.digest() == at_half_the_rate
    kept = {row["step"] for row in ckpt("ls", job.persistent) if row["state"] == "abandoned"}
    assert set(abandoned) <= kept


def test_a_finished_job_is_rolled_back_with_a_skip_and_a_rate(job, undisturbed):
    flags = ["--nproc-per-node=3", "--persistent-ckpt-interval=20"]
    job.run(*flags)
    first = job.losses()
    job.command("rollback", "--step=20", "--skip-steps=7", "--lr=0")
    assert job.digest() == undisturbed(3, 20)
    job.run(*flags)
    skipping = job.losses()

    # With no learning, a step's loss depends only on its batch.
    job.command("rollback", "--step=20", "--lr=0")
    job.run(*flags)
    assert [skipping[step] for step in range(21, 41)] == [
        job.losses()[step] for step in range(28, 48)
    ]
    assert job.losses()[21] == first[21] and job.losses()[22] != first[22]

    # A new --lr on the command line overrides the rollback's.
    job.command("rollback", "--step=20", "--lr=0")
    job.run(*flags, "--lr=0.002")
    assert job.digest() != undisturbed(3, 20) and job.restores()[-1][0] == 20
    assert job.events("finished")[-1]["step"] == STEPS


def test_a_damaged_record_of_a_rollback_stops_the_job(job):
    job.run("--persistent-ckpt-interval=20")
    job.command("rollback", "--step=20", "--skip-steps=7")
    (record,) = job.persistent.glob("office/rollback-*")
    flip_byte(record)

    assert record.name in job.run(status=2)
    assert job.restores() == []
