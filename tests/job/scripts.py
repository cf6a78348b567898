"""Runs users' Python scripts, under `backstay run` or without it."""

import json
import sys
import textwrap

from jobs import BACKSTAY, ROOT

EXAMPLES = ROOT / "examples"

JOB_FLAGS = ["--job-name=job", "--persistent-ckpt-dir=persistent"]

# Each rank's script can call say(), whose lines said() reads back.
PRELUDE = """
import json, os, signal, sys, time
RANK = int(os.environ.get("RANK", 0))
RESTARTS = int(os.environ.get("TORCHELASTIC_RESTART_COUNT", 0))
def say(**fields):
    with open(f"said-{RANK}", "a") as file:
        file.write(json.dumps(fields) + "\\n")
"""


def write(job, body, name="script.py"):
    (job.folder / name).write_text(PRELUDE + textwrap.dedent(body))
    return name


def start(job, *arguments, under=()):
    return job.launch([*under, BACKSTAY, "run", *JOB_FLAGS, *map(str, arguments)])


def run(job, *arguments, status=0):
    return job.finish(start(job, *arguments), status)


def start_alone(job, *arguments):
    """With no launcher of ours."""
    flags = f"BACKSTAY_FLAGS={' '.join(JOB_FLAGS)}"
    return job.launch(["env", flags, sys.executable, *map(str, arguments)])


def said(job, rank=0):
    path = job.folder / f"said-{rank}"
    return list(map(json.loads, path.read_text().split("\n")[:-1])) if path.exists() else []
