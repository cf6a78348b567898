"""Checks Backstay on this machine's GPU, in under eight minutes, and prints one table.

It goes on past a failure. The exit status is 1 if any part failed.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from bench.gpu_check import parts
from bench.gpu_check.site import CheckError, Site

# Each part's seconds. What one leaves unused goes to the next.
PARTS: dict[str, tuple[Callable[[Site], list[str]], int]] = {
    "operators": (parts.operators, 50),
    "training": (parts.training, 25),
    "restore": (parts.restore, 30),
    "nccl": (parts.nccl, 50),
    "models": (parts.models, 55),
    "python": (parts.python, 30),
    "T2": (partial(parts.benchmark, "T2"), 110),
    "T3": (partial(parts.benchmark, "T3"), 125),
}
TOTAL_SECONDS = sum(seconds for _, seconds in PARTS.values())


def attempt(part: Callable[[Site], list[str]], site: Site) -> tuple[bool, list[str]]:
    try:
        return True, part(site)
    except CheckError as error:
        print("\n".join(error.output.splitlines()[-40:]), file=sys.stderr)
        return False, str(error).splitlines()
    except Exception as error:
        return False, [repr(error)]


def main() -> int:
    parser = argparse.ArgumentParser(prog="gpu-check", description=__doc__)
    flag = parser.add_argument
    flag("--only", choices=PARTS, help="run one part, with all the time")
    flag("--device", choices=["cuda", "cpu"], default="cuda", help="cpu rehearses the check itself")
    flag("--dir", type=Path, default="/var/tmp", help="a folder on a disk, for scratch files")
    arguments = parser.parse_args()
    if not arguments.dir.is_dir():
        parser.error(f"--dir: {arguments.dir} is not a folder")

    rows = [("part", "result", "seconds", f"on {arguments.device}")]
    deadline = time.monotonic()
    for name in [arguments.only] if arguments.only else PARTS:
        part, seconds = PARTS[name]
        print(f"checking {name}", file=sys.stderr)
        began = time.monotonic()
        deadline += TOTAL_SECONDS if arguments.only else seconds
        with tempfile.TemporaryDirectory(prefix="gpu-check-", dir=arguments.dir) as scratch:
            site = Site(arguments.device, Path(scratch).resolve(), deadline)
            passed, (first, *others) = attempt(part, site)
        rows.append(
            (name, "passed" if passed else "FAILED", f"{time.monotonic() - began:.0f}", first)
        )
        rows += [("", "", "", line) for line in others]
    for row in rows:
        print("{:<10} {:<7} {:>7}  {}".format(*row))
    return int(any(result == "FAILED" for _, result, _, _ in rows))


if __name__ == "__main__":
    sys.exit(main())
