"""Strangers call on a running job's own ports, over loopback. And who may read its files."""

import contextlib
import os
import random
import re
import resource
import stat
import struct
import subprocess
from functools import partial
from pathlib import Path

import callers
import pytest
from callers import attend, connect, connect_with_tls, exchange, frames_in, message
from jobs import ENDLESS, ROOT, SANITIZED, Job, wait_until

SECRET = "office/secret.pem"
# The first byte of a PieceReply that has the piece's index.
HAS_PIECE = b"\x0a"
# The start of a TLS record of a handshake.
HANDSHAKE = b"\x16\x03\x01"


class Target:
    """A job on two nodes that replicates every 100 steps."""

    def __init__(self, job, under=()):
        self.job = job
        flags = ["--simulate-nodes=2", "--replica-interval=100", "--persistent-ckpt-interval=40"]
        self.command = job.start(*flags, steps=ENDLESS, under=under)
        job.wait_for("committed", tier="persistent")
        job.wait_for("committed", tier="replica")
        self.secret = job.persistent / SECRET
        self.agents = [job.pid_of(node=node) for node in range(2)]
        self.ports = [port for pid in self.agents for port in callers.listening_ports(pid)]
        (self.control,) = filter(self._speaks_grpc, self.ports)
        self.replica_ports = [port for port in self.ports if port != self.control]
        assert len(self.replica_ports) == 2

    def _speaks_grpc(self, port):
        with connect_with_tls(port, self.secret) as connection:
            return connection.selected_alpn_protocol() == "h2"

    def ask_for_a_replica(self):
        folder = next(self.job.persistent.glob("step-*"))
        generation = int(folder.name.rpartition("-g")[2])
        return callers.ask_for_piece(generation, self.job.committed("replica")[-1], rank=1)

    def descriptors(self):
        return sum(len(os.listdir(f"/proc/{pid}/fd")) for pid in self.agents)

    def private_mebibytes(self):
        status = "".join(Path(f"/proc/{pid}/status").read_text() for pid in self.agents)
        return sum(map(int, re.findall(r"RssAnon:\s+(\d+)", status))) / 1024

    def wait_for_replicas(self):
        self.job.wait_for("committed", len(self.job.committed("replica")) + 2, tier="replica")

    def assert_unharmed(self, undisturbed):
        job = self.job
        self.wait_for_replicas()
        last = job.stop(self.command)
        assert job.faults() == [] and job.events("warning") == []
        assert len(job.events("node_started")) == 2 and job.events("spare_started") == []
        assert job.digest() == undisturbed(2, last)


def test_without_the_secret_nobody_joins_or_reads_a_replica(job, undisturbed, tmp_path_factory):
    other = Job(tmp_path_factory.mktemp("other"))
    other.run(steps=1)
    target = Target(job)
    own = partial(connect_with_tls, secret=target.secret)

    def join(way):
        answered = lambda answer: callers.DATA in frames_in(answer)  # noqa: E731
        return exchange(partial(way, target.control), attend(callers.JOIN), answered)

    def read(way, port):
        return exchange(partial(way, port), target.ask_for_a_replica(), lambda got: len(got) > 8)

    # With the secret, these very requests are answered. The Join is refused for its flags.
    assert callers.DATA in frames_in(join(own))
    for port in target.replica_ports:
        wait_until(lambda port=port: read(own, port)[8:9] == HAS_PIECE, "a replica's index")

    for way in (connect_with_tls, partial(connect_with_tls, secret=other.persistent / SECRET)):
        assert join(way) == b""
        assert [read(way, port) for port in target.replica_ports] == [b"", b""]
    for answer in [join(connect), *(read(connect, port) for port in target.replica_ports)]:
        is_tls_alert = answer.startswith(b"\x15\x03") and len(answer) == 7
        assert answer == b"" or is_tls_alert
    target.assert_unharmed(undisturbed)


def test_garbage_and_oversized_lengths_harm_nothing(job, undisturbed):
    target = Target(job)
    descriptors, memory = target.descriptors(), target.private_mebibytes()
    noise = random.Random(0).randbytes(1 << 20)
    largest = (1 << 64) - 1
    in_the_clear = [
        *(noise[start:] for start in range(20)),
        b"GET / HTTP/1.1\r\n\r\n",
        HANDSHAKE + b"\xff\xff" + noise,
        HANDSHAKE + b"\x40\x00\x01\xff\xff\xff" + noise,
        message(noise, length=largest),
    ]
    # A stranger gets no further than the handshake, so these stand for a node that has gone wrong.
    with_the_secret = [
        noise,
        message(noise, length=largest),
        message(noise, length=1 << 32),
        message(noise[:1000]),
        target.ask_for_a_replica() + message(struct.pack("<QQ", largest, largest)),
        attend(noise[:10_000]),
        attend(noise[:10_000], length=(1 << 32) - 1),
    ]
    for port in target.ports:
        for garbage in in_the_clear:
            exchange(partial(connect, port), garbage)
        for garbage in with_the_secret:
            exchange(partial(connect_with_tls, port, target.secret), garbage, enough=bool)

    wait_until(lambda: target.descriptors() < descriptors + 10, "the connections to be closed")
    assert SANITIZED or target.private_mebibytes() < memory + 32
    target.assert_unharmed(undisturbed)


def test_idle_connections_keep_no_node_out_and_are_dropped(job, undisturbed):
    crowd = 500
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    # The crowd on any one port would use up an agent's descriptors, if nothing saw to that.
    target = Target(job, under=["prlimit", "--nofile=512:"])
    descriptors, memory = target.descriptors(), target.private_mebibytes()
    with contextlib.ExitStack() as stack:
        idle = [stack.enter_context(connect(port)) for port in target.ports * crowd]
        for connection in idle[::2]:
            connection.sendall(HANDSHAKE)
        target.wait_for_replicas()
        assert SANITIZED or target.private_mebibytes() < memory + 64

        # All are still open at this end.
        wait_until(lambda: target.descriptors() < descriptors + 10, "the job to hang up")
    target.assert_unharmed(undisturbed)


def secret_by_the_manual(name="backstay-job"):
    manual = (ROOT / "docs" / "architecture.md").read_text()
    (recipe,) = re.findall(r"BACKSTAY_SECRET=\$\((.*?)\)", manual, re.DOTALL)
    return subprocess.check_output(recipe.replace("backstay-job", name), shell=True, text=True)


def test_a_secret_made_by_the_manual_serves_control_and_replicas(job, monkeypatch):
    monkeypatch.setenv("BACKSTAY_SECRET", secret_by_the_manual())
    job.run("--simulate-nodes=2", "--replica-interval=2")

    assert job.committed("replica") and not (job.persistent / SECRET).exists()


def test_a_secret_that_no_handshake_would_accept_is_refused(job, monkeypatch):
    monkeypatch.setenv("BACKSTAY_SECRET", secret_by_the_manual("another"))
    assert "not for the name backstay-job" in job.run(status=2)

    (job.folder / "pem").write_text(valid := secret_by_the_manual())
    expire = ["openssl", "x509", "-in", "pem", "-signkey", "pem", "-days", "0"]
    expired = subprocess.check_output(expire, cwd=job.folder, text=True)
    monkeypatch.setenv("BACKSTAY_SECRET", expired + valid)
    assert "has expired" in job.run(status=2)


@pytest.mark.parametrize("umask", [0o077, 0o002], ids=oct)
def test_files_respect_the_umask_and_the_secret_is_private(job, umask):
    with_umask = ["sh", "-c", f'umask {umask:o} && exec "$@"', "sh"]
    job.finish(job.start("--simulate-nodes=2", "--local-ckpt-dir=local", under=with_umask))

    made = [path for path in job.folder.rglob("*") if not path.name.startswith("output-")]
    assert {"events.jsonl", "manifest", "rank-00000.piece"} <= {path.name for path in made}
    for path in made:
        mode = stat.S_IMODE(path.stat().st_mode)
        assert mode & umask == 0, path
        if path.is_dir() or "office" not in path.parts:
            assert mode == (0o777 if path.is_dir() else 0o666) & ~umask, path
    assert stat.S_IMODE((job.persistent / SECRET).stat().st_mode) == 0o600
