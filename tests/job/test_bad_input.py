"""Bad input gets status 2 and its cause, before training starts and with nothing deleted."""

import pytest
from jobs import ENDLESS, MODEL, backstay, fingerprint, free_port


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--data-path=missing.txt"], "missing.txt"),
        (["--data-path=empty.txt"], "empty"),
        (["--mock-data", "--hidden-size=250"], "--hidden-size"),
        (["--mock-data", "--simulate-nodes=3"], "--global-batch-size"),
        (["--mock-data", "--log-dir=/proc/runs"], "--log-dir: cannot create the folder /proc/runs"),
        (["--mock-data", "--persistent-ckpt-dir=empty.txt"], "--persistent-ckpt-dir: "),
        (["--mock-data", "--local-ckpt-dir=/proc/local"], "--local-ckpt-dir: "),
        (["--mock-data", "--local-ckpt-interval=5"], "needs --local-ckpt-dir"),
        (["--mock-data", "--replica-interval=0"], '--replica-interval: "0" is no interval'),
        (["--mock-data", "--replicas=1"], "--replicas 1 needs 2 nodes"),
        (["--mock-data", "--inject=rank_killed@step=5,rank=1"], "ranks are 0 to 0"),
        (["--mock-data", "--inject=meteor@step=5"], "the kinds are"),
        (["--mock-data", "--inject=rank_killed"], "KIND@step=N"),
        (["--mock-data", "--job-name=../up"], "--job-name"),
        (["--mock-data", "--max-runtime=soon"], "--max-runtime"),
        (["--mock-data", "--spares=1"], "--simulate-nodes"),
        (["--mock-data", "--max-stepz=5"], "--max-stepz"),
    ],
)
def test_flags(tmp_path, flags, cause):
    (tmp_path / "empty.txt").touch()
    result = backstay("train", *flags, cwd=tmp_path)

    assert result.returncode == 2 and cause in result.stderr
    assert not any(log.read_text() for log in tmp_path.glob("**/events.jsonl"))


@pytest.mark.parametrize("only_local", [False, True])
def test_a_checkpoint_of_another_model(job, only_local):
    job.run("--local-ckpt-dir=local", steps=5)
    if only_local:
        job.persistent.rename(job.folder / "elsewhere")
    before = fingerprint(job.folder)

    output = job.run("--local-ckpt-dir=local", "--num-layers=3", status=2)
    assert "another model" in output and "--num-layers is 2 there and 3 here" in output
    assert fingerprint(job.folder) == before


def test_another_jobs_local_folder(job):
    job.run("--local-ckpt-dir=local", steps=5)
    before = fingerprint(job.folder)

    output = job.run("--local-ckpt-dir=local", "--persistent-ckpt-dir=other", status=2)
    assert f"has checkpoints of the job that is in {job.persistent}" in output
    assert fingerprint(job.folder) == before


def test_a_defaulted_name_resumes_only_its_own_command(tmp_path):
    assert backstay("train", *MODEL, "--max_steps", 5, cwd=tmp_path).returncode == 0

    other = backstay("train", *MODEL, "--max-steps=9", "--lr=0.002", cwd=tmp_path)
    assert other.returncode == 2 and "--lr is 0.001 there and 0.002 here" in other.stderr
    named = backstay(
        "train", *MODEL, "--max-steps=9", "--lr=0.002", "--job-name=tiny", cwd=tmp_path
    )
    assert named.returncode == 0 and "resumed: step 5" in named.stdout
    assert backstay("ckpt", "verify", "runs/tiny", cwd=tmp_path).stdout.count("ok") == 2


@pytest.mark.parametrize("flags", [[], ["--simulate-nodes=2", "--local-ckpt-dir=local"]])
def test_a_second_job_on_a_live_jobs_folder(job, flags):
    first = job.start(*flags, steps=ENDLESS)
    job.wait_for("step")

    assert "running" in job.run(*flags, steps=ENDLESS, status=2)
    job.stop(first)
    assert job.faults() == []


def test_a_node_with_other_flags(job):
    flags = ["--nnodes=2", "--network-interface=lo"]
    job.start(*flags, "--node-rank=0")
    job.wait_for("node_started")

    assert "--seed is 1234 there and 7 here" in job.run(*flags, "--seed=7", status=2)


def test_nodes_that_do_not_share_the_persistent_folder(job):
    flags = ["--nnodes=2", f"--rdzv-endpoint=127.0.0.1:{free_port()}"]
    job.start(*flags, "--node-rank=0")

    output = job.run(*flags, "--node-rank=1", "--persistent-ckpt-dir=private", status=2)
    assert "private/job has no record" in output


@pytest.mark.parametrize("command", ["ls", "verify", "digest"])
def test_ckpt_commands_on_no_folder(tmp_path, command):
    result = backstay("ckpt", command, tmp_path / "missing")

    assert result.returncode == 2 and "missing is not a folder" in result.stderr
