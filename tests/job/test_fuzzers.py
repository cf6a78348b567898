"""Runs each target of tests/fuzz for a while, starting from good files."""

import shutil
import subprocess

import pytest
from corpora import index_of
from jobs import BACKSTAY, ROOT, ckpt

pytestmark = pytest.mark.long

BUILD = BACKSTAY.parents[1] / "fuzz"
STORED = ROOT / "tests" / "ckpt" / "formats" / "1"
SECONDS = 20
SEEDS = {"manifest": "**/manifest", "piece": "**/rank-00000.piece", "codec": "**/*.piece"}


@pytest.mark.parametrize("name", sorted(path.stem for path in (ROOT / "tests/fuzz").glob("*.cc")))
def test_no_input_crashes_a_parser(tmp_path, name):
    corpus = tmp_path / "corpus"
    corpus.mkdir()
    if name == "safetensors":
        ckpt("export", shutil.copytree(STORED / "persistent", tmp_path / "stored"), corpus)
    elif name == "token_index":
        (corpus / "index").write_bytes(index_of([[3, 0, 5], [], [70], [1] * 70], width=2))
    elif name == "aws_files":
        (corpus / "profile").write_text("[profile default]\nregion = here\n; note\n")
        keys = '"AccessKeyId": "a", "SecretAccessKey": "b"'
        (corpus / "output").write_text(f'{{{keys}, "Expiration": "2030-01-01T00:00:00.5+01:00"}}')
    else:
        for index, path in enumerate(STORED.glob(SEEDS[name])):
            shutil.copy(path, corpus / str(index))
    assert any(corpus.iterdir())

    flags = ["-seed=1", f"-max_total_time={SECONDS}", "-timeout=5", "-malloc_limit_mb=256"]
    subprocess.run([BUILD / "bin" / f"fuzz_{name}", *flags, corpus], cwd=tmp_path, check=True)
