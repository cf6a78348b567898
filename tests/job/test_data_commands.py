"""How `backstay data` reads files, names what is wrong with them, and leaves its output."""

import gzip
import json
import os
import resource
import signal
import struct
import subprocess

import pytest
from corpora import documents_in, index_of, json_lines, prepare, train_byte_pairs, varied_texts
from jobs import BACKSTAY, PATIENCE, SANITIZED, backstay

BOM = b"\xef\xbb\xbf"
GOOD = b'{"text": "fine"}\n'


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    return train_byte_pairs(tmp_path_factory.mktemp("tokenizer"))


@pytest.fixture
def flags(tokenizer):
    return tokenizer[0]


@pytest.fixture
def texts_in(tokenizer):
    def decode(folder, key="text"):
        documents = documents_in(folder, key)
        return ["|".join(tokenizer[1].decode(ids, False) for ids in each) for each in documents]

    return decode


def outputs(folder):
    return {path.name: path.read_bytes() for path in folder.glob("out*")}


def start(folder, flags, **settings):
    command = [BACKSTAY, "data", "prepare", "--input=/dev/stdin", "--output-prefix=out", *flags]
    return subprocess.Popen(command, cwd=folder, stdin=subprocess.PIPE, **settings)


@pytest.mark.parametrize("name", ["corpus.jsonl", "corpus.txt", "corpus"])
def test_files_as_people_save_them_give_the_clean_files_result(tmp_path, flags, texts_in, name):
    texts = ["{Größe}", "  two words ", "我能\u2028吞下"]
    clean = json_lines(texts, ensure_ascii=False)
    if name == "corpus.txt":
        clean = "".join(text + "\n" for text in texts).encode()
    for content in [
        clean,
        BOM + clean,
        clean.replace(b"\n", b"\r\n"),
        clean.replace(b"\n", b"\r"),
        clean.rstrip(),
        b"\n" + clean.replace(b"\n", b"\n\n \t\n"),
        BOM + b"\r\n" + clean.rstrip().replace(b"\n", b"\r\n\r\n" + BOM),
    ]:
        prepare(tmp_path, content, *flags, name=name)
        assert texts_in(tmp_path) == texts, content


def test_a_text_is_cut_into_lines_paragraphs_or_files(tmp_path, flags, texts_in):
    # Its length is odd, so that some batch ends at each kind of place, as between CR and LF.
    part = b"one\r\n two\r\n \r\n\r\nthree\r\n\r\n"
    repeats = 100_000
    (tmp_path / "second.txt").write_text("\nlast\n\n")
    for documents, expected in {
        "lines": ["one", " two", "three"] * repeats,
        "paragraphs": ["one\n two", "three"] * repeats,
        "files": ["\n\n".join(["one\n two\n \n\nthree"] * repeats)],
    }.items():
        more = ["--input", "second.txt", f"--documents={documents}"]
        prepare(tmp_path, part * repeats, *flags, *more, name="first.txt")
        assert texts_in(tmp_path) == [*expected, "last"]


def test_each_key_gets_a_pair_of_files(tmp_path, flags, texts_in):
    other = {"text": [float("nan"), -float("inf"), 2**200, 1e-9, None, True, {"a": "\ud800"}, []]}
    records = [{"q": "why", "other": other, "é": ["so", "", "there"]}, {"é": "", "q": "how"}]
    content = "\n".join(map(json.dumps, records)).encode()
    prepare(tmp_path, content, *flags, "--append-eod", "--json-keys", "q", "é")

    assert texts_in(tmp_path, "q") == ["why<|endoftext|>", "how<|endoftext|>"]
    assert texts_in(tmp_path, "é") == ["so|there<|endoftext|>", ""]
    assert len(outputs(tmp_path)) == 4


def test_the_result_is_the_same_with_any_workers_and_from_a_pipe(tmp_path, flags, texts_in):
    texts = varied_texts(10_000, 4)
    content = json_lines(texts)
    prepare(tmp_path, content, *flags, "--workers=1")
    assert texts_in(tmp_path) == texts
    alone = outputs(tmp_path)

    process = start(tmp_path, [*flags, "--workers=7", "--overwrite"])
    process.communicate(content, PATIENCE)
    assert process.returncode == 0 and outputs(tmp_path) == alone


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"text": "cut', "not a whole JSON object"),
        (b'["text"]', "not a whole JSON object"),
        (b'{"text": "a", "b": {"c": 1}', "not valid JSON"),
        (b'{"text": "a"}{"text": "b"}', "more follows"),
        (b'{"text": "a",}', "not valid JSON"),
        (b'{"text": "a" "b": 1}', "not valid JSON"),
        (b'{"text": "a", "b": [tru]}', "not valid JSON"),
        (b'{"text": "a", "b": }', "not valid JSON"),
        (b"{'text': 'a'}", "not valid JSON"),
        (b'{"body": "a"}', 'no key "text"'),
        (b"{}", 'no key "text"'),
        (b'{"text": null}', '"text" is not a string'),
        (b'{"text": ["a", 1]}', '"text" is not a string'),
        (b'{"text": "caf\xe9"}', "not UTF-8"),
        (b'{"text": "\\ud83d"}', "a string has a bad escape"),
        pytest.param(b'{"b": ' + b"[" * 9999 + b"]" * 9999 + b"}", "nested more", id="deep"),
    ],
)
def test_a_bad_line_is_named_by_its_number(tmp_path, flags, line, cause):
    error = prepare(tmp_path, GOOD + b"\r\n" + line + b"\n" + GOOD, *flags, status=2)
    assert f"corpus.jsonl, line 3: {cause}" in error
    assert outputs(tmp_path) == {}


def test_the_first_bad_line_is_named_and_the_old_files_stay(tmp_path, flags):
    prepare(tmp_path, GOOD, *flags)
    before = outputs(tmp_path)
    for name in ("corpus.jsonl", "corpus.txt"):
        content = GOOD * 100_000 + b'{"text": "\xff"}\n' * 100_000
        error = prepare(tmp_path, content, *flags, "--workers=8", name=name, status=2)
        assert f"{name}, line 100001: not UTF-8" in error
        assert outputs(tmp_path) == before


def test_bad_flags_and_files_are_refused_by_cause(tmp_path, flags):
    for content, more, cause in [
        (GOOD, [], "there is no tokenizer"),
        (GOOD, flags[:1], "needs --merge-file"),
        (GOOD, ["--tokenizer-model=corpus.jsonl"], "not a SentencePiece model"),
        (GOOD, [*flags, "--input=absent"], "absent: No such file"),
        (GOOD, [*flags, "--input=."], "is a folder"),
        (GOOD, [*flags, "--output-prefix=corpus.jsonl/out"], "--output-prefix: cannot open"),
        (GOOD, [*flags, "--json-keys", "text", "text"], "twice"),
        (GOOD, [*flags, "--json-keys", "a", "b", "--documents=lines"], "several --json-keys"),
        (GOOD, [*flags, "--workers=0"], "--workers"),
        (GOOD, [*flags, "--split-sentences"], "--split-sentences"),
        (b"", flags, "has no text"),
        (gzip.compress(GOOD), flags, "zcat corpus.jsonl"),
        (GOOD.decode().encode("utf-16"), flags, "is UTF-16"),
    ]:
        assert cause in prepare(tmp_path, content, *more, status=2)
        assert outputs(tmp_path) == {}


def test_an_endless_line_is_refused(tmp_path, flags):
    with open(tmp_path / "zeros", "wb") as file:
        file.truncate(1 << 40)
    error = prepare(tmp_path, GOOD, *flags, "--input=zeros", status=2)
    assert "zeros, line 1: a document may have at most 256.0 MiB" in error


def test_files_are_replaced_only_if_asked(tmp_path, flags):
    prepare(tmp_path, GOOD, *flags)
    before = outputs(tmp_path)
    process = start(tmp_path, flags, stderr=subprocess.PIPE)
    assert b"out_text_document.bin exists" in process.communicate(GOOD * 2, PATIENCE)[1]
    assert process.returncode == 2 and outputs(tmp_path) == before


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_run_leaves_the_old_files(tmp_path, flags, texts_in, number):
    prepare(tmp_path, GOOD, *flags)
    before = outputs(tmp_path)
    with start(tmp_path, [*flags, "--overwrite"]) as process:
        # This returns only when most of it has been read.
        process.stdin.write(GOOD * 200_000)
        process.stdin.flush()
        assert "another command is writing" in prepare(tmp_path, GOOD, *flags, status=2)
        process.send_signal(number)
        assert process.wait(PATIENCE) == -number

    left = outputs(tmp_path)
    assert left == before or (number == signal.SIGKILL and before.items() < left.items())
    prepare(tmp_path, json_lines(["again"]), *flags)
    assert texts_in(tmp_path) == ["again"] and outputs(tmp_path).keys() == before.keys()


def test_a_failed_write_leaves_the_old_files(tmp_path, flags):
    prepare(tmp_path, GOOD, *flags)
    before = outputs(tmp_path)
    process = start(tmp_path, [*flags, "--overwrite"], stderr=subprocess.PIPE)
    # Room for all but the end of the index, which is written last.
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (190_000, 190_000))
    error = process.communicate(GOOD * 10_000, PATIENCE)[1]
    assert process.returncode == 1 and b"cannot write to out_text_document.idx" in error
    assert outputs(tmp_path) == before


@pytest.mark.skipif(SANITIZED, reason="most of the memory is the sanitizer's")
def test_memory_does_not_grow_with_the_corpus(tmp_path, flags):
    with start(tmp_path, [*flags, "--workers=2"]) as process:
        for _ in range(80):
            process.stdin.write(b"a\n" * 100_000)
        with open(f"/proc/{process.pid}/status") as status:
            peak = next(int(line.split()[1]) << 10 for line in status if line.startswith("VmHWM"))
    assert process.returncode == 0
    assert peak < os.path.getsize(tmp_path / "out_text_document.idx") / 3


def test_show_counts_and_checks(tmp_path):
    def show(name):
        return backstay("data", "show", name, "--json", cwd=tmp_path)

    index = bytearray(index_of([[2, 3], [], [1] * 100_000], width=4))
    (tmp_path / "pair.idx").write_bytes(index)
    (tmp_path / "pair.bin").write_bytes(bytes(4 * 100_005))
    counts = {"sequences": 100_002, "documents": 3, "tokens": 100_005}
    assert json.loads(show("pair").stdout) == {"format": "megatron", "dtype": "int32", **counts}
    (tmp_path / "llmc.bin").write_bytes(struct.pack("<3i", 20240520, 1, 7).ljust(1038, b"\0"))
    counts = {"sequences": 1, "documents": 1, "tokens": 7}
    assert json.loads(show("llmc.bin").stdout) == {"format": "llm.c", "dtype": "uint16", **counts}

    # Between the places that opening looks at.
    struct.pack_into("<i", index, 34 + 4 * 5000, -1)
    (tmp_path / "pair.idx").write_bytes(index)
    for name, cause in [("pair", "sequence 5000 a length of -1"), ("absent", "No such file")]:
        result = show(name)
        assert result.returncode == 2 and cause in result.stderr


def test_help_lists_the_commands_and_flags():
    assert "prepare" in backstay("data", "--help").stdout
    assert "--append-eod" in backstay("data", "prepare", "--help").stdout
    assert backstay("data").returncode == 2
