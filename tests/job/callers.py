"""Speaks the control and replica protocols by hand, to the ports of a job's own agents."""

import contextlib
import os
import socket
import ssl
import struct
from pathlib import Path

from jobs import PATIENCE

DATA, HEADERS, SETTINGS = 0, 1, 4
# A Report with an empty Join.
JOIN = b"\x0a\x00"


def listening_ports(pid):
    """The TCP ports on which this very process listens."""
    sockets = set()
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            sockets.add(os.readlink(descriptor))
    tables = [Path(f"/proc/{pid}/net/{name}") for name in ("tcp", "tcp6")]
    rows = [row.split() for each in tables if each.exists() for row in each.read_text().split("\n")]
    return [
        int(row[1].rpartition(":")[2], 16)
        for row in rows
        if row[3:4] == ["0A"] and f"socket:[{row[9]}]" in sockets
    ]


def connect(port):
    return socket.create_connection(("127.0.0.1", port), PATIENCE)


def connect_with_tls(port, secret=None):
    """Trusts any server, and shows the certificate in the file `secret`."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    context.set_alpn_protocols(["h2"])
    if secret:
        context.load_cert_chain(secret)
    return context.wrap_socket(connect(port))


def exchange(open_connection, request, enough=lambda answer: False):
    """What the server answers until that is enough, or it hangs up."""
    answer = b""
    with contextlib.suppress(ConnectionError, ssl.SSLError), open_connection() as connection:
        connection.sendall(request)
        while not enough(answer) and (more := connection.recv(1 << 16)):
            answer += more
    return answer


def frame(kind, payload, flags=0, stream=1):
    return len(payload).to_bytes(3, "big") + struct.pack(">BBI", kind, flags, stream) + payload


def frames_in(answer):
    """The kind of each HTTP/2 frame that belongs to the call."""
    kinds = []
    while len(answer) >= 9:
        kind, _, stream = struct.unpack(">BBI", answer[3:9])
        kinds += [kind] if stream == 1 else []
        answer = answer[9 + int.from_bytes(answer[:3], "big") :]
    return kinds


def attend(report, length=None):
    """The bytes of a gRPC call to the coordinator, whose first report claims this length."""
    headers = {
        ":method": "POST",
        ":scheme": "https",
        ":path": "/backstay.proto.Coordinator/Attend",
        ":authority": "backstay-job",
        "content-type": "application/grpc",
        "te": "trailers",
    }
    block = "".join(f"\0{chr(len(k))}{k}{chr(len(v))}{v}" for k, v in headers.items()).encode()
    return b"".join(
        [
            b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
            frame(SETTINGS, b"", stream=0),
            frame(HEADERS, block, flags=4),
            frame(DATA, struct.pack(">BI", 0, length or len(report)) + report),
        ]
    )


def varint(number):
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + varint(number // 128)


def message(payload, length=None):
    """As the replica port frames it."""
    return struct.pack("<Q", length or len(payload)) + payload


def ask_for_piece(generation, step, rank):
    checkpoint = b"\x08" + varint(generation) + b"\x10" + varint(step)
    return message(b"\x0a" + varint(len(checkpoint)) + checkpoint + b"\x10" + varint(rank))
