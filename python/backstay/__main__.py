"""The `backstay` command that pip installs."""

import os
import signal
import sys
from pathlib import Path


def main(arguments: list[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    if arguments[:1] == ["run"]:
        os.environ["BACKSTAY_PYTHON"] = sys.executable
    # Python ignores these, and a program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(Path(__file__).parent / "bin" / "backstay", ["backstay", *arguments])


if __name__ == "__main__":
    main()
