"""backstay.Job in scripts, with and without the launcher."""

import os
import signal
import sys

import pytest
from jobs import Job, flip_byte, free_port, wait_until

import backstay
from scripts import run, said, start, start_alone, write

EVERY_STEP = "--memory-ckpt-interval=1"

DISTRIBUTED = """
import hashlib, random, numpy, torch, torch.distributed as dist, backstay
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP
if "RANK" in os.environ:
    dist.init_process_group("gloo")
for seed in (random.seed, numpy.random.seed, torch.manual_seed):
    seed(RANK)
def digest(*tensors):
    whole = [t.full_tensor() if hasattr(t, "full_tensor") else t for t in tensors]
    return hashlib.sha256(repr([t.tolist() for t in whole]).encode()).hexdigest()
"""

# Everything that has state, and a kill in the second epoch, on an epoch's boundary, and later.
EVERYTHING = """
from torch.distributed.optim import ZeroRedundancyOptimizer
from torchdata.stateful_dataloader import StatefulDataLoader
model = nn.Sequential(nn.Linear(8, 600), nn.BatchNorm1d(600), nn.Dropout(), nn.Linear(600, 600),
                      nn.Linear(600, 8, bias=False))
model[4].weight = nn.Parameter(model[0].weight.detach().clone().t())
model = DDP(model, broadcast_buffers=False, bucket_cap_mb=0.01)
optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam, lr=1e-3)
scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, [4, 9, 14], 0.5)
scaler = torch.amp.GradScaler("cpu", growth_interval=3)
loader = StatefulDataLoader(torch.arange(20) + 100 * RANK, 4, shuffle=True, num_workers=1,
                            generator=torch.Generator().manual_seed(RANK),
                            persistent_workers=True)
seen = {"samples": [], "history": torch.zeros(0)}
job = backstay.Job(model=model, optimizer=optimizer, scheduler=scheduler, scaler=scaler,
                   loader=loader, seen=seen)
def batches():
    while True:
        yield from loader
samples = batches()
for step in job.steps(20):
    batch = next(samples)
    inputs = torch.randn(4, 8) * random.random() + numpy.random.rand() + batch[:, None] / 100
    loss = model(inputs).square().mean()
    optimizer.zero_grad()
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    scheduler.step()
    seen["samples"] += batch.tolist()
    seen["history"] = torch.cat([seen["history"], loss.detach()[None]])
    job.step(loss)
say(weights=digest(*model.state_dict().values()), scale=scaler.get_scale(), samples=seen["samples"],
    losses=seen["history"].tolist(), lr=optimizer.param_groups[0]["lr"])
"""

PLAIN = """
model = nn.Sequential(nn.Linear(8, 8), nn.Dropout(), nn.Linear(8, 1))
model = DDP(model) if dist.is_initialized() else model
optimizer = torch.optim.AdamW(model.parameters())
def train():
    optimizer.zero_grad()
    model(torch.randn(4, 8)).square().mean().backward()
    optimizer.step()
"""

COUNTED = """
job = backstay.Job(model=model, optimizer=optimizer)
say(start=job.completed_steps)
for step in job.steps(int(os.environ.get("STEPS", 30))):
    if step == int(os.environ.get("CRASH_AT", 0)) and RANK == 0 and RESTARTS == 0:
        os.kill(os.getpid(), signal.SIGKILL)
    train()
"""


def script(job, *parts):
    return write(job, DISTRIBUTED + "".join(parts))


@pytest.fixture
def reference(tmp_path_factory):
    job = Job(tmp_path_factory.mktemp("undisturbed"))
    yield job
    job.kill_everything()


def test_three_kills_leave_every_stream_sample_and_scale_exact(job, reference):
    run(reference, "--nproc-per-node=3", script(reference, EVERYTHING))
    kills = [f"--inject=rank_killed@step={step},rank={step % 3}" for step in (7, 10, 14)]
    run(job, "--nproc-per-node=3", EVERY_STEP, *kills, script(job, EVERYTHING))

    assert job.restores() == [(7, ["memory"]), (10, ["memory"]), (14, ["memory"])]
    assert job.digest() == reference.digest() and len(job.losses()) == 20
    for rank in range(3):
        assert said(job, rank) == said(reference, rank)
        samples = said(job, rank)[0]["samples"]
        assert sorted(samples) == sorted([100 * rank + each for each in range(20)] * 4)
    assert said(job, 0)[0]["weights"] != said(job, 1)[0]["weights"]


RESHARDED = """
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
ranks = dist.get_world_size()
torch.manual_seed(0)
sharded = nn.Sequential(nn.Linear(7, 13), nn.Linear(13, 2))
shape, names = ((2, 2), ("replica", "shard")) if ranks == 4 else ((ranks,), ("shard",))
fully_shard(sharded, mesh=init_device_mesh("cpu", shape, mesh_dim_names=names))
whole = DDP(nn.Sequential(nn.Linear(7, 31), nn.Linear(31, 3)))
optimizers = [torch.optim.AdamW(sharded.parameters()),
              ZeroRedundancyOptimizer(whole.parameters(), torch.optim.Adam)]
job = backstay.Job(sharded=sharded, whole=whole, optimizers=optimizers)
for step in job.steps(int(sys.argv[1])):
    inputs = torch.randn(4, 7) + RANK
    (sharded(inputs).sum() + whole(inputs).square().sum()).backward()
    for optimizer in optimizers:
        optimizer.step()
        optimizer.zero_grad()
backstay.save(dict(sharded=sharded, whole=whole, optimizers=optimizers), f"on-{ranks}").result()
say(weights=digest(*sharded.parameters(), *whole.parameters()))
"""


def test_fsdp_and_sharded_optimizers_load_on_other_numbers_of_ranks(job):
    for ranks in (4, 3, 1):
        run(job, f"--nproc-per-node={ranks}", script(job, RESHARDED), 5)

    assert job.restores() == [(5, ["persistent"])] * 2
    assert len({each["weights"] for each in said(job)}) == 1
    assert {job.digest(folder=job.folder / f"on-{ranks}") for ranks in (4, 3, 1)} == {job.digest()}


def test_with_plain_python_a_kill_loses_nothing_and_a_signal_saves(job, reference, monkeypatch):
    name = script(job, PLAIN, COUNTED)
    monkeypatch.setenv("STEPS", str(10**6))
    monkeypatch.setenv("CRASH_AT", "5")
    job.finish(start_alone(job, name), status=-signal.SIGKILL)
    monkeypatch.delenv("CRASH_AT")
    command = start_alone(job, name)
    job.wait_for("step", step=20)
    command.terminate()
    job.finish(command, status=75)
    stopped = job.events("stopped")[-1]["step"]
    monkeypatch.setenv("STEPS", str(stopped + 5))
    job.finish(start_alone(job, name))
    run(reference, script(reference, PLAIN, COUNTED))

    assert [each["start"] for each in said(job)] == [0, 4, stopped]
    assert job.digest() == reference.digest()


def test_under_torchrun_a_restart_resumes(job, reference, monkeypatch):
    run(reference, "--nproc-per-node=2", script(reference, PLAIN, COUNTED))
    monkeypatch.setenv("CRASH_AT", "5")
    # torchrun's own store would keep the dead ranks' addresses.
    monkeypatch.setenv("TORCH_DISABLE_SHARE_RDZV_TCP_STORE", "1")
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--max-restarts=1"]
    torchrun += ["--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{free_port()}"]
    job.finish(start_alone(job, *torchrun, "--local-addr=127.0.0.1", script(job, PLAIN, COUNTED)))

    assert said(job, 1)[-1]["start"] in (3, 4) and job.digest() == reference.digest()


def test_a_loop_of_another_shape_has_its_last_step_saved(job, reference):
    loop = """
job = backstay.Job(model=model, optimizer=optimizer)
while job.completed_steps < int(sys.argv[1]):
    train()
    job.step()
torch.rand(3)
"""
    for steps in (13, 30):
        run(job, "--memory-ckpt-interval=10", script(job, PLAIN, loop), steps)
    run(reference, script(reference, PLAIN, COUNTED))

    assert job.restores() == [(13, ["persistent"])] and job.digest() == reference.digest()
    assert [e["step"] for e in job.events("finished")] == [13, 30]


def test_a_stuck_rank_is_named_with_its_python_stack_and_slow_work_is_left_alone(job):
    loop = """
import ctypes
def read_a_sample_for_ever():
    ctypes.PyDLL(None).sleep(1000)
    ctypes.PyDLL(None).sleep(1000)
job = backstay.Job(model=model, optimizer=optimizer)
for step in job.steps(12):
    if step == 10 and RANK == 1 and RESTARTS == 0:
        read_a_sample_for_ever()
    train()
    if step == 4:
        with job.phase("eval"):
            ctypes.PyDLL(None).sleep(4 if RANK == 0 else 0)
            dist.barrier()
    if step == 6:
        for _ in range(7):
            time.sleep(0.5 if RANK == 0 else 0)
            dist.barrier()
time.sleep(3)
"""
    run(job, "--nproc-per-node=3", "--step-timeout=2", EVERY_STEP, script(job, PLAIN, loop))

    (fault,) = job.events("fault")
    assert (fault["kind"], fault["rank"], fault["waiting"]) == ("rank_stuck", 1, [0, 2])
    assert "in read_a_sample_for_ever" in fault["stack"] and job.restores() == [(9, ["memory"])]


def test_nan_and_a_flipped_bit_are_never_saved(job, reference):
    run(reference, "--nproc-per-node=3", script(reference, PLAIN, COUNTED))
    faults = ["--inject=nan@step=10", "--inject=bit_flip@step=29,rank=1"]
    run(job, "--nproc-per-node=3", EVERY_STEP, *faults, script(job, PLAIN, COUNTED))

    assert [(kind, rank) for kind, _, rank in job.faults()][1:] == [("bit_flip", 1)]
    assert job.faults()[0][0] == "nan" and [step for step, _ in job.restores()] == [10, 29]
    assert job.digest() == reference.digest()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ('extra["hook"] = print', "extra.hook can't be stored safely"),
        ('extra["late"] = torch.ones(10**6)', "extra.late can't be stored"),
        ('sgd.add_param_group({"params": torch.ones(1)})', "Give it every group"),
    ],
)
def test_state_that_cannot_be_stored_is_refused_by_name_with_no_restart(job, change, cause):
    loop = f"""
extra, sgd = {{}}, torch.optim.SGD([torch.ones(1)])
for step in backstay.Job(extra=extra, sgd=sgd).steps(5):
    {change}
"""

    assert cause in run(job, script(job, loop), status=2)
    assert job.faults() == [] and len(job.events("rank_started")) == 1


def test_another_model_or_command_is_refused_and_damage_falls_back(job, monkeypatch):
    monkeypatch.setenv("STEPS", "4")
    flags = ["--persistent-ckpt-interval=2", script(job, PLAIN, COUNTED)]
    run(job, *flags)
    flip_byte(next(job.checkpoint(4).glob("*.piece")), 20)
    monkeypatch.setenv("BACKSTAY_VALUES_MIB", "2")
    run(job, *flags)
    assert job.restores() == [(2, ["persistent"])]

    deeper = PLAIN.replace("nn.Linear(8, 1)", "nn.Linear(8, 1), nn.Linear(1, 1)")
    output = job.finish(start_alone(job, script(job, deeper, COUNTED)), status=1)
    assert "StateError" in output and "no tensor model.3.bias, model.3.weight" in output
    job.finish(job.launch([sys.executable, "script.py", "--token=secret"]))
    assert "another command" in job.finish(job.launch([sys.executable, "script.py"]), status=1)
    assert not [
        p for p in job.folder.glob("runs/**/*") if p.is_file() and b"=secret" in p.read_bytes()
    ]


def test_forked_workers_are_no_ranks(job):
    loop = """
import multiprocessing
job = backstay.Job(model=model, optimizer=optimizer)
for step in job.steps(100):
    train()
    worker = multiprocessing.get_context("fork").Process(target=time.sleep, args=[1000])
    worker.start()
    worker.terminate()
    worker.join()
    assert worker.exitcode == -signal.SIGTERM
socket = f"/proc/self/fd/{os.environ['BACKSTAY_AGENT_FD'].split(':')[0]}"
if (child := os.fork()) == 0:
    sys.exit(os.path.exists(socket) or len(os.listdir("/proc/self/task")) > 1)
say(connected=os.path.exists(socket), status=os.waitpid(child, 0)[1])
"""
    run(job, script(job, PLAIN, loop))

    assert job.faults() == [] and job.events("finished")[0]["step"] == 100
    assert said(job) == [{"connected": True, "status": 0}]


def test_a_signal_to_one_rank_or_in_a_long_evaluation_saves(job):
    loop = """
job = backstay.Job(model=model, optimizer=optimizer)
for step in job.steps(10**6):
    train()
    if job.completed_steps > 0 and sys.argv[1:] and step == int(sys.argv[1]):
        say(evaluating=step)
        time.sleep(1000)
"""
    command = start(job, "--nproc-per-node=2", EVERY_STEP, script(job, PLAIN, loop))
    job.wait_for("step", 5)
    os.kill(job.pid_of(rank=1), signal.SIGTERM)
    job.finish(command, status=75)
    first = job.events("stopped")[0]["step"]
    command = start(job, "--nproc-per-node=2", EVERY_STEP, "script.py", first + 3)
    wait_until(lambda: said(job, 0) and said(job, 1), "the evaluation")
    assert f"stopped at step {first + 2}" in job.command("stop")
    job.finish(command, status=75)

    assert first >= 5 and job.faults() == []
    assert "give neither" in job.command("rollback", f"--step={first}", "--lr=1", status=2)


def test_a_break_saves_its_own_step_and_later_changes_are_never_saved(job):
    broken = """
state = {"n": torch.zeros(())}
job = backstay.Job(state=state)
for step in job.steps(100):
    state["n"] += 1
    if step == 37:
        break
state["n"].data.fill_(-7)
"""
    swapped = """
state = {"n": torch.zeros(())}
job = backstay.Job(state=state)
while job.completed_steps < 45:
    state["n"] += 1
    job.step()
state["n"].data.fill_(-7)
"""
    run(job, "--memory-ckpt-interval=10", script(job, broken))
    assert backstay.read(job.persistent)["state"]["n"] == 37
    output = run(job, "--memory-ckpt-interval=10", script(job, swapped))

    assert backstay.read(job.persistent)["state"]["n"] == 40
    assert [e["step"] for e in job.events("finished")] == [37, 40]
    assert "so step 40 is the one saved" in output


UNUSUAL = """
import collections
class Replay:
    def __init__(self): self.kept = collections.deque()
    def state_dict(self): return {"kept": self.kept}
    def load_state_dict(self, state): self.kept.clear(); self.kept.extend(state["kept"])
class Counting(torch.optim.Optimizer):
    def __init__(self, parameters): super().__init__(parameters, {})
    @torch.no_grad()
    def step(self):
        self.state["k"] = self.state.get("k", 0) + 1
        for each in self.param_groups[0]["params"]: each -= each.grad / (9 + self.state["k"])
class Skipping(torch.optim.Optimizer):
    def __init__(self, optimizer):
        super().__init__(optimizer.param_groups, {})
        self.optimizer, self.calls = optimizer, 0
    def step(self):
        self.calls += 1
        if self.calls % 3: self.optimizer.step()
    def state_dict(self): return {"inner": self.optimizer.state_dict(), "calls": self.calls}
    def load_state_dict(self, state):
        self.optimizer.load_state_dict(state["inner"])
        self.calls = state["calls"]
model = DDP(nn.Sequential(nn.Linear(8, 600), nn.Linear(600, 600), nn.Linear(600, 1)))
layers = model.module
optimizers = [Counting(layers[0].parameters()), Skipping(torch.optim.Adam(layers[1:].parameters()))]
replay, seen = Replay(), set()
job = backstay.Job(model=layers, optimizers=optimizers, replay=replay, seen=seen)
for last in (7, 12):
    for step in job.steps(last):
        model.zero_grad()
        loss = model(torch.randn(4, 8)).tanh().square().mean()
        job.step(loss)
        loss.backward()
        for optimizer in optimizers: optimizer.step()
        replay.kept.append(step)
        seen.add(step)
    if job.completed_steps == last:
        torch.rand(1)
say(weights=digest(*model.parameters()), kept=list(replay.kept), seen=sorted(seen))
"""


def test_unusual_optimizers_containers_and_loops_end_exact(job, reference):
    run(reference, "--nproc-per-node=3", script(reference, UNUSUAL))
    kills = [f"--inject=rank_killed@step={step}" for step in (4, 7)]
    run(job, "--nproc-per-node=3", EVERY_STEP, *kills, script(job, UNUSUAL))

    assert job.restores() == [(4, ["memory"]), (7, ["memory"])]
    assert said(job) == said(reference) and said(job)[0]["kept"] == list(range(1, 13))
    assert job.losses() == pytest.approx(reference.losses())
