"""What the package raises."""

from collections.abc import Collection


class BackstayError(RuntimeError):
    """A checkpoint or a job has failed. The message says why."""


class StateError(BackstayError, ValueError):
    """The state, the path or the flags are at fault, so trying again won't help."""


def list_names(names: Collection[str]) -> str:
    most = 12
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(sorted(names)[:most]) + rest
