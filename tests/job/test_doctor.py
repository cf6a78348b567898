"""`backstay doctor`, and the part of it that every launch runs."""

import ctypes
import json
import os
import shutil
import signal
import tempfile
from pathlib import Path

import pytest
from jobs import BACKSTAY, wait_until

BUILD = BACKSTAY.parents[1]
FOLDERS = ["--local-ckpt-dir=local", "--persistent-ckpt-dir=persistent"]
PAIR = ["--nnodes=2", "--network-interface=lo"]


def start(job, *flags, under=()):
    return job.launch([*under, BACKSTAY, "doctor", "--device=cpu", "--size=4MiB", *FOLDERS, *flags])


def examine(job, *flags, status=0, under=()):
    return json.loads(job.finish(start(job, "--json", *flags, under=under), status))


def found(result, check, severity=None):
    return [
        finding
        for finding in result["findings"]
        if finding["check"] == check and severity in (None, finding["severity"])
    ]


def on(host, *settings):
    return ["env", f"BACKSTAY_HOST={host}", *settings]


@pytest.fixture
def in_memory():
    folder = tempfile.mkdtemp(dir="/dev/shm")
    yield folder
    shutil.rmtree(folder)


def test_one_node_is_timed_and_nothing_is_left_behind(job):
    result = examine(job)
    assert (result["nodes"], result["failures"]) == (1, 0)
    for check in ("snapshot", "local disk", "persistent store", "link", "cpu", "all-reduce"):
        assert found(result, check, "ok")[0]["rate"] > 0
    assert "among 2 ranks" in found(result, "all-reduce")[0]["detail"]
    assert [path.name for path in job.folder.iterdir()] == ["output-0"]


def test_simulated_nodes_are_summed_up_in_a_line_for_each_check(job):
    lines = job.finish(start(job, "--simulate-nodes=2", "--nproc-per-node=2")).splitlines()
    assert lines[-1].startswith("2 nodes: 0 failures")
    (line,) = [line for line in lines if "all-reduce" in line]
    assert "among 4 ranks, with exact sums (the slowest of 2)" in line


def test_nodes_meet_after_a_killed_doctor_and_see_that_their_local_folder_is_shared(job):
    killed = start(job, *PAIR)
    wait_until(lambda: list(job.folder.glob("persistent/*/office/epoch-*")), "its lease")
    killed.send_signal(signal.SIGKILL)
    killed.wait()

    doctors = [start(job, "--json", *PAIR, under=on(host)) for host in "ab"]
    result = json.loads("".join(map(job.finish, doctors)))
    links = {(each["host"], each["detail"].split()[3]) for each in found(result, "link", "ok")}
    assert links == {("a", "b"), ("b", "a")}
    shared = [each for each in found(result, "local folder") if "is shared with" in each["detail"]]
    assert {(each["host"], each["severity"]) for each in shared} == {(h, "warning") for h in "ab"}
    assert list(job.folder.glob("persistent/*")) == []


def test_a_missing_node_is_a_failure_and_the_rest_are_still_examined(job):
    result = examine(job, *PAIR, "--join-timeout=0.3", status=1)
    assert "only 1 of 2" in found(result, "nodes", "failed")[0]["detail"]
    assert found(result, "persistent store", "ok")


def test_one_nodes_bad_disk_is_named_and_fails_every_doctor(job):
    (job.folder / "file").touch()
    good = start(job, "--json", *PAIR, under=on("good"))
    bad = start(job, "--json", *PAIR, "--local-ckpt-dir=file/local", under=on("bad"))
    result = json.loads(job.finish(good, 1) + job.finish(bad, 1))
    severities = {each["host"]: each["severity"] for each in found(result, "local disk")}
    assert severities == {"good": "ok", "bad": "failed"}
    assert len(found(result, "all-reduce", "ok")) == 2


def test_a_device_that_cannot_be_used_is_named_and_no_peer_waits_for_it(job):
    good = start(job, "--json", *PAIR, under=on("good"))
    bad = start(job, "--json", *PAIR, "--device=cuda", under=on("bad", "BACKSTAY_CUDA_BACKEND=/no"))
    result = json.loads(job.finish(good, 1) + job.finish(bad, 1))
    details = {each["host"]: each["detail"] for each in found(result, "gpu", "failed")}
    assert "no CUDA back end at /no" in details["bad"] and "has 0 GPUs" in details["good"]
    assert len(found(result, "all-reduce", "warning")) == 2


def test_a_device_with_queues_of_its_own_is_checked_against_the_cpu(job):
    backend = on("a", f"BACKSTAY_CUDA_BACKEND={BUILD}/tests/liblagging_backend.so")
    result = examine(job, "--device=cuda", "--nproc-per-node=2", under=backend)
    assert len(found(result, "gpu", "ok")) == 2 and found(result, "all-reduce", "ok")


def test_io_uring_is_reported_as_the_kernel_has_it(job):
    io_uring_setup = 425
    ring = ctypes.CDLL(None).syscall(io_uring_setup, 1, ctypes.create_string_buffer(120))
    if ring >= 0:
        os.close(ring)
    assert found(examine(job), "io_uring", "ok" if ring >= 0 else "warning")


def test_a_launch_warns_of_a_local_folder_in_memory_and_of_a_limit(job, in_memory):
    limited = ["prlimit", f"--fsize={64 << 20}"]
    output = job.finish(job.start(f"--local-ckpt-dir={in_memory}", steps=2, under=limited))
    assert f"{in_memory} is on tmpfs, which is memory" in output
    assert "`ulimit -f` is 64" in output
    assert list(Path(in_memory).glob("job/node-0"))


@pytest.mark.parametrize("flag", ["--size=0", "--size=1TB", "--device=tpu", "--nnodes=0"])
def test_bad_flags_are_refused_by_name(job, flag):
    assert flag.split("=")[0] in job.finish(start(job, flag), status=2)
