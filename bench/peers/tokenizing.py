"""Trains a reference tokenizer, or has it do the work of `backstay data prepare` on every core.

tokenizing.py train|encode KIND CORPUS FOLDER, where KIND is gpt2, bpe or unigram.
"""

import json
import os
import sys
import time
from array import array
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from sentencepiece import SentencePieceProcessor, SentencePieceTrainer
from tokenizers import ByteLevelBPETokenizer, Tokenizer

VOCABULARY = 32_000
BATCH = 1024
LLAMA: dict[str, Any] = {
    "normalization_rule_name": "identity",
    "remove_extra_whitespaces": False,
    "allow_whitespace_only_pieces": True,
    "byte_fallback": True,
    "split_digits": True,
}


def texts_in(corpus: str) -> Iterator[str]:
    with open(corpus, encoding="utf-8") as lines:
        yield from (json.loads(line)["text"] for line in lines)


def train(kind: str, corpus: str, folder: str) -> None:
    sample = islice(texts_in(corpus), 0, None, 10)
    if kind == "gpt2":
        tokenizer = ByteLevelBPETokenizer()
        tokenizer.train_from_iterator(sample, VOCABULARY, show_progress=False)
        tokenizer.save_model(folder)
        tokenizer.save(f"{folder}/tokenizer.json")
    else:
        SentencePieceTrainer.train(
            sentence_iterator=(line for text in sample for line in text.splitlines()),
            model_prefix=f"{folder}/{kind}",
            model_type=kind,
            vocab_size=VOCABULARY,
            hard_vocab_limit=False,
            minloglevel=2,
            **(LLAMA if kind == "bpe" else {}),
        )


def load(kind: str, folder: str) -> Callable[[list[str]], list[list[int]]]:
    if kind == "gpt2":
        tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json")
        return lambda texts: [each.ids for each in tokenizer.encode_batch_fast(texts)]
    model = SentencePieceProcessor(f"{folder}/{kind}.model")
    return lambda texts: model.encode(texts, num_threads=len(os.sched_getaffinity(0)))


def encode(kind: str, corpus: str, folder: str) -> None:
    began = time.perf_counter()
    encode_batch, texts = load(kind, folder), texts_in(corpus)
    with open(f"{folder}/peer.bin", "wb") as out:
        while batch := list(islice(texts, BATCH)):
            for ids in encode_batch(batch):
                out.write(array("H", ids))
        out.flush()
        os.fsync(out.fileno())
    print(json.dumps({"seconds": time.perf_counter() - began}))


if __name__ == "__main__":
    {"train": train, "encode": encode}[sys.argv[1]](*sys.argv[2:])
