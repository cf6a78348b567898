"""TensorBoard's files, the trace and the metrics, each read back by an independent reader."""

import contextlib
import json
import re
import socket
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest
from jobs import BACKSTAY, ENDLESS, ROOT, backstay, free_port, wait_until
from pytest import approx
from tensorboard.backend.event_processing import event_accumulator, plugin_event_accumulator

import scripts

# No proxy comes between a test and its own servers.
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))
# With no replica, the two lost nodes take the job back to a persistent step.
REPLAYS = ["--simulate-nodes=2", "--replica-interval=-1", "--persistent-ckpt-interval=10"]
REPLAYS += ["--inject=node_lost@step=17", "--inject=coordinator_killed@step=28"]


def fetch(url):
    with contextlib.suppress(OSError), OPENER.open(url) as answer:
        return answer.read().decode()
    return ""


def scrape(address):
    lines = fetch(f"http://{address}/metrics").splitlines()
    samples = [line.rpartition(" ") for line in lines if line.startswith("backstay_")]
    return {re.sub(r'job_name="job",?|\{|\}|"', "", n)[9:]: float(v) for n, _, v in samples}


def scalars(folder, tag):
    reader = event_accumulator.EventAccumulator(str(folder), {"scalars": 0}).Reload()
    return [(each.step, each.value) for each in reader.Scalars(tag)]


def replay_and_roll_back(job, *flags):
    """Returns each step's loss, in a history of 35 steps that has had 40."""
    job.run(*REPLAYS, "--keep=9", *flags, steps=40)
    step = job.committed("persistent")[0]
    job.command("rollback", f"--step={step}", "--skip-steps=3")
    job.run(*REPLAYS, "--keep=9", *flags, steps=35)
    assert len(job.events("step", step=17)) >= 2
    return [(step, approx(loss)) for step, loss in sorted(job.losses().items()) if step <= 35]


def slices(trace, name):
    return [each for each in trace if each["ph"] == "X" and each["name"] == name]


def read_trace(path):
    """It must be whole JSON, with slices that nest on each track."""
    trace = json.loads(path.read_text())
    spans = sorted((e["tid"], e["ts"], -e["dur"]) for e in trace if e["ph"] == "X")
    open_spans = []
    for track, begin, minus_length in spans:
        open_spans = [each for each in open_spans if each > (track, begin)]
        assert minus_length <= 0 and all(end >= begin - minus_length for _, end in open_spans)
        open_spans.append((track, begin - minus_length))
    return trace


def test_files_follow_the_job_through_replays_a_failover_and_a_rollback(job):
    losses = replay_and_roll_back(job, "--enable-tensorboard", "--trace-name", "a b")
    folder = job.folder / "runs" / "job"
    assert scalars(folder / "tensorboard", "loss") == losses
    assert len(scalars(folder / "tensorboard", "tokens_per_second")) == 35
    reader = plugin_event_accumulator.EventAccumulator(str(folder / "tensorboard")).Reload()
    assert [each.step for each in reader.Tensors("loss")] == list(range(1, 36))

    trace = read_trace(folder / "profile" / "a b_trace.json")
    # A coordinator that is killed may not have traced its last steps.
    steps = [each["args"]["step"] for each in slices(trace, "step")]
    assert steps.count(17) >= 2 and steps[-1] == 35
    assert len(slices(trace, "recovery")) >= 1 and slices(trace, "snapshot")
    assert len(slices(trace, "save")) == len(slices(trace, "copy")) == len(slices(trace, "commit"))
    assert slices(trace, "save")[-1]["args"]["step"] == 35


def test_the_trainers_values_reach_every_output_and_evaluation_is_set_apart(job):
    port = free_port()
    flags = ["--eval-interval=5", "--eval-iters=2", "--lr=0.002", "--nproc-per-node=2"]
    process = job.start(*flags, "--enable-tensorboard", f"--metrics-port={port}", steps=ENDLESS)
    wait_until(lambda: "valuename=validation_loss" in scrape(f"127.0.0.1:{port}"), "an evaluation")
    assert scrape(f"127.0.0.1:{port}")["valuename=lr"] == approx(0.002)
    job.stop(process)
    evaluated = [e for e in job.events("step") if "validation_loss" in e["values"]]
    losses = [(e["step"], approx(e["values"]["validation_loss"])) for e in evaluated]
    assert scalars(job.folder / "runs/job/tensorboard", "validation_loss") == losses
    assert f"validation loss {evaluated[0]['values']['validation_loss']:.4f}" in process.output()
    seconds = json.loads(job.command("report", "--json"))["seconds"]
    assert 0 < seconds["evaluation"] <= sum(e["phases"]["eval"] for e in evaluated) + 1e-4


def test_an_interval_thins_the_saves_and_a_torn_trace_is_mended(job):
    job.run("--profile-ckpt-interval=20", "--memory-ckpt-interval=1", steps=30)
    path = job.folder / "runs" / "job" / "profile" / "checkpoints_trace.json"
    path.write_text(path.read_text()[:-1] + ',{"ph":"X","name":"' + "torn" * 999)
    job.run("--profile_ckpt_interval", 20, "--memory-ckpt-interval=1", steps=70)
    trace = read_trace(path)
    assert [each["args"]["step"] for each in slices(trace, "step")] == list(range(1, 71))
    assert [each["args"]["step"] for each in slices(trace, "snapshot")] == [20, 40, 60]


def test_metrics_follow_the_coordinator(job):
    port = free_port()
    address = f"127.0.0.1:{port}"
    flags = ["--simulate-nodes=2", "--persistent-ckpt-interval=10", f"--metrics-port={port}"]
    process = job.start(*flags, steps=ENDLESS)
    job.wait_for("committed", tier="persistent")
    wait_until(lambda: "checkpoint_steptier=persistent" in scrape(address), "the metrics")
    before = scrape(address)
    assert before["statestate=training"] == 1 and before["nodes"] == 2
    assert before["faults_totalkind=node_lost"] == 0 and before["tokens_per_second"] > 0
    wait_until(lambda: before["loss"] in job.losses().values(), "that loss in the log")
    assert scrape(f"127.0.0.2:{port}") == {}

    job.command("inject", "coordinator_killed")
    restored = job.wait_for("restored")
    wait_until(lambda: scrape(address).get("step", 0) > before["step"] + 99, "the next coordinator")
    after = scrape(address)
    assert after["faults_totalkind=node_lost"] == 1
    assert after["recovery_seconds_total"] == approx(restored["seconds"])
    job.stop(process)


def test_a_script_has_them_all_and_waits_for_a_port_that_is_taken(job):
    script = """
    import backstay
    job = backstay.Job(state={"n": 1})
    for step in job.steps(4):
        with job.phase("eval"):
            while step == 4 and not os.path.exists("go"):
                time.sleep(0.01)
    """
    with socket.create_server(("127.0.0.2", 0)) as squatter:
        address = f"127.0.0.2:{squatter.getsockname()[1]}"
        flags = ["--metrics-port", address, "--tensorboard-dir", "tb/run", "--trace-name=t"]
        process = scripts.start(job, "--cold-start", *flags, scripts.write(job, script))
        job.wait_for("step", 3)
        wait_until(lambda: "metrics are not served yet" in process.output(), "a warning")
    wait_until(lambda: scrape(address).get("phase_seconds_totalphase=eval"), "the metrics")
    (job.folder / "go").touch()
    job.finish(process)
    assert [step for step, _ in scalars(job.folder / "tb/run", "phase_seconds/eval")] == [
        1,
        2,
        3,
        4,
    ]
    assert len(slices(read_trace(job.folder / "runs/job/profile/t_trace.json"), "eval")) == 4


@pytest.mark.parametrize("fault", ["silent", "full"])
def test_a_folder_that_fails_holds_nothing_up(job, monkeypatch, fault):
    switch = job.folder / "switch"
    monkeypatch.setenv("LD_PRELOAD", str(BACKSTAY.parents[1] / "tests" / "libfaulty_storage.so"))
    monkeypatch.setenv("FAULTY_FOLDER", str(job.folder / "board"))
    monkeypatch.setenv("FAULTY_SWITCH", str(switch))
    process = job.start("--tensorboard-dir=board", steps=ENDLESS)
    job.wait_for("step", 3)
    switch.symlink_to(fault)
    job.command("inject", "rank_killed")
    job.wait_for("restored")
    job.wait_for("step", len(job.events("step")) + 5)
    if fault == "full":
        wait_until(lambda: "TensorBoard's file is losing steps" in process.output(), "a warning")
        switch.unlink()
    last = job.stop(process)
    if fault == "full":
        steps = [step for step, _ in scalars(job.folder / "board", "loss")]
        assert steps == sorted(set(steps)) and steps[-1] >= last
    else:
        assert "may lack the last steps" in process.output()


@pytest.mark.parametrize(
    "flag",
    [
        "--tensorboard-dir=file/board",
        "--tensorboard-dir=s3://bucket/board",
        "--trace-name=../up",
        "--profile-ckpt-interval=0",
        "--metrics-port=0",
        "--metrics-port=65536",
        "--metrics-port=127.0.0.1",
    ],
)
def test_a_bad_flag_is_refused_by_name(tmp_path, flag):
    (tmp_path / "file").touch()
    result = backstay("train", "--mock-data", "--max-steps=1", flag, cwd=tmp_path)
    assert result.returncode == 2 and flag.partition("=")[0] in result.stderr


@pytest.mark.long
@pytest.mark.parametrize("fast", ["true", "false"])
def test_tensorboards_own_server_has_one_value_for_each_step(job, fast):
    losses = replay_and_roll_back(job, "--tensorboard-dir=board/run")
    port = free_port()
    command = [Path(sys.executable).with_name("tensorboard"), "--logdir=board", f"--port={port}"]
    job.launch([*command, "--host=127.0.0.1", f"--load_fast={fast}"])
    url = f"http://127.0.0.1:{port}/data/plugin/scalars/scalars?run=run&tag=loss"
    wait_until(lambda: [(s, v) for _, s, v in json.loads(fetch(url) or "[]")] == losses, "them")


@pytest.fixture
def promtool(tmp_path):
    """Debian's. It is only unpacked, since installing it would start a Prometheus server."""
    subprocess.run(["apt-get", "download", "-qq", "prometheus"], cwd=tmp_path, check=True)
    (package,) = tmp_path.glob("prometheus_*.deb")
    subprocess.run(["dpkg-deb", "--extract", package, tmp_path / "prometheus"], check=True)
    return tmp_path / "prometheus" / "usr" / "bin" / "promtool"


@pytest.mark.long
def test_promtool_accepts_the_metrics_and_the_alerts(job, promtool):
    port = free_port()
    flags = ["--simulate-nodes=2", "--inject=rank_killed@step=9", f"--metrics-port={port}"]
    job.start(*flags, '--job-name=a "b"\\\n\udcff', steps=ENDLESS)
    url = f"http://127.0.0.1:{port}/metrics"
    wait_until(lambda: 'tier="memory"' in fetch(url) and "fault_timestamp" in fetch(url), "a fault")
    served = fetch(url)
    subprocess.run([promtool, "check", "metrics"], input=served, text=True, check=True)

    deployed = ROOT / "deploy" / "prometheus"
    subprocess.run([promtool, "check", "config", deployed / "prometheus.yml"], check=True)
    subprocess.run([promtool, "test", "rules", ROOT / "tests/job/alerts_test.yml"], check=True)
    for name in re.findall(r"backstay_\w+", (deployed / "alerts.yml").read_text()):
        assert f"\n{name}{{" in served
