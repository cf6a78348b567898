"""A small S3 server on loopback, which misbehaves when a test says so."""

import hashlib
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.etree import ElementTree
from xml.sax.saxutils import escape

PAGE = 7
SMALLEST_PART = 5 << 20
METADATA = "x-amz-meta-"


def use_endpoint(monkeypatch, port, home):
    """Points programs at loopback with dummy keys, and hides every real AWS setting from them."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    settings = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy-secret",
        "AWS_CONFIG_FILE": str(home / "aws-config"),
        "AWS_SHARED_CREDENTIALS_FILE": str(home / "aws-credentials"),
        "no_proxy": "127.0.0.1",
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)


def error(status, code):
    return status, f"<Error><Code>{code}</Code><Message>as the test wished</Message></Error>"


class Bucket(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Request)
        self.objects = {}
        self.metadata = {}
        self.uploads = {}
        self.begun = 0
        self.lock = threading.Lock()
        # Takes a request and the function that serves it. Returns an answer, or None to hang up.
        self.interfere = lambda request, serve: serve()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def handle_error(self, request, client_address):
        """Clients are killed in mid-request."""

    def list(self, query):
        prefix = query["prefix"]
        names = {
            prefix + "".join(key[len(prefix) :].partition("/")[:2])
            for key in self.objects
            if key.startswith(prefix)
        }
        rest = sorted(name for name in names if name > query.get("continuation-token", ""))
        page = [escape(name) for name in rest[:PAGE]]
        items = [
            f"<CommonPrefixes><Prefix>{name}</Prefix></CommonPrefixes>"
            if name.endswith("/")
            else f"<Contents><Key>{name}</Key></Contents>"
            for name in reversed(page)
        ]
        if len(rest) > PAGE:
            items += ["<IsTruncated>true</IsTruncated>"]
            items += [f"<NextContinuationToken>{page[-1]}</NextContinuationToken>"]
        return 200, f"<ListBucketResult>{''.join(items)}</ListBucketResult>"

    def multipart(self, request):
        if "uploads" in request.query:
            self.begun += 1
            self.uploads[str(self.begun)] = {METADATA: request.metadata}
            root = "InitiateMultipartUploadResult"
            return 200, f"<{root}><UploadId>{self.begun}</UploadId></{root}>"
        if (parts := self.uploads.get(request.query["uploadId"])) is None:
            return error(404, "NoSuchUpload")
        if request.command == "PUT":
            parts[request.query["partNumber"], request.etag] = request.body
            return 200, ""
        del self.uploads[request.query["uploadId"]]
        if request.command == "DELETE":
            return 204, ""
        listed = ElementTree.fromstring(request.body)
        bodies = [parts[part.findtext("PartNumber"), part.findtext("ETag")] for part in listed]
        if any(len(body) < SMALLEST_PART for body in bodies[:-1]):
            return error(400, "EntityTooSmall")
        self.objects[request.key] = b"".join(bodies)
        self.metadata[request.key] = parts[METADATA]
        return 200, "<CompleteMultipartUploadResult/>"

    def serve(self, request):
        if request.bucket != "bucket":
            return error(404, "NoSuchBucket")
        if request.etag.strip('"') != request.headers["x-amz-content-sha256"]:
            return error(400, "XAmzContentSHA256Mismatch")
        if "list-type" in request.query:
            return self.list(request.query)
        if request.query:
            return self.multipart(request)
        if request.command == "PUT":
            if request.headers["If-None-Match"] and request.key in self.objects:
                return error(412, "PreconditionFailed")
            self.objects[request.key] = request.body
            self.metadata[request.key] = request.metadata
            return 200, ""
        if request.command == "DELETE":
            self.objects.pop(request.key, None)
            return 204, ""
        if request.key not in self.objects:
            return error(404, "NoSuchKey")
        if request.command == "HEAD":
            request.metadata = self.metadata.get(request.key, {})
            return 200, self.objects[request.key]
        first, last = map(int, request.headers["Range"].removeprefix("bytes=").split("-"))
        return 206, self.objects[request.key][first : last + 1]


class Request(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self):
        url = urlsplit(self.path)
        _, self.bucket, self.key = unquote(url.path).split("/", 2)
        self.query = dict(parse_qsl(url.query, keep_blank_values=True))
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.etag = f'"{hashlib.sha256(self.body).hexdigest()}"'
        self.metadata = {k: v for k, v in self.headers.items() if k.startswith(METADATA)}
        if (answer := self.server.interfere(self, self.serve)) is None:
            self.close_connection = True
            return
        status, body = answer
        body = body.encode() if isinstance(body, str) else body
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", self.etag)
        for name, value in self.metadata.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def serve(self):
        with self.server.lock:
            return self.server.serve(self)

    def log_message(self, *arguments):
        pass

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = answer
