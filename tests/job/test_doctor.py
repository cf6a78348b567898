"""`backstay doctor`, and the part of it that every launch runs."""

import contextlib
import ctypes
import json
import os
import shutil
import signal
import tempfile
from pathlib import Path

import pytest
from bucket import Bucket, use_endpoint
from hosts import Switch, why_not_possible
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


@pytest.mark.skipif(not (BUILD / "tests/mock_nvml").exists(), reason="built without nvcc")
def test_a_gpu_that_has_fallen_off_the_bus_is_named(job):
    (job.folder / "nvml-events").write_text("2 lost 0\n")
    stand_ins = [f"BACKSTAY_CUDA_BACKEND={BUILD}/tests/liblagging_backend.so"]
    stand_ins += [f"LD_LIBRARY_PATH={BUILD}/tests/mock_nvml"]
    result = examine(job, "--device=cuda", status=1, under=on("a", *stand_ins))
    assert "GPU 2 is lost" in found(result, "nvml", "failed")[0]["detail"]


def test_nodes_meet_in_a_bucket_and_leave_it_empty(job, monkeypatch):
    with Bucket() as bucket:
        use_endpoint(monkeypatch, bucket.server_port, job.folder)
        result = examine(job, "--simulate-nodes=2", "--persistent-ckpt-dir=s3://bucket/jobs")
        bucket.shutdown()
    assert len(found(result, "persistent store", "ok")) == 2 and not bucket.objects


@pytest.mark.long
def test_hosts_with_networks_of_their_own_and_then_one_that_is_cut_off(job):
    if reason := why_not_possible():
        pytest.skip(reason)
    with contextlib.closing(Switch()) as switch:
        hosts = switch.add_hosts(3)
        flags = ["--json", "--nnodes=3", "--network-interface=second"]
        doctors = [start(job, *flags, under=host.enter) for host in hosts]
        links = found(json.loads("".join(map(job.finish, doctors))), "link")
        assert {link["detail"].split()[4] for link in links} == {
            f"({host.address('second')})," for host in hosts
        }

        hosts[2].unplug()
        flags += ["--join-timeout=5"]
        doctors = [start(job, *flags, f"--local-addr={h.address()}", under=h.enter) for h in hosts]
        outputs = "".join(job.finish(doctor, status=1) for doctor in doctors)
        assert "of 3 met within --join-timeout: cannot connect to 192.0.2." in outputs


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
