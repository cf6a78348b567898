"""The command lines of Backstay and of the peers. Their jobs train until they are killed."""

import os
import sys
from importlib.util import find_spec

from bench.events import LOG
from bench.job import ROOT, Command, JobError
from bench.presets import Preset
from bench.settings import Settings

# glibc otherwise returns large tensors to the kernel, and faults them in again on every step.
KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 40)}


def backstay_train(
    settings: Settings, preset: Preset, *flags: str, threads: int | None = None
) -> Command:
    if not os.access(settings.backstay, os.X_OK):
        raise JobError(f"no program at {settings.backstay}: run make, or give --backstay")
    arguments = [str(settings.backstay), "train", f"--model={preset.name}", "--mock-data"]
    arguments += ["--device=cpu"]
    arguments += ["--max-steps=1000000", "--log-dir=.", f"--job-name={LOG.parent}", *flags]
    return Command(arguments, {"OMP_NUM_THREADS": str(threads)} if threads else {})


def with_package(settings: Settings, command: Command) -> Command:
    """Lets it import the `backstay` of the program's own build."""
    path = f"{ROOT}:{settings.backstay.parents[1] / 'python'}"
    return Command(command.arguments, {**command.environment, "PYTHONPATH": path})


def backstay_run(settings: Settings, *arguments: str) -> Command:
    """In the peers' environment, on one thread."""
    job = [str(settings.backstay), "run", "--log-dir=.", f"--job-name={LOG.parent}", *arguments]
    environment = {"OMP_NUM_THREADS": "1", "PYTHON_EXEC": sys.executable, **KEEP_FREED_MEMORY}
    return on_loopback(with_package(settings, Command(job, environment)))


def peer(
    settings: Settings, module: str, *arguments: str, threads: int, needs: str = "torch"
) -> Command:
    """Runs a Python module, provided that the package `needs` is installed."""
    if find_spec(needs) is None:
        raise JobError(f"{needs} is not installed: pip install -r bench/requirements.txt")
    environment = {
        "OMP_NUM_THREADS": str(threads),
        "TMPDIR": str(settings.scratch),
        "TORCHINDUCTOR_CACHE_DIR": str(settings.scratch / "inductor"),
        **KEEP_FREED_MEMORY,
    }
    return Command([sys.executable, "-m", module, *arguments], environment)


def on_loopback(command: Command) -> Command:
    """Gives a command a network of its own, because PyTorch's stores listen on every interface."""
    unshare = ["unshare", "--net"] + (["--map-root-user"] if os.geteuid() else [])
    raise_loopback = 'PATH=$PATH:/usr/sbin:/sbin ip link set lo up && exec "$@"'
    return Command(
        [*unshare, "sh", "-c", raise_loopback, "sh", *command.arguments],
        {**command.environment, "GLOO_SOCKET_IFNAME": "lo", "MASTER_ADDR": "127.0.0.1"},
    )
