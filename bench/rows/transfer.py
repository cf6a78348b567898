"""C7: a replica's transfer over loopback, beside iperf3 with as many streams.

Backstay's figure includes the TLS handshake, checking every chunk, and reading and writing all of
the state in memory. iperf3 sends one small buffer over and over, and drops what it receives.
"""

import json
import socket
import subprocess
from functools import partial

from bench.job import Command, JobError
from bench.programs import figures_of, find, library, run_in
from bench.results import BACKSTAY, Comparison, Unit, times_better
from bench.settings import Settings
from bench.turns import take_turns

STREAMS = (1, 2)


def iperf(settings: Settings, size: int, streams: int, _: int) -> float:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = f"--port={probe.getsockname()[1]}"
    serve = [find("iperf3"), "--server", "--one-off", "--bind=127.0.0.1", port, "--forceflush"]
    with subprocess.Popen(serve, stdout=subprocess.PIPE, text=True) as server:
        try:
            if not any("listening" in line for line in server.stdout or []):
                raise JobError("the iperf3 server didn't start")
            flags = [port, f"--bytes={size}", f"--parallel={streams}", "--zerocopy", "--json"]
            client = Command([serve[0], "--client=127.0.0.1", *flags], {})
            output, _ = run_in(settings.scratch, client)
        finally:
            server.kill()
    return float(json.loads(output)["end"]["sum_received"]["bits_per_second"]) / 8


def backstay(settings: Settings, size: int, streams: int, _: int) -> float:
    return float(figures_of(library(settings, "transfer", size, streams), settings.scratch)["rate"])


def compare(settings: Settings, streams: int) -> Comparison:
    size = settings.presets[-1].state_bytes
    contenders = {
        "iperf3 (the limit)": partial(iperf, settings, size, streams),
        BACKSTAY: partial(backstay, settings, size, streams),
    }
    outcomes = take_turns(f"C7, streams: {streams}", contenders, settings.repeats)
    limit, ours = (outcome.figure(float) for outcome in outcomes.values())
    goal = times_better("80% of iperf3", 0.8, [limit], Unit.BYTES_PER_SECOND)
    return Comparison(f"streams: {streams}", Unit.BYTES_PER_SECOND, [limit], ours, [goal])


def measure(settings: Settings) -> list[Comparison]:
    return [compare(settings, streams) for streams in STREAMS]
