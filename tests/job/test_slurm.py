"""Jobs in Slurm's environment and, in the long tests, under the sbatch template on a real Slurm."""

import os
import re
import subprocess
import time
from pathlib import Path

import pytest
from jobs import BACKSTAY, ENDLESS, MODEL, PATIENCE, ROOT, Job, wait_until

from scripts import EXAMPLES, JOB_FLAGS

TEMPLATE = ROOT / "deploy/slurm/backstay.sbatch"
TRAIN = ["train", *MODEL, *JOB_FLAGS, "--local-ckpt-dir=local", f"--max-steps={ENDLESS}"]


def task(number, tasks):
    step = ["SLURM_STEP_ID=0", f"SLURM_NTASKS={tasks}", f"SLURM_JOB_NUM_NODES={tasks}"]
    own = [f"SLURM_PROCID={number}", f"SLURM_NODEID={number}", f"SLURMD_NODENAME=n{number}"]
    return ["env", "OMP_NUM_THREADS=1", *step, *own]


def test_each_task_is_a_node_of_the_trainer(job, undisturbed):
    commands = [job.start("--network-interface=lo", under=task(n, 3)) for n in range(3)]
    for command in commands:
        job.finish(command)
    hosts = {event["node"]: event["host"] for event in job.events("node_started")}
    assert hosts == {0: "n0", 1: "n1", 2: "n2"}
    assert job.digest() == undisturbed(3)


def test_the_end_of_the_allocation_is_a_deadline(job):
    ending = ["env", f"SLURM_JOB_END_TIME={time.time() + 12:.0f}"]
    assert "Slurm's time limit" in job.finish(job.start(steps=ENDLESS, under=ending), status=75)


def test_an_end_that_has_passed_was_put_off(job):
    job.finish(job.start(steps=2, under=["env", "SLURM_JOB_END_TIME=1000"]))


@pytest.mark.long
@pytest.mark.skipif(os.geteuid() != 0, reason="a /dev of its own needs root")
def test_tasks_on_one_host_each_have_their_own_gpus_first(job):
    # The driver's files, for a host with an address that isn't loopback's.
    host = """mount -t tmpfs none /dev; mknod /dev/null c 1 3; mknod /dev/urandom c 1 9
    touch /dev/nvidia0 /dev/nvidia1 /dev/nvidia2 /dev/nvidia3
    ip link set lo up; ip address add 192.0.2.1/32 dev lo
    for task in 0 1; do SLURM_PROCID=$task SLURM_LOCALID=$task "$@" & done; wait"""
    step = ["env", "SLURM_STEP_ID=0", "SLURM_NTASKS=2", "CUDA_VISIBLE_DEVICES=d,c,b,a"]
    under = [*step, "unshare", "--mount", "--net", "sh", "-ec", host, "sh"]
    job.start("--nproc-per-node=2", "--local-addr=192.0.2.1", steps=ENDLESS, under=under)
    job.wait_for("step")
    environments = [Path(f"/proc/{job.pid_of(rank=rank)}/environ").read_text() for rank in (0, 2)]
    visible = [re.search("CUDA_VISIBLE_DEVICES=([a-d,]+)", each)[1] for each in environments]
    assert visible == ["d,c,b,a", "b,a,d,c"]


class Cluster:
    """Four nodes. Its processes, and so the pids in a job's events, are in a namespace."""

    def __init__(self, folder):
        command = [ROOT / "scripts/with-slurm", folder, "4", "sh", "-c", "echo $PPID; exec cat"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.keeper = subprocess.Popen(command, **pipes)
        assert self.keeper.stdout.readline() == b"1\n"
        self.folder = folder
        spaces = f"/proc/{self.keeper.pid}/ns"
        self.enter = ["nsenter", f"--target={self.keeper.pid}", "--net", "--uts", "--mount"]
        self.enter += [f"--pid={spaces}/pid_for_children"]

    def run(self, *command, cwd="/"):
        settings = [f"SLURM_CONF={self.folder}/slurm.conf", f"BACKSTAY={BACKSTAY}"]
        command = [*self.enter, "env", f"--chdir={cwd}", *settings, "OMP_NUM_THREADS=1", *command]
        return subprocess.check_output(list(map(str, command)), text=True, timeout=PATIENCE).strip()

    def submit(self, job, *arguments, flags=()):
        command = ["sbatch", "--parsable", "--output=output", *flags, TEMPLATE, *arguments]
        return self.run(*command, cwd=job.folder)

    def about(self, number):
        return dict(re.findall(r"(\w+)=(\S*)", self.run("scontrol", "show", "job", number)))

    def end_of(self, number):
        """Its state, its exit status and its number of requeues."""

        def ended():
            about = self.about(number)
            return about["JobState"] in ("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT") and about

        about = wait_until(lambda: time.sleep(0.2) or ended(), "the job's end")
        return about["JobState"], about["ExitCode"], int(about["Restarts"])

    def lose(self, node, agent):
        """Kills the node's daemons, its task's shell and its agent."""

        def parent_of(pid):
            return self.run("cat", f"/proc/{pid}/stat").rpartition(")")[2].split()[1]

        shell = parent_of(agent)
        slurmd = (self.folder / f"{node}.pid").read_text().strip()
        self.run("sh", "-c", f"kill -KILL {slurmd} {parent_of(shell)} {shell} {agent}")
        # As Slurm would after SlurmdTimeout.
        self.run("scontrol", "update", f"NodeName={node}", "State=DOWN", "Reason=lost")


@pytest.fixture
def cluster(tmp_path):
    if os.geteuid() != 0:
        pytest.skip("Slurm's daemons need root")
    cluster = Cluster(tmp_path / "slurm")
    yield cluster
    cluster.keeper.communicate()
    for output in tmp_path.glob("output"):
        print(output.read_text())


@pytest.fixture
def batch(tmp_path):
    """A job whose processes end with the cluster."""
    return Job(tmp_path)


@pytest.mark.long
def test_a_spare_replaces_a_lost_node_and_the_allocation_goes_on(cluster, batch, undisturbed):
    number = cluster.submit(batch, *TRAIN, "--replica-interval=5", flags=["--nodes=4"])
    batch.wait_for("spare_started")
    batch.wait_for("committed", tier="replica")
    # The batch script is on the first.
    cluster.lose("n2", batch.wait_for("node_started", host="n2")["pid"])

    assert "replica" in batch.wait_for("restored")["sources"]
    assert batch.events("node_started")[-1].items() >= {"node": 1, "host": "n4"}.items()
    batch.wait_for("step", len(batch.events("step")) + 5)
    assert cluster.about(number)["JobState"] == "RUNNING"
    cluster.run("scancel", number)
    assert cluster.end_of(number)[::2] == ("CANCELLED", 0)
    assert batch.digest() == undisturbed(3, batch.wait_for("stopped")["step"])


@pytest.mark.long
def test_the_warning_saves_and_requeues_and_scancel_only_saves(cluster, batch, undisturbed):
    number = cluster.submit(batch, *TRAIN, flags=["--time=60"])
    batch.wait_for("step", 5)
    # It brings the end within the template's warning, and the job's deadline doesn't know.
    cluster.run("scontrol", "update", f"JobId={number}", "TimeLimit=2")
    assert "SIGUSR1" in batch.wait_for("stopping")["reason"]
    saved = batch.wait_for("stopped")["step"]
    wait_until(lambda: cluster.about(number)["JobState"] == "PENDING", "the requeue")
    cluster.run("scontrol", "update", f"JobId={number}", "TimeLimit=60")

    assert batch.wait_for("restored")["step"] == saved
    batch.wait_for("step", step=saved + 5)
    cluster.run("scancel", number)
    assert cluster.end_of(number)[::2] == ("CANCELLED", 1)
    # A spare leaves at a signal, even if it hosts the coordinator.
    assert {kind for kind, _, _ in batch.faults()} <= {"coordinator_killed"}
    assert batch.digest() == undisturbed(2, batch.wait_for("stopped", 2)["step"])
    assert not list(batch.folder.glob(".backstay-*"))


@pytest.mark.long
def test_a_job_that_outlives_a_node_completes(cluster, batch, undisturbed):
    faults = ["--replica-interval=5", "--inject=node_lost@step=30,node=1"]
    number = cluster.submit(batch, *TRAIN, "--max-steps=60", *faults)
    assert cluster.end_of(number) == ("COMPLETED", "0:0", 0)
    assert [kind for kind, _, _ in batch.faults()] == ["node_lost"]
    assert batch.digest() == undisturbed(2)
    assert (
        "Slurm's time limit sets --max-runtime to 3h 59m" in (batch.folder / "output").read_text()
    )


@pytest.mark.long
def test_bad_flags_are_not_requeued(cluster, batch):
    number = cluster.submit(batch, *TRAIN, "--keep=0")
    assert cluster.end_of(number) == ("FAILED", "2:0", 0)


@pytest.mark.long
def test_a_script_saves_on_the_warning_and_resumes(cluster, batch):
    script = ["run", *JOB_FLAGS, EXAMPLES / "ddp.py", ENDLESS]
    number = cluster.submit(batch, *script, flags=["--nodes=2"])
    batch.wait_for("step", 5)
    cluster.run("scancel", "--signal=USR1", number)
    saved = batch.wait_for("stopped")["step"]
    assert batch.wait_for("restored")["step"] == saved
    cluster.run("scancel", number)
    assert cluster.end_of(number)[::2] == ("CANCELLED", 1)
    assert batch.faults() == []


@pytest.mark.long
def test_srun_lays_out_the_doctor_the_trainer_and_a_script(cluster, batch, undisturbed):
    def srun(*command):
        layout = ["--nodes=2", "--ntasks-per-node=2"]
        return cluster.run("srun", *layout, BACKSTAY, *command, cwd=batch.folder)

    assert "4 nodes: 0 failures" in srun("doctor", "--size=4MiB", "--device=cpu")
    srun(*TRAIN, "--max-steps=60")
    assert batch.digest() == undisturbed(4)
    srun("run", "--no-python", "sh", "-c", "touch place-$RANK$LOCAL_RANK$GROUP_RANK")
    places = sorted(path.name for path in batch.folder.glob("place-*"))
    assert places == ["place-000", "place-110", "place-201", "place-311"]
