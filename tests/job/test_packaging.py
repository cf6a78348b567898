"""Each way to install Backstay, outside the checkout: from a package, or from a git URL."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from jobs import BACKSTAY, ROOT

from scripts import EXAMPLES

pytestmark = pytest.mark.long

BUILD = BACKSTAY.parents[1]
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "backstay"
# The last commit, as pip would clone it from anywhere.
GIT_URL = f"git+file://{ROOT}"
ENVIRONMENT = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "PYTHON_EXEC")}

USE = """
import {}
from google.protobuf import descriptor_pb2
backstay.save({{"a": torch.ones(3)}}, "saved").result()
assert backstay.read("saved")["a"].sum() == 3 and descriptor_pb2.FileDescriptorProto(name="a")
"""
C_PROJECT = f"""
cmake_minimum_required(VERSION 3.25)
project(Counter C)
find_package(Backstay 0.1 REQUIRED)
add_executable(counter {EXAMPLES}/counter.c)
target_link_libraries(counter PRIVATE Backstay::backstay)
"""


@pytest.fixture
def call(tmp_path):
    def call(*command, **settings):
        options = {"cwd": tmp_path, "env": ENVIRONMENT | settings, "text": True}
        return subprocess.check_output(list(map(str, command)), **options)

    return call


def check_main_job(call, *backstay):
    """It trains through a killed rank and a lost node, and its other programs start."""
    model = ["--num-layers=1", "--hidden-size=32", "--seq-length=16", "--mock-data", "--device=cpu"]
    train = [*backstay, "train", *model, "--max-steps=20", "--simulate-nodes=2"]
    faults = ["--inject=rank_killed@step=5", "--inject=node_lost@step=12", "--replica-interval=2"]
    assert call(*train, "--job-name=storm", *faults).count("recovered in") == 2
    call(*train, "--job-name=calm")
    digest = [*backstay, "ckpt", "digest"]
    assert call(*digest, "runs/storm") == call(*digest, "runs/calm")
    assert "0 failures" in call(*backstay, "doctor", "--size=1MiB", "--device=cpu")
    assert "prepare" in call(*backstay, "data", "--help")


def check_script(call, backstay, **settings):
    flags = ["--nproc-per-node=2", "--inject=rank_killed@step=5"]
    assert "finished step 10" in call(backstay, "run", *flags, EXAMPLES / "ddp.py", 10, **settings)


def check_pip(call, folder, requirement):
    """Beside other packages that bring their own Protobuf and gRPC, it changes nothing else."""
    call(sys.executable, "-m", "venv", "venv")
    # This environment's PyTorch, which is too large to install again.
    (packages,) = folder.glob("venv/lib/*/site-packages")
    (packages / "outer.pth").write_text(sysconfig.get_path("purelib"))
    call("venv/bin/pip", "install", "protobuf==5.29.5", "grpcio==1.71.0")
    before = set(call("venv/bin/pip", "list", "--format=freeze").split())
    call("venv/bin/pip", "install", requirement)

    version = call("venv/bin/backstay", "--version").strip()
    after = set(call("venv/bin/pip", "list", "--format=freeze").split())
    assert after == before | {f"backstay=={version}"}
    for order in ("backstay, backstay.storage, grpc, torch", "grpc, torch, backstay"):
        call("venv/bin/python", "-c", USE.format(order))
    check_script(call, "venv/bin/backstay")
    check_main_job(call, "venv/bin/backstay")
    return packages


def test_pip_installs_from_a_git_url(call, tmp_path):
    check_pip(call, tmp_path, GIT_URL)


def test_the_wheel_has_its_libraries(call, tmp_path):
    call(ROOT / "scripts/make-wheel", ".")
    packages = check_pip(call, tmp_path, *tmp_path.glob("*manylinux*.whl"))
    files = [*packages.glob("backstay/bin/*"), packages / "backstay/lib/libbackstay.so"]
    outside = {
        name
        for name, path in re.findall(r"(\S+?)\.so\S* => (\S+)", call("ldd", *files))
        if not path.startswith(str(packages))
    }
    assert outside <= {"libc", "libm", "libresolv", "libgcc_s", "libstdc++", "libz", "libatomic"}


def test_cmake_installs_a_tree_that_can_move_with_a_package_for_the_c_api(call, tmp_path):
    call("cmake", "--install", BUILD, "--prefix", tmp_path / "first")
    prefix = (tmp_path / "first").rename(tmp_path / "moved")
    check_main_job(call, prefix / "bin/backstay")
    python = {"PYTHON_EXEC": sys.executable, "PYTHONPATH": str(prefix / "share/backstay/python")}
    check_script(call, prefix / "bin/backstay", **python)
    completion = prefix / "share/bash-completion/completions/backstay"
    assert completion.read_text() == call(BACKSTAY, "completion", "bash")

    (tmp_path / "CMakeLists.txt").write_text(C_PROJECT)
    call("cmake", "-B", "build", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
    call("cmake", "--build", "build")
    run = [prefix / "bin/backstay", "run", "--no-python", "--inject=rank_killed@step=50"]
    assert "finished step 100" in call(*run, "build/counter", 100)
    assert str(prefix) in call("ldd", "build/counter")


@pytest.mark.skipif(os.geteuid() != 0, reason="debootstrap needs root")
def test_the_deb_brings_all_that_a_minimal_system_lacks(call, tmp_path):
    for group in ("package", "bootstrap"):
        call(ROOT / "scripts/install-packages", group)
    call("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", "packages")
    mirror, release = debian_archive(call)
    call("debootstrap", "--variant=minbase", release, "system", mirror)
    shutil.copy(*tmp_path.glob("packages/backstay_*.deb"), tmp_path / "system/backstay.deb")
    inside = ["unshare", "--mount", "--pid", "--fork", "--root=system", "--mount-proc"]
    call(*inside, "apt-get", "install", "--yes", "--no-install-recommends", "/backstay.deb")

    check_main_job(call, *inside, "backstay")
    unit = tmp_path / "system/usr/lib/systemd/system/backstay@.service"
    assert call("sh", "-c", 'systemd-analyze verify "$0" 2>&1', unit) == ""
    call(*inside, "dpkg", "--purge", "backstay")
    assert not list(tmp_path.glob("system/usr/**/*backstay*"))
    shutil.rmtree(tmp_path / "system")


def debian_archive(call):
    """The mirror and the release that this machine uses."""
    targets = ["Origin: Debian", "Label: Debian", "Identifier: Packages"]
    return call("apt-get", "indextargets", "--format=$(REPO_URI) $(RELEASE)", *targets).split()[:2]


def sources_from_debian(call, folder):
    """CMake's flags for the libraries that the conda route would download from their makers."""
    (folder / "lists/partial").mkdir(parents=True)
    (folder / "sources.list").write_text("deb-src {} {} main\n".format(*debian_archive(call)))
    places = {"Etc::SourceList": "sources.list", "Etc::SourceParts": "none"}
    places |= {"State::Lists": "lists", "Cache": "."}
    apt = ["apt-get", *(f"--option=Dir::{key}={folder / path}" for key, path in places.items())]
    call(*apt, "update")
    flags = []
    for name in ("darts", "gloo", "protozero"):
        call(*apt, "source", "--download-only", name)
        (folder / name).mkdir()
        call(
            "tar", "-C", name, "--strip-components=1", "-xf", *folder.glob(f"{name}_*.orig.tar.?z")
        )
        flags.append(f"-DFETCHCONTENT_SOURCE_DIR_{name.upper()}={folder / name}")
    return flags


def test_the_conda_environment_builds_it_with_nothing_of_the_hosts(call, tmp_path):
    prefix = CACHE / "conda-route"
    shutil.rmtree(prefix, ignore_errors=True)
    call("micromamba", "create", "--yes", "-p", prefix, "-f", ROOT / "deploy/conda/environment.yml")
    inside = ["micromamba", "run", "--prefix", prefix]
    flags = " ".join(sources_from_debian(call, tmp_path))
    # Unoptimised, it builds in half the time.
    call(*inside, "pip", "install", GIT_URL, CMAKE_ARGS=flags, SKBUILD_CMAKE_BUILD_TYPE="None")

    check_main_job(call, prefix / "bin/backstay")
    programs = prefix.glob("lib/python3.12/site-packages/backstay/bin/*")
    paths = re.findall(r"=> (\S+)", call("ldd", *programs))
    outside = {Path(path).name.split(".")[0] for path in paths if not path.startswith(str(prefix))}
    assert outside <= {"libc", "libdl", "libm", "libpthread", "libresolv", "librt"}
