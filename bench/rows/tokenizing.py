"""D1: tokens per second of `data prepare`, from JSON Lines to a synced .bin, on every core.

The corpus is up to 64 MiB of the installed packages' Python sources, a file to a document, with no
file twice. The tokenizers are trained on a tenth of it. Peers use their batch calls; their time
leaves out Python's start and imports, and they write no index. Backstay's time is that of the
whole command. The two .bin files must be equal.
"""

import filecmp
import json
import os
import sysconfig
import time
from pathlib import Path

from bench import commands
from bench.job import Command, JobError
from bench.programs import figures_of, find, run_in
from bench.results import BACKSTAY, Comparison, Unit, times_better
from bench.settings import Settings
from bench.turns import take_turns

CORPUS_BYTES = 64 << 20
# For each kind of tokenizer: its title, its peer's package, and its flags.
KINDS = {
    "gpt2": ("GPT-2 BPE", "tokenizers", ["--vocab-file=vocab.json", "--merge-file=merges.txt"]),
    "bpe": ("SentencePiece BPE", "sentencepiece", ["--tokenizer-model=bpe.model"]),
    "unigram": ("SentencePiece unigram", "sentencepiece", ["--tokenizer-model=unigram.model"]),
}


def write_corpus(path: Path) -> None:
    seen = {""}
    with path.open("w") as corpus:
        for source in sorted(Path(sysconfig.get_path("purelib")).rglob("*.py")):
            if (text := source.read_text("utf-8", "replace")) not in seen:
                seen.add(text)
                print(json.dumps({"text": text}), file=corpus)
            if corpus.tell() >= CORPUS_BYTES:
                return


def compare(settings: Settings, corpus: Path, kind: str) -> Comparison:
    title, package, flags = KINDS[kind]
    folder = settings.scratch / kind
    folder.mkdir()
    theirs, ours = folder / "peer.bin", folder / "out_text_document.bin"

    def reference(action: str) -> Command:
        arguments = ["bench.peers.tokenizing", action, kind, str(corpus), str(folder)]
        cores = len(os.sched_getaffinity(0))
        return commands.peer(settings, *arguments, threads=cores, needs=package)

    def peer(repeat: int) -> float:
        if repeat == 0:
            run_in(folder, reference("train"))
        seconds: float = figures_of(reference("encode"), folder)["seconds"]
        return theirs.stat().st_size / 2 / seconds

    def backstay(_: int) -> float:
        command = [find(settings.backstay), "data", "prepare", f"--input={corpus}", *flags]
        began = time.perf_counter()
        run_in(folder, Command([*command, "--output-prefix=out", "--overwrite"], {}))
        seconds = time.perf_counter() - began
        if theirs.exists() and not filecmp.cmp(ours, theirs, shallow=False):
            raise JobError(f"the ids differ from those of {package}")
        return ours.stat().st_size / 2 / seconds

    outcomes = take_turns(f"D1 {kind}", {package: peer, BACKSTAY: backstay}, settings.repeats)
    *peers, figure = (outcome.figure(float) for outcome in outcomes.values())
    unit = Unit.TOKENS_PER_SECOND
    return Comparison(title, unit, peers, figure, [times_better("2x the peer", 2, peers, unit)])


def measure(settings: Settings) -> list[Comparison]:
    corpus = settings.scratch / "corpus.jsonl"
    write_corpus(corpus)
    return [compare(settings, corpus, kind) for kind in KINDS]
