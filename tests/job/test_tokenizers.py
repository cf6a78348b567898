"""`backstay data prepare` gives the ids of Hugging Face's tokenizers and of SentencePiece."""

import json
import unicodedata

import pytest
from corpora import (
    documents_in,
    json_lines,
    prepare,
    train_byte_pairs,
    train_pieces,
    varied_texts,
)
from jobs import backstay

VERBATIM = {"normalization_rule_name": "identity", "remove_extra_whitespaces": False}
LLAMA = {"model_type": "bpe", "byte_fallback": True, "split_digits": True, **VERBATIM}
LLAMA["allow_whitespace_only_pieces"] = True
MODELS = {
    "llama": LLAMA,
    "gemma": {**LLAMA, "add_dummy_prefix": False, "user_defined_symbols": ["\n", "<b>", ">▁</"]},
    "bpe": {"model_type": "bpe"},
    "bpe that keeps spaces": {**LLAMA, "normalization_rule_name": "nmt_nfkc_cf"},
    "bpe that drops spaces": {**LLAMA, "remove_extra_whitespaces": True},
    "bpe across words": {**LLAMA, "split_by_whitespace": False},
    "bpe with no prefix": {"model_type": "bpe", "add_dummy_prefix": False},
    "bpe with suffixes": {"model_type": "bpe", "treat_whitespace_as_suffix": True},
    "unigram": {"model_type": "unigram"},
    "unigram with bytes": {**LLAMA, "model_type": "unigram", "user_defined_symbols": ["ﬁn", "aa"]},
    "symbols that escape normalizing": {"user_defined_symbols": ["ＡＢ", "\t", "<b>", "<b>▁<"]},
    "characters": {"model_type": "char"},
    "words": {"model_type": "word"},
}


def check_ids(folder, flags, texts, encode, end):
    prepare(folder, json_lines(texts), "--append-eod", "--workers=2", *flags)
    for text, document in zip(texts, documents_in(folder), strict=True):
        ids = encode(text)
        assert document == ([[*ids, end]] if ids else []), repr(text)


def test_byte_pairs(tmp_path):
    flags, reference = train_byte_pairs(tmp_path)
    texts = [*varied_texts(3000, 1), " " * 100_000 + "x", "a" * 100_000]
    check_ids(tmp_path, flags, texts, lambda text: reference.encode(text).ids, 0)


@pytest.mark.parametrize("model", MODELS)
def test_sentence_pieces(tmp_path, model):
    flags, reference = train_pieces(tmp_path, **MODELS[model])
    # In a long text, a unigram model's ties show how its scores were rounded.
    texts = [*varied_texts(2000, 1), " ".join(varied_texts(1000, 2))]
    check_ids(tmp_path, flags, texts, reference.encode, reference.eos_id())


def test_a_large_vocabulary_gets_wide_ids(tmp_path):
    (tmp_path / "merges.txt").write_bytes(b"\xef\xbb\xbf#version: 0.2\r\n\r\na b")
    flags = ["--vocab_file", "vocab.json", "--merge_file", "merges.txt"]
    for highest, width, dtype in [(65498, 2, "uint16"), (65499, 4, "int32"), (70000, 4, "int32")]:
        (tmp_path / "vocab.json").write_text(json.dumps({"a": 0, "b": 1, "ab": highest}))
        prepare(tmp_path, json_lines(["bab"]), *flags)
        assert documents_in(tmp_path, width=width) == [[[1, highest]]]
        assert dtype in backstay("data", "show", tmp_path / "out_text_document").stdout.split()

    assert "line 2: --vocab-file has no token for the byte 0x63" in prepare(
        tmp_path, json_lines(["a", "c"]), *flags, status=2
    )
    assert "--append-eod" in prepare(tmp_path, b"", *flags, "--append-eod", status=2)
    (tmp_path / "merges.txt").write_text("a b\nb a\n")
    assert "merges.txt, line 2" in prepare(tmp_path, b"", *flags, status=2)


@pytest.mark.long
def test_gpt2s_own_vocabulary(tmp_path):
    from huggingface_hub import hf_hub_download
    from transformers import AutoTokenizer

    name = "openai-community/gpt2"
    flags = [f"--vocab-file={hf_hub_download(name, 'vocab.json')}"]
    flags += [f"--merge-file={hf_hub_download(name, 'merges.txt')}"]
    # Every character of Unicode 3.2, which all libraries know, where its class would show.
    known = [c for c in map(chr, range(0x30000)) if unicodedata.ucd_3_2_0.category(c) != "Cn"]
    texts = [f"{c}'s  {c}" for c in known if not "\ud800" <= c <= "\udfff"]
    reference = AutoTokenizer.from_pretrained(name)
    check_ids(tmp_path, flags, varied_texts(5000, 2) + texts, reference.encode, 50256)


@pytest.mark.long
def test_megatron_reads_and_would_write_the_same_files(tmp_path):
    import numpy
    from megatron.core.datasets.indexed_dataset import IndexedDataset, IndexedDatasetBuilder

    flags, reference = train_byte_pairs(tmp_path)
    texts = [text for text in varied_texts(100, 3) if text]
    documents = [texts[:3], [], *([text] for text in texts)]
    prepare(tmp_path, json_lines(documents), *flags)

    expected = [[reference.encode(text).ids for text in document] for document in documents]
    dataset = IndexedDataset(str(tmp_path / "out_text_document"))
    assert [dataset[index].tolist() for index in range(len(dataset))] == sum(expected, [])
    builder = IndexedDatasetBuilder(str(tmp_path / "theirs.bin"), numpy.uint16)
    for document in expected:
        builder.add_document(sum(document, []), [len(ids) for ids in document])
    builder.finalize(str(tmp_path / "theirs.idx"))
    for ending in ("bin", "idx"):
        ours = (tmp_path / f"out_text_document.{ending}").read_bytes()
        assert ours == (tmp_path / f"theirs.{ending}").read_bytes()
