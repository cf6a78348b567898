"""s3:// against the tests' own server, which can misbehave, and against a real one."""

import json
import random
import subprocess
import threading

import numpy
import pytest
from bucket import Bucket, error, use_endpoint
from jobs import BACKSTAY, ENDLESS, PATIENCE, STEPS, backstay, ckpt
from safetensors.numpy import save_file
from seaweed import seaweed

URL = "s3://bucket/some prefix"


@pytest.fixture
def bucket(monkeypatch, tmp_path):
    with Bucket() as server:
        use_endpoint(monkeypatch, server.server_port, tmp_path)
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def real_port(tmp_path_factory):
    with seaweed(tmp_path_factory.mktemp("seaweed")) as port:
        yield port


@pytest.fixture
def real(monkeypatch, tmp_path, real_port):
    use_endpoint(monkeypatch, real_port, tmp_path)
    monkeypatch.setenv("BACKSTAY_TEST_FULL_PAGES", "1")


@pytest.fixture(params=["bucket", pytest.param("real", marks=pytest.mark.long)])
def server(request):
    request.getfixturevalue(request.param)


@pytest.fixture
def large_file(tmp_path):
    """Noise that takes three parts to upload."""
    path = tmp_path / "large.safetensors"
    save_file({"noise": numpy.random.default_rng(1).integers(0, 256, 20 << 20, "u1")}, path)
    return path


def check_conformance(monkeypatch):
    monkeypatch.setenv("BACKSTAY_TEST_S3", URL)
    command = [BACKSTAY.parents[1] / "tests" / "storage_test", "--gtest_filter=*Conformance*/s3"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert result.returncode == 0 and "[       OK ]" in result.stdout, result.stdout


def test_conformance(server, monkeypatch):
    check_conformance(monkeypatch)


def test_conformance_while_a_tenth_of_all_requests_fail(bucket, monkeypatch):
    def unreliable(request, serve):
        faults = [
            lambda: error(503, "SlowDown"),
            lambda: error(500, "InternalError"),
            lambda: None,
            lambda: serve() and None,
        ]
        return chance.choice(faults)() if chance.random() < 0.1 else serve()

    chance = random.Random(1)
    bucket.interfere = unreliable
    check_conformance(monkeypatch)


def test_a_job_loses_a_node_and_its_every_command_works(server, job, undisturbed):
    flags = ["--simulate-nodes=3", f"--persistent-ckpt-dir={URL}", "--keep=1"]
    folder = f"{URL}/job"
    job.run(*flags, steps=20)
    ckpt("pin", folder)
    job.run(*flags, "--inject=node_lost@step=40,node=0", "--persistent-ckpt-interval=15")

    assert job.restores()[0] == (20, ["persistent"]) and len(job.restores()) == 2
    assert [row["step"] for row in ckpt("ls", folder)] == [20, STEPS]
    assert all(row["ok"] for row in ckpt("verify", folder))
    assert ckpt("show", folder)["step"] == STEPS
    assert job.digest(folder=folder) == undisturbed(3)
    ckpt("export", folder, f"{URL}/exported")
    ckpt("import", f"{URL}/exported", job.folder / "copy")
    assert ckpt("diff", folder, job.folder / "copy")["differences"] == []
    assert not job.persistent.exists()


@pytest.mark.long
def test_a_real_server_refuses_a_wrong_secret(real, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    assert "SignatureDoesNotMatch" in backstay("ckpt", "ls", URL).stderr


def test_parts_and_ranges_travel_in_parallel(bucket, large_file):
    def pair_up(request, serve):
        first_parts = request.query.get("partNumber") in ("1", "2")
        first_ranges = request.headers.get("Range", "").startswith(("bytes=0-4", "bytes=4194304-"))
        if first_parts or first_ranges:
            met.append(both.wait(PATIENCE))
        return serve()

    both, met = threading.Barrier(2), []
    bucket.interfere = pair_up
    ckpt("import", large_file, URL)
    assert ckpt("verify", URL)[0]["ok"] and len(met) == 4


@pytest.mark.parametrize("fault", ["error inside a 200", "answer lost"])
def test_completing_an_upload_is_tried_again(bucket, large_file, fault):
    def once(request, serve):
        if request.command != "POST" or "uploadId" not in request.query:
            return serve()
        completions.append(request)
        if len(completions) > 1:
            return serve()
        return (serve() and error(504, "Timeout")) if "lost" in fault else error(200, "Internal")

    completions = []
    bucket.interfere = once
    ckpt("import", large_file, URL)
    assert ckpt("verify", URL)[0]["ok"] and len(completions) == 2


def test_another_object_of_the_same_size_does_not_pass_for_a_lost_upload(bucket, large_file):
    def lose_upload(request, serve):
        if request.command != "POST" or request.query.get("uploadId") not in bucket.uploads:
            return serve()
        serve()
        bucket.objects[request.key] = bytes(len(bucket.objects[request.key]))
        del bucket.metadata[request.key]
        return error(504, "Timeout")

    bucket.interfere = lose_upload
    result = backstay("ckpt", "import", large_file, URL)

    assert result.returncode == 1 and "NoSuchUpload" in result.stderr


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("AWS_ENDPOINT_URL", "http://me:hush@127.0.0.1:{}"),
        ("AWS_ENDPOINT_URL", "me:hush@127.0.0.1:{}"),
        ("AWS_ENDPOINT_URL", "http://127.0.0.1:{}/?token=hush"),
        ("AWS_REGION", "east/west"),
    ],
)
def test_an_endpoint_or_region_that_would_change_the_url_is_refused(
    bucket, monkeypatch, variable, value
):
    requests = []
    bucket.interfere = lambda request, serve: requests.append(request) or serve()
    monkeypatch.setenv(variable, value.format(bucket.server_port))
    result = backstay("ckpt", "ls", URL)

    assert result.returncode == 2 and variable.split("_")[1].lower() in result.stderr
    assert "hush" not in result.stderr and requests == []


def test_a_failed_upload_is_aborted(bucket, large_file):
    bucket.interfere = lambda request, serve: (
        error(403, "AccessDenied") if request.query.get("partNumber") == "2" else serve()
    )
    result = backstay("ckpt", "import", large_file, URL)

    assert result.returncode == 1 and "AccessDenied" in result.stderr
    assert (bucket.begun, bucket.uploads, bucket.objects) == (1, {}, {})


def test_a_page_that_is_not_s3s_does_not_pass_for_an_empty_bucket(bucket, job):
    bucket.interfere = lambda request, serve: (200, "<html>Please log in</html>")
    assert "is not S3's" in job.run(f"--persistent-ckpt-dir={URL}", status=2)


def test_nodes_refuse_a_server_that_ignores_conditional_writes(bucket, job):
    def unconditional(request, serve):
        del request.headers["If-None-Match"]
        return serve()

    bucket.interfere = unconditional
    flags = [f"--persistent-ckpt-dir={URL}", "--simulate-nodes=2"]
    assert "two writers" in job.run(*flags, steps=ENDLESS, status=2)


@pytest.mark.parametrize(
    ("url", "cause"),
    [("s3://other/x", "NoSuchBucket"), ("s3://", "no bucket"), ("gs://bucket", "mount it")],
)
def test_a_bad_url(bucket, job, url, cause):
    assert cause in job.run(f"--persistent-ckpt-dir={url}", status=2)


def test_credentials_come_from_a_profile_or_its_process_and_nowhere_else(
    bucket, monkeypatch, tmp_path
):
    def note(request, serve):
        key, _, region, *_ = request.headers["Authorization"].split("Credential=")[1].split("/")
        seen.append((key, region, request.headers["x-amz-security-token"]))
        return error(400, "ExpiredToken") if len(seen) == 2 else serve()

    seen = []
    bucket.interfere = note
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    assert "no S3 credentials" in backstay("ckpt", "ls", URL).stderr and seen == []

    keys = "[other]\naws_access_key_id=no\n[default]\r\n# note\r\nAWS_ACCESS_KEY_ID = kept\r\n"
    (tmp_path / "aws-credentials").write_text(keys + "aws_secret_access_key=s")
    ckpt("ls", URL)

    output = {"AccessKeyId": "keyN", "SecretAccessKey": "s", "SessionToken": "t" * 2000}
    (tmp_path / "output").write_text(json.dumps(output | {"Expiration": "2999-01-01T00:00:00Z"}))
    process = f"cd {tmp_path} && echo >>runs && sed s/keyN/key$(wc -l <runs)/ output"
    config = f"[profile sso]\nregion = eu-west-3\ncredential_process = {process}\n"
    (tmp_path / "aws-config").write_text(config)
    monkeypatch.setenv("AWS_PROFILE", "sso")
    ckpt("ls", URL)

    renewed = [(f"key{number}", "eu-west-3", "t" * 2000) for number in (1, 2)]
    assert seen == [("kept", "us-east-1", None), *renewed]
