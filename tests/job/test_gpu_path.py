"""Real jobs on the GPU's path through the trainer and the agent.

The device is tests/kernels/lagging_backend.cc, which computes as the CPU does, and NVML is a mock.
"""

import subprocess
from pathlib import Path

import pytest
from jobs import BACKSTAY, ENDLESS, Job

BUILD = BACKSTAY.parents[1]
CUDA_BACKEND = BUILD / "lib" / "libbackstay-cuda.so"
GPU = "--device=cuda"
EVERY_STEP = "--memory-ckpt-interval=1"
STEPS = 20

needs_nvcc = pytest.mark.skipif(not CUDA_BACKEND.exists(), reason="built without nvcc")


@pytest.fixture(autouse=True)
def stand_ins(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("BACKSTAY_CUDA_BACKEND", str(BUILD / "tests" / "liblagging_backend.so"))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(BUILD / "tests" / "mock_nvml"), prepend=":")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


def opened(job: Job) -> set[tuple[int, int]]:
    """The index of each device that was opened, with the process that opened it."""
    lines = map(str.split, (job.folder / "opened").read_text().splitlines())
    return {(int(index), int(pid)) for index, pid in lines}


@pytest.mark.parametrize("kind", ["rank_killed", "rank_hung"])
def test_a_fault_during_the_copy_costs_one_step(job, undisturbed, kind):
    job.run(GPU, EVERY_STEP, "--simulate-nodes=3", f"--inject={kind}@step=9,rank=1", steps=STEPS)

    assert job.faults() == [(kind, 1, 1)]
    assert job.restores() == [(8, ["memory"])]
    assert job.digest() == undisturbed(3, STEPS)
    # Each rank opened its own GPU, and no standby opened any.
    assert opened(job) == {(e["rank"], e["pid"]) for e in job.events("rank_started")}


def test_a_survivor_ends_its_copy_before_the_agent_gets_its_slots(job):
    (job.folder / "slow").touch()
    job.run(GPU, EVERY_STEP, "--nproc-per-node=2", "--inject=rank_killed@step=1,rank=1", steps=2)

    copies = map(str.split, (job.folder / "slow").read_text().splitlines())
    ends = [float(end) for pid, end in copies if int(pid) == job.pid_of(rank=0)]
    assert ends[0] < job.events("restored")[0]["time"]


def test_kills_at_any_moment_end_exact(job, undisturbed):
    flags = ["--simulate-nodes=2", "--replica-interval=3", "--persistent-ckpt-interval=7"]
    process = job.start(
        GPU, *flags, "--sim-fault-desc=rank_killed,0.2", "--max-restarts=99", steps=ENDLESS
    )
    job.wait_for("restored", 6)
    last = job.stop(process)

    assert job.digest() == undisturbed(2, last)


@pytest.mark.parametrize("interval", ["1", "4", "-1"])
def test_a_stop_saves_a_step_that_the_cpu_resumes(job, undisturbed, interval):
    flags = ["--nproc-per-node=2", f"--memory-ckpt-interval={interval}"]
    last = job.stop(job.start(GPU, *flags, steps=ENDLESS))
    job.run(*flags, steps=last + 2)
    job.run(GPU, *flags, steps=last + 4)

    assert job.faults() == []
    assert job.digest() == undisturbed(2, last + 4)


@pytest.mark.parametrize(
    ("flaw", "reason"), [("sticky", "illegal memory access"), ("torn", "damaged on its way")]
)
def test_a_device_error_replaces_only_its_process(job, undisturbed, flaw, reason):
    process = job.start(GPU, EVERY_STEP, "--nproc-per-node=2", steps=ENDLESS)
    job.wait_for("step", step=3)
    (job.folder / flaw).touch()
    job.wait_for("restored")
    last = job.stop(process)

    (fault,) = job.events("fault")
    assert fault["kind"] == "rank_failed" and reason in fault["reason"]
    assert len(job.events("rank_started")) == 3
    assert job.digest() == undisturbed(2, last)


def test_a_device_that_miscomputes_is_refused(job):
    (job.folder / "wrong").touch()

    assert "failed its self-check: Activate" in job.run(GPU, status=2)
    assert job.events("step") == []


def test_the_profiler_is_on_for_the_steps_asked_for(job):
    job.run(GPU, "--profile-step-start=2", "--profile-step-end=5", steps=7)

    assert (job.folder / "profiled").read_text() == "0011100"


def test_a_missing_back_end_is_no_reason_to_use_the_cpu(job, monkeypatch):
    monkeypatch.setenv("BACKSTAY_CUDA_BACKEND", "/nowhere.so")

    assert "there is no CUDA back end at /nowhere.so" in job.run(GPU, status=2)


@needs_nvcc
def test_the_real_back_end_says_why_it_has_no_gpu(job, monkeypatch):
    monkeypatch.delenv("BACKSTAY_CUDA_BACKEND")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    output = job.run(GPU, status=2)

    assert "driver is missing" in output or "no CUDA-capable device" in output


@pytest.mark.parametrize("program", ["backstay", "backstay-trainer"])
def test_the_programs_link_nothing_of_nvidias(program):
    needed = subprocess.check_output(["ldd", BACKSTAY.with_name(program)], text=True)

    assert not [name for name in ("libcud", "libcublas", "libnccl", "libnv") if name in needed]


@needs_nvcc
@pytest.mark.parametrize(
    ("event", "cause"),
    [("0 xid 79", "Xid 79"), ("0 ecc 0", "an uncorrectable ECC error"), ("0 lost 0", "a fall off")],
)
def test_a_fatal_gpu_error_gives_its_node_to_a_spare(job, undisturbed, monkeypatch, event, cause):
    # Node 1 has the second visible GPU, which is NVML's first.
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,GPU-0")
    process = job.start(GPU, "--simulate-nodes=2", "--spares=1", steps=ENDLESS)
    job.wait_for("committed", tier="replica")
    events: Path = job.folder / "nvml-events"
    # Harmless errors, and a fatal one of a GPU that isn't ours.
    events.write_text(f"2 xid 13\n2 xid 63\n1 xid 79\n{event}\n")
    fault = job.wait_for("fault")
    # Simulated nodes share one machine, so the spare finds the same GPU broken.
    job.wait_for("fault", 2, kind="gpu_failed")
    process.terminate()
    job.finish(process, status=75)

    assert (fault["kind"], fault["node"]) == ("gpu_failed", 1)
    assert f"lost GPU 1 to {cause}" in fault["reason"]
    assert job.pid_of(node=1) == job.events("spare_started")[0]["pid"]
    assert job.digest() == undisturbed(2, job.events("stopped")[-1]["step"])
