"""Texts, small tokenizers and token files for the tests of `backstay data`."""

import io
import itertools
import json
import random
import struct
from pathlib import Path

import sentencepiece
import tokenizers
from jobs import backstay

END = "<|endoftext|>"
PHRASES = [
    "The quick brown fox's friends didn't say they'd jump; we'll see, I'm sure THEY'RE 'right'.",
    "Größe naïve façade ångström İstanbul ǅ ß ſ e\u0301 \u0301 ¨ ΅ ﬁn Ⅻ ½ x² ① ＡＢＣ ｶﾞ",
    "Съешь же ещё этих мягких булок. Ξεσκεπάζω την ψυχοφθόρα βδελυγμία.",
    "我能吞下玻璃而不伤身体。いろはにほへと カタカナ 다람쥐 헌 쳇바퀴에 𠀀",
    "نص حكيم له سر ٣٤٥ עטלף אבק नमस्ते दुनिया १२३ เป็นมนุษย์สุดประเสริฐ",
    "👩‍👩‍👧 👍🏽 🇳🇴 ❤️ € ∑ → \U0010ffff \ue000 \ufffd",
    "3.14159 1,000,000 0x1F 2024-02-29 a1b2 $5.00 100%",
    'def f(x):\n\tif x >= 1:\n        return {"a": [1, 2]}  # \\n <b> </b> <i> </i>',
]
SEPARATORS = [" "] * 30 + ["", "  ", "     ", "\n", "\n\n", " \n ", "\t", "\r\n", "\t ", " \x01 "]
SEPARATORS += [*"\0\x0b\x1c\x1f\x7f\x85\xa0\xad\u180e\u2003\u200b\u2028\u3000\ufeff"]
RARE = ["▁", "▁ ", " ▁", END, f" {END} ", END[:-1], "<s>", "</s>", "<unk>", "<0x41>", "a" * 300]


def varied_texts(count, seed):
    chance = random.Random(seed)
    words = " ".join(PHRASES).split(" ")

    def word():
        draw = chance.random()
        if draw < 0.01:
            return chance.choice(RARE)
        whole = chance.choice(words)
        return whole if draw < 0.8 else whole[: chance.randrange(6)]

    def text():
        return "".join(word() + chance.choice(SEPARATORS) for _ in range(chance.randrange(30)))

    return [*PHRASES, *SEPARATORS, *RARE, *(text() + word() for _ in range(count))]


def train_byte_pairs(folder):
    """Returns the flags that name a new tokenizer of GPT-2's kind, and its reference."""
    trainer = tokenizers.ByteLevelBPETokenizer()
    trainer.train_from_iterator(varied_texts(500, 0), 1200, 1, False, [END])
    vocab, merges = trainer.save_model(str(folder))
    reference = tokenizers.ByteLevelBPETokenizer(vocab, merges)
    reference.add_special_tokens([END])
    return [f"--vocab-file={vocab}", f"--merge-file={merges}"], reference


def train_pieces(folder, **settings):
    """The same for SentencePiece."""
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(varied_texts(300, 0)),
        model_writer=model,
        vocab_size=900,
        hard_vocab_limit=False,
        character_coverage=0.99,
        num_threads=1,
        minloglevel=2,
        **settings,
    )
    (folder / "tokenizer.model").write_bytes(model.getvalue())
    reference = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    return [f"--tokenizer-model={folder / 'tokenizer.model'}"], reference


def json_lines(texts, **style):
    return "".join(json.dumps({"text": text}, **style) + "\n" for text in texts).encode()


def prepare(folder, content, *flags, name="corpus.jsonl", status=0):
    """Writes `content`, prepares it in place of what was there, and returns standard error."""
    (folder / name).write_bytes(content)
    flags = [f"--input={name}", "--output-prefix=out", "--overwrite", *flags]
    result = backstay("data", "prepare", *flags, cwd=folder)
    assert result.returncode == status, result.stderr
    return result.stderr


def index_of(lengths, width):
    """A .idx file, from the lengths of each document's sequences."""
    flat = [length for document in lengths for length in document]
    offsets = [width * end for end in itertools.accumulate(flat, initial=0)][:-1]
    bounds = list(itertools.accumulate(map(len, lengths), initial=0))
    layout = f"<9sQBQQ{len(flat)}i{len(flat) + len(bounds)}q"
    header = [b"MMIDIDX", 1, {2: 8, 4: 4}[width], len(flat), len(bounds)]
    return struct.pack(layout, *header, *flat, *offsets, *bounds)


def documents_in(folder, key="text", width=2):
    """The ids of each sequence of each document that `prepare` wrote."""
    index, data = (
        Path(f"{folder}/out_{key}_document.{end}").read_bytes() for end in ("idx", "bin")
    )
    count, bound_count = struct.unpack_from("<QQ", index, 18)
    lengths = struct.unpack_from(f"<{count}i", index, 34)
    bounds = struct.unpack_from(f"<{bound_count}q", index, 34 + 12 * count)
    shape = [lengths[first:end] for first, end in itertools.pairwise(bounds)]
    assert index == index_of(shape, width) and len(data) == width * sum(lengths)
    ids = iter(memoryview(data).cast({2: "H", 4: "i"}[width]))
    return [[list(itertools.islice(ids, length)) for length in document] for document in shape]
