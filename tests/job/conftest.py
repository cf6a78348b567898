import functools
import os
import signal
import sys

import pytest
from jobs import BACKSTAY, STEPS, Job

# Under nohup, jobs would inherit that it is ignored.
signal.signal(signal.SIGHUP, signal.SIG_DFL)

# Tests and their scripts use the Python package of the build.
PACKAGE = str(BACKSTAY.parents[1] / "python")
sys.path.insert(0, PACKAGE)
os.environ.update(PYTHON_EXEC=sys.executable, PYTHONPATH=PACKAGE, GLOO_SOCKET_IFNAME="lo")


@pytest.fixture
def job(tmp_path):
    job = Job(tmp_path)
    yield job
    job.kill_everything()
    for process in job.commands:
        print(process.output())


@pytest.fixture(scope="session")
def undisturbed(tmp_path_factory):
    """The digest of a run on one node with no faults, by its number of ranks and of steps."""

    @functools.cache
    def digest(ranks, steps=STEPS, *flags):
        job = Job(tmp_path_factory.mktemp("undisturbed"))
        job.run(f"--nproc-per-node={ranks}", *flags, steps=steps)
        assert job.faults() == [] and job.restores() == []
        return job.digest()

    return digest
