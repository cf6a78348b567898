"""`backstay run` in torchrun's place, with scripts that know nothing of Backstay."""

import json
import os
import signal
import subprocess
import sys

import pytest
from jobs import BACKSTAY, backstay, free_port, is_running, wait_until

from scripts import run, said, start, write

COLD = "--cold-start"

ENVIRONMENT = """
say(env=dict(os.environ), argv=sys.argv, path=sys.path[0], name=__name__, file=__file__)
"""

ALL_REDUCE = """
import torch, torch.distributed as dist
dist.init_process_group("gloo")
while True:
    total = torch.ones(1)
    dist.all_reduce(total)
    say(restarts=RESTARTS, total=total.item(), pid=os.getpid(), port=os.environ["MASTER_PORT"])
    time.sleep(0.02)
"""


@pytest.mark.warm
def test_ranks_get_what_torchrun_gives_them(job, tmp_path_factory):
    arguments = ["--nproc_per_node", "2", "--max_restarts=3", "--role", "trainer", "--rdzv_id=7"]
    arguments += [write(job, ENVIRONMENT), "--their_flag=a_b", "--", "-t"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", f"--master-port={free_port()}"]
    job.finish(job.launch([*torchrun, *arguments]))
    run(job, *arguments)

    for rank in range(2):
        theirs, ours = said(job, rank)
        own = ("MASTER_PORT", "TORCHELASTIC_ERROR_FILE", "TORCHELASTIC_SIGNALS_TO_HANDLE", "_")
        for each in (theirs, ours):
            each["env"] = {k: v for k, v in each["env"].items() if k not in own}
        del ours["env"]["BACKSTAY_AGENT_FD"]
        assert ours == theirs


@pytest.mark.warm
def test_a_warm_rank_is_like_a_new_process(job):
    script = """
    import random, threading
    handlers = {number: repr(signal.getsignal(number)) for number in range(1, 32)}
    main = sorted(vars(sys.modules["__main__"]))
    import numpy, torch
    say(handlers=handlers, mask=list(signal.pthread_sigmask(0, [])), main=main, argv=sys.orig_argv,
        threads=threading.active_count(), cuda=torch.cuda.is_initialized(),
        warm="torch._dynamo" in sys.modules,
        draws=[random.random(), numpy.random.rand(), torch.rand(1, dtype=torch.float64).item()])
    """
    for flags in ([], [COLD]):
        run(job, "--nproc-per-node=2", *flags, write(job, script), "x")
    (warm, cold), (other, _) = said(job, 0), said(job, 1)

    assert all(a != b for a, b in zip(warm.pop("draws"), other["draws"], strict=True))
    assert (warm.pop("warm"), cold.pop("warm")) == (True, False)
    assert warm == {key: cold[key] for key in warm}


@pytest.mark.warm
def test_a_variable_that_is_set_ahead_of_the_import_holds(job):
    script = """
    os.environ["OMP_NUM_THREADS"] = "2"
    import torch
    say(threads=torch.get_num_threads(), rank=os.environ["LOCAL_RANK"])
    """
    run(job, "--nproc-per-node=2", write(job, script))

    assert said(job, 1) == [{"threads": min(2, os.cpu_count()), "rank": "1"}]


@pytest.mark.warm
def test_four_ranks_restart_on_a_fresh_store_after_each_kill_and_freeze(job):
    faults = 6
    flags = ["--nproc-per-node=4", f"--max-restarts={faults}"]
    command = start(job, *flags, write(job, ALL_REDUCE))

    def running(restarts):
        lines = [[e for e in said(job, rank) if e["restarts"] == restarts] for rank in range(4)]
        return all(lines) and [each[-1] for each in lines]

    ports = set()
    for restarts in range(faults + 1):
        ranks = wait_until(lambda n=restarts: running(n), f"launch {restarts}")
        assert {each["total"] for each in ranks} == {4}
        ports.add(ranks[0]["port"])
        os.kill(ranks[restarts % 4]["pid"], signal.SIGSTOP if restarts == 2 else signal.SIGKILL)
    output = job.finish(command, status=1)

    kinds = ["rank_hung" if n == 2 else "rank_killed" for n in range(faults + 1)]
    assert job.faults() == [(kind, 0, n % 4) for n, kind in enumerate(kinds)]
    assert len(ports) > 1 and "giving up after 6 restarts" in output
    assert output.count("restarts are on, but nothing is saved") == 1
    job.wait_until_all_are_gone()


@pytest.mark.warm
def test_the_first_exception_is_blamed_and_left_in_an_error_file(job):
    script = """
    import atexit, torch.distributed as dist
    dist.init_process_group("gloo")
    if RANK == 1:
        atexit.register(time.sleep, 1000)
        atexit.register(dist.destroy_process_group)
        raise KeyError("no such layer")
    dist.barrier()
    """
    output = run(job, "--nproc-per-node=3", "--max-restarts=0", write(job, script), status=1)

    assert job.faults() == [("rank_failed", 0, 1)]
    assert "The first fault: rank 1 on node 0 failed: KeyError: 'no such layer'" in output
    assert "host.py" not in output and "nothing is saved" not in output
    error = json.loads((job.folder / "runs/job/attempt_0/1/error.json").read_text())["message"]
    assert error["message"] == "KeyError: 'no such layer'"
    assert "script.py" in error["extraInfo"]["py_callstack"]


def test_output_goes_to_files_and_the_console_as_chosen(job):
    script = 'print("out", RANK); print("loss", RANK); print("err", RANK, end="", file=sys.stderr)'
    flags = ["--nproc-per-node=3", "-r", "0:3", "--tee=1:3,2:1", "--local-ranks-filter=0,1"]
    output = run(job, COLD, *flags, "--duplicate-stdout-filters=loss", write(job, script))

    logs = job.folder / "runs/job/attempt_0"
    assert {str(p.relative_to(logs)): p.read_text() for p in logs.glob("**/*.log")} == {
        **{f"{rank}/stdout.log": f"out {rank}\nloss {rank}\n" for rank in range(3)},
        **{f"{rank}/stderr.log": f"err {rank}" for rank in range(2)},
        "filtered_stdout.log": "[default1]:loss 1\n",
    }
    shown = sorted(line for line in output.splitlines() if line[-1].isdigit())
    assert shown == ["[default1]:err 1", "[default1]:loss 1", "[default1]:out 1"]


@pytest.mark.warm
def test_modules_programs_pet_variables_and_the_local_rank_argument(job):
    write(job, ENVIRONMENT, "module.py")
    pet = ["env", "PET_NPROC_PER_NODE=2", "PET_RDZV_BACKEND=c10d"]
    output = job.finish(start(job, "--local-rank-argument", "-m", "module", "x", under=pet))
    launch = [sys.executable, "-m", "backstay.launch", COLD, "--nproc_per_node=2", "module.py", "y"]
    job.finish(job.launch(launch))
    run(job, "--no-python", "--nproc-per-node=2", "sh", "-c", 'echo "$RANK $0" >>shell', "z")

    assert [each["argv"][1:] for each in said(job, 1)] == [["--local-rank=1", a] for a in "xy"]
    assert said(job, 1)[0]["name"] == "__main__" and "no effect here: --rdzv-backend" in output
    assert sorted((job.folder / "shell").read_text().splitlines()) == ["0 z", "1 z"]


def test_srun_starts_one_command_for_each_rank(job):
    step = ["SLURM_NTASKS=3", "SLURM_STEP_ID=0", "SLURM_JOB_NUM_NODES=2"]
    step += ["SLURM_TASKS_PER_NODE=2(x1),1"]
    commands = []
    for task, (host, local) in enumerate([(0, 0), (0, 1), (1, 0)]):
        own = [f"SLURM_PROCID={task}", f"SLURM_NODEID={host}", f"SLURM_LOCALID={local}"]
        flags = [COLD, "--network-interface=lo", write(job, ENVIRONMENT)]
        commands.append(start(job, *flags, under=["env", *step, *own]))
    for command in commands:
        job.finish(command)

    names = ["RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "GROUP_RANK"]
    found = ["".join(said(job, rank)[0]["env"][name] for name in names) for rank in range(3)]
    assert found == ["03020", "13120", "23011"]
    assert len({said(job, rank)[0]["env"]["MASTER_PORT"] for rank in range(3)}) == 1


def test_a_signal_is_passed_on_and_a_script_that_ignores_it_is_killed(job):
    script = """
    def save(number, frame):
        time.sleep(0.2)
        say(saved=number)
        sys.exit(0)
    signal.signal(signal.SIGUSR1, signal.SIG_IGN if RANK else save)
    say(child=os.spawnlp(os.P_NOWAIT, "sleep", "sleep", "1000"))
    time.sleep(1000)
    """
    command = start(job, COLD, "--nproc-per-node=2", "--shutdown-timeout=3", write(job, script))
    children = [wait_until(lambda r=r: said(job, r), "the ranks")[0]["child"] for r in range(2)]
    command.send_signal(signal.SIGUSR1)
    job.finish(command, status=75)

    assert said(job)[1:] == [{"saved": signal.SIGUSR1}]
    wait_until(lambda: not any(map(is_running, children)), "the ranks' children to end")


def test_a_rank_can_read_the_terminal(job):
    ours, theirs = os.openpty()
    on_terminal = ["sh", "-c", f'exec "$@" <{os.ttyname(theirs)}', "sh"]
    os.write(ours, b"yes\n")
    job.finish(start(job, COLD, write(job, "say(answer=input())"), under=on_terminal))

    assert said(job) == [{"answer": "yes"}]


def test_a_lost_node_restarts_a_script_on_all_nodes(job):
    script = "say(restarts=RESTARTS)\ntime.sleep(0 if RESTARTS else 1000)"
    run(job, COLD, "--simulate-nodes=2", "--inject=node_lost@time=1,node=0", write(job, script))

    assert [said(job, rank)[-1] for rank in range(2)] == [{"restarts": 1}] * 2
    assert job.faults() == [("node_lost", 0, None)]


def test_a_python_without_pytorch_starts_cold(job):
    python = job.folder / "python"
    python.write_text(f'#!/bin/sh\nexec {sys.executable} -S "$@"\n')
    python.chmod(0o755)
    command = start(job, write(job, ENVIRONMENT), under=["env", f"PYTHON_EXEC={python}"])

    assert "has no PyTorch" in job.finish(command)
    assert said(job)[0]["env"]["TORCHELASTIC_USE_AGENT_STORE"] == "False"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "give the script"),
        (["missing.py"], "cannot read missing.py"),
        (["--no-python", "no-such-program"], "no program no-such-program"),
        (["--tee=5", "x.py"], "from 0 to 3"),
        (["--nproc-per-node=many", "x.py"], "--nproc-per-node"),
        (["--no-such-flag", "x.py"], "--no-such-flag"),
        (["-m", "--no-python", "x"], "excludes"),
    ],
)
def test_bad_usage(tmp_path, arguments, cause):
    result = backstay("run", *arguments, cwd=tmp_path)

    assert result.returncode == 2 and cause in result.stderr
    assert list(tmp_path.iterdir()) == []


def test_the_c_example_recovers_with_the_launcher_and_resumes_without_it(job):
    counter = BACKSTAY.parents[1] / "examples" / "counter"
    output = run(job, "--no-python", "--inject=rank_killed@step=500", counter, 1000)
    flags = "BACKSTAY_FLAGS=--job-name=job --persistent_ckpt_dir persistent"
    output += job.finish(job.launch(["env", flags, counter, "2000"]))

    assert "rank 0 has 500500" in output and "rank 0 has 2001000" in output
    (step, sources), resumed = job.restores()
    assert 0 < step <= 500 and sources == ["memory"] and resumed == (1000, ["persistent"])


def test_the_library_exports_only_the_c_api_and_loads_nothing_that_could_clash():
    library = BACKSTAY.parents[1] / "lib" / "libbackstay.so"
    symbols = subprocess.check_output(["nm", "-D", "--defined-only", library], text=True)
    needed = subprocess.check_output(["ldd", library], text=True)

    names = [line.split()[-1] for line in symbols.splitlines()]
    assert "backstay_job_step" in names and all(name.startswith("backstay_") for name in names)
    assert not [
        name for name in ("torch", "grpc", "protobuf", "ssl", "curl") if f"lib{name}" in needed
    ]
