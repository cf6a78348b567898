"""`pip install .` beside other packages that bring their own Protobuf and gRPC."""

import os
import subprocess
import sys
import sysconfig

import pytest
from jobs import ROOT

from scripts import EXAMPLES

pytestmark = pytest.mark.long

USE = """
import {}
from google.protobuf import descriptor_pb2
backstay.save({{"a": torch.ones(3)}}, "saved").result()
assert backstay.read("saved")["a"].sum() == 3 and descriptor_pb2.FileDescriptorProto(name="a")
"""


def test_pip_installs_the_module_and_the_command_and_changes_nothing_else(tmp_path):
    environment = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "PYTHON_EXEC")}

    def call(program, *arguments):
        command = [tmp_path / "venv/bin" / program, *arguments]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    # This environment's PyTorch, which is too large to install again.
    (packages,) = tmp_path.glob("venv/lib/*/site-packages")
    (packages / "outer.pth").write_text(sysconfig.get_path("purelib"))
    call("pip", "install", "protobuf==5.29.5", "grpcio==1.71.0")
    before = set(call("pip", "list", "--format=freeze").split())
    call("pip", "install", ROOT)

    version = call("backstay", "--version").strip()
    assert set(call("pip", "list", "--format=freeze").split()) == before | {f"backstay=={version}"}
    for order in ("backstay, backstay.storage, grpc, torch", "grpc, torch, backstay"):
        call("python", "-c", USE.format(order))
    flags = ["--nproc-per-node=2", "--inject=rank_killed@step=5"]
    assert "finished step 10" in call("backstay", "run", *flags, EXAMPLES / "ddp.py", "10")
    assert "finished step 2" in call("backstay", "train", "--mock-data", "--max-steps=2")
