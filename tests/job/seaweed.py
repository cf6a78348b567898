"""Runs SeaweedFS, a real S3 server that checks signatures, on loopback."""

import contextlib
import json
import os
import socket
import subprocess
from pathlib import Path

from jobs import ROOT, free_port, wait_until

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "backstay" / "seaweedfs"


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def seaweed(folder):
    """Yields the port of a server that has the bucket `bucket`."""
    subprocess.run([ROOT / "scripts" / "install-conda", CACHE, "seaweedfs=4.18"], check=True)
    keys = {"accessKey": "dummy", "secretKey": "dummy-secret"}
    identity = {"name": "tests", "credentials": [keys], "actions": ["Admin", "Read", "Write"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    ports = {
        f"{service}.port{kind}": free_port()
        for service in ("master", "volume", "filer", "s3")
        for kind in ("", ".grpc")
    }
    command = [CACHE / "bin" / "weed", "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"]
    command += ["-s3", "-s3.config=s3.json", "-s3.ip.bind=127.0.0.1", "-s3.port.iceberg=0"]
    command += ["-master.telemetry=false", "-master.volumeSizeLimitMB=512", "-volume.max=64"]
    command += ["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]
    command += [f"-{flag}={port}" for flag, port in ports.items()]
    environment = {"HOME": str(folder), "AWS_EC2_METADATA_DISABLED": "true"}
    with (folder / "log").open("w") as log:
        server = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
    try:
        wait_until(lambda: is_listening(ports["s3.port"]) or server.poll() is not None, "SeaweedFS")
        assert server.poll() is None, (folder / "log").read_text()
        shell = [command[0], "shell", f"-master=127.0.0.1:{ports['master.port']}"]
        shell[-1] += f".{ports['master.port.grpc']}"
        order = "s3.bucket.create -name bucket\n"
        subprocess.run(shell, cwd=folder, env=environment, input=order, text=True, check=True)
        yield ports["s3.port"]
    finally:
        server.kill()
        server.wait()
