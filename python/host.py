"""Imports PyTorch once, and forks the processes that become a script's ranks.

    python -u host.py MODULE,... [-m] SCRIPT [ARGS...]

`backstay run` starts it, and runtime/agent/warm_host.h is the other side. It needs only the
standard library, since the script's Python needn't have the `backstay` package.
"""

import builtins
import contextlib
import ctypes
import gc
import importlib
import importlib.machinery
import importlib.util
import os
import re
import runpy
import signal
import socket
import struct
import sys
import time
import traceback
import types
from typing import Any, NoReturn

HEADER = struct.Struct("=II")
# What `import torch` leaves until a script first builds an optimizer, wraps a model or saves.
LAZY_MODULES = (
    "numpy.random",
    "torch._dynamo",
    "torch.distributed.algorithms.join",
    "torch.distributed.checkpoint",
    "torch.distributed.checkpoint.state_dict",
    "torch.distributed.fsdp",
    "torch.distributed.optim",
    "torch.distributed.tensor",
    "torch.profiler._cupti_monitor",
    "backstay.job",
)
# NumPy, PyTorch and their libraries read such variables as they load.
LOAD_TIME_VARIABLES = (
    *("ATEN_", "DNNL_", "GLOG_", "GOMP_", "KMP_", "MKL_", "NPY_", "NUMPY_", "OMP_", "ONEDNN_"),
    *("OPENBLAS_", "PYTORCH_", "TORCH"),
)
CUDA_NOT_INITIALIZED = 3
MADV_POPULATE_READ, MADV_POPULATE_WRITE = 22, 23
# The top byte of a page's entry in /proc/PID/pagemap: present, and a file's or this process's own.
PAGE_RUNS = {MADV_POPULATE_READ: rb"[\xa0\xa1]+", MADV_POPULATE_WRITE: rb"\x81+"}
# Bounds the memory that a copy takes as it stands by, and the part of a mapping that it looks at.
MOST_FAULTED_IN = 256 << 20


def send(channel: socket.socket, text: str) -> None:
    body = text.encode(errors="replace")
    channel.sendall(HEADER.pack(len(body), 0) + body)


def receive(channel: socket.socket) -> tuple[bytes, list[int]]:
    """Ends this process if the agent has gone."""
    header, descriptors, _, _ = socket.recv_fds(channel, HEADER.size, 3)
    if not header:
        os._exit(0)
    size, _ = HEADER.unpack(header)
    return channel.recv(size, socket.MSG_WAITALL) if size else b"", descriptors


def cuda_is_initialised() -> bool:
    try:
        driver = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
    except OSError:
        return False
    return bool(driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) != CUDA_NOT_INITIALIZED)


def preload(modules: list[str]) -> str | None:
    """Returns why copies of this process would not do as ranks, if they wouldn't."""
    if importlib.util.find_spec("torch") is None:
        return f"{sys.executable} has no PyTorch"
    # Asking whether there is a GPU would otherwise initialise CUDA, which no fork survives.
    asked = "PYTORCH_NVML_BASED_CUDA_CHECK"
    is_ours = asked not in os.environ
    os.environ.setdefault(asked, "1")
    gc.disable()
    importlib.import_module("torch")
    before = set(os.environ)
    for name in LAZY_MODULES:
        with contextlib.suppress(ImportError):
            importlib.import_module(name)
    for name in set(os.environ) - before:
        del os.environ[name]
    for name in modules:
        importlib.import_module(name)
    # Otherwise each copy's collector would write to, and so copy, every page.
    gc.freeze()
    gc.enable()
    if is_ours:
        del os.environ[asked]
    return "the modules that were imported ahead initialise CUDA" if cuda_is_initialised() else None


def resident_pages(pid: int) -> int:
    with contextlib.suppress(OSError), open(f"/proc/{pid}/statm") as file:
        return int(file.read().split()[1])
    return 0


def fault_in_like(sibling: int) -> None:
    """Takes now the page faults that another copy has taken, which are half of a script's start."""
    page = os.sysconf("SC_PAGESIZE")
    madvise = ctypes.CDLL(None).madvise
    madvise.argtypes = [ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int]
    left = most = MOST_FAULTED_IN // page
    with open("/proc/self/maps", "rb") as maps, open(f"/proc/{sibling}/pagemap", "rb") as pagemap:
        for bounds in re.findall(rb"^(\w+)-(\w+) r..p", maps.read(), re.MULTILINE):
            first, end = (int(bound, 16) // page for bound in bounds)
            flags = os.pread(pagemap.fileno(), 8 * min(end - first, most), 8 * first)[7::8]
            for advice, pattern in PAGE_RUNS.items():
                for run in re.finditer(pattern, flags):
                    if (left := left - len(run[0])) < 0:
                        return
                    madvise((first + run.start()) * page, len(run[0]) * page, advice)


def fork_copies(agent: socket.socket) -> socket.socket:
    """Returns only in a copy, with its socket. Its parent exits, so it is the agent's child."""
    copies: list[int] = []
    while True:
        _, (descriptor,) = receive(agent)
        copies = sorted(filter(resident_pages, copies), key=resident_pages)
        reader, writer = os.pipe()
        middle = os.fork()
        if middle == 0:
            os.close(reader)
            if os.fork() == 0:
                # With a session of its own it can read the terminal, as under torchrun.
                os.setsid()
                os.write(writer, str(os.getpid()).encode())
                os.close(writer)
                agent.close()
                os.set_inheritable(descriptor, False)
                with contextlib.suppress(OSError, IndexError):
                    fault_in_like(copies[-1])
                return socket.socket(fileno=descriptor)
            os._exit(0)
        os.close(writer)
        os.close(descriptor)
        os.waitpid(middle, 0)
        with open(reader) as file:
            pid = file.read()
        send(agent, pid or "there is no room for another process")
        copies += [int(pid)] if pid else []


def serve_store(listener: int) -> NoReturn:
    # A scheduler signals every process, and ranks need the store until the agreed step.
    for number in (signal.SIGTERM, signal.SIGUSR1):
        signal.signal(number, signal.SIG_IGN)
    with socket.socket(fileno=os.dup(listener)) as door:
        host, port = door.getsockname()[:2]
    store = sys.modules["torch"].distributed.TCPStore(
        host, port, is_master=True, wait_for_workers=False, master_listen_fd=listener
    )
    while store:
        signal.pause()
    os._exit(0)


def load_time_settings() -> dict[str, str]:
    return {k: v for k, v in os.environ.items() if k.startswith(LOAD_TIME_VARIABLES)}


def start_cold_if_settings_change(command: list[str], environment: dict[str, str]) -> None:
    """A script may set such a variable ahead of its `import torch`, too late for this process."""
    real_import, settings, folder = builtins.__import__, load_time_settings(), os.getcwd()
    unseen = {"numpy", "torch"}

    def watching_import(name: str, *arguments: Any, **keywords: Any) -> Any:
        package = name.partition(".")[0]
        if package in unseen:
            unseen.remove(package)
            if load_time_settings() != settings:
                os.chdir(folder)
                os.execve(sys.executable, command, environment)
            if package == "torch":
                unseen.clear()
                if builtins.__import__ is watching_import:
                    builtins.__import__ = real_import
        return real_import(name, *arguments, **keywords)

    builtins.__import__ = watching_import


def take_rank(order: bytes, descriptors: list[int], environment: dict[str, str]) -> list[str]:
    """Makes this process what a new one would be, and returns the script's further arguments."""
    fields = [os.fsdecode(field) for field in order.split(b"\0")[:-1]]
    settings = dict(field[1:].split("=", 1) for field in fields if field[0] == "e")
    agent, *outputs = descriptors
    settings["BACKSTAY_AGENT_FD"] = f"{agent}:{os.fstat(agent).st_ino}"
    environment.update(settings)
    os.environ.update(settings)
    for target, output in enumerate(outputs, start=1):
        os.dup2(output, target)
        os.close(output)
    # Python's own generator is seeded anew by the fork.
    sys.modules["torch"].default_generator.seed()
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()
    return [field[1:] for field in fields if field[0] == "a"]


def run_script(target: str, is_module: bool) -> None:
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    vars(main).update(__builtins__=builtins, __annotations__={})
    if is_module or not os.path.isfile(target):
        runpy._run_module_as_main(target if is_module else "__main__", is_module)  # type: ignore[attr-defined]
        return
    path = os.path.abspath(target)
    loader = importlib.machinery.SourceFileLoader("__main__", path)
    vars(main).update(__file__=path, __cached__=None, __loader__=loader)
    exec(compile(loader.get_data(path), path, "exec", dont_inherit=True), vars(main))


def report(error: BaseException, channel: socket.socket) -> None:
    """Tells the agent at once, and leaves the error file that torchrun's `@record` would."""
    message = traceback.format_exception_only(error)[-1].strip()
    path = os.environ.get("TORCHELASTIC_ERROR_FILE", os.devnull)
    with contextlib.suppress(OSError):
        send(channel, message[:4096])
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "x") as file:
            extra = {
                "py_callstack": "".join(traceback.format_exception(error)),
                "timestamp": str(int(time.time())),
            }
            json = importlib.import_module("json")
            json.dump({"message": {"message": message, "extraInfo": extra}}, file)


def main() -> None:
    agent = socket.socket(fileno=int(os.environ.pop("BACKSTAY_HOST_FD")))
    environment = dict(os.environ)
    modules, *command = sys.argv[1:]
    is_module = command[0] == "-m"
    target, *arguments = command[is_module:]
    sys.argv = [command[0], *arguments]
    if not getattr(sys.flags, "safe_path", False):
        path = os.path.realpath("." if is_module else target)
        sys.path[0] = path if os.path.isdir(path) else os.path.dirname(path)
    # A build folder's `backstay run` serves its own package.
    built = os.path.normpath(os.path.join(__file__, "../../python"))
    if importlib.util.find_spec("backstay") is None and os.path.isdir(built):
        sys.path.append(built)
    if refusal := preload([name for name in modules.split(",") if name]):
        send(agent, refusal)
        return

    channel = fork_copies(agent)
    order, descriptors = receive(channel)
    if not order:
        serve_store(descriptors[0])
    sys.argv[1:1] = take_rank(order, descriptors, environment)
    sys.orig_argv = [sys.executable, "-u", *command[: is_module + 1], *sys.argv[1:]]
    start_cold_if_settings_change(sys.orig_argv, environment)
    pid = os.getpid()
    try:
        run_script(target, is_module)
    except SystemExit as end:
        if end.code and os.getpid() == pid:
            sys.last_value = end
            send(channel, f"SystemExit: {end.code}")
        raise
    except BaseException as error:
        trace = error.__traceback__
        while trace is not None and trace.tb_frame.f_globals is globals():
            trace = trace.tb_next
        sys.last_value = error.with_traceback(trace)
        sys.excepthook(type(error), error, trace)
        if os.getpid() == pid:
            report(error, channel)
        sys.exit(1)


if __name__ == "__main__":
    host = sys.modules["__main__"]
    main()
