"""Shell completion, against the program's own help and in real shells."""

import os
import re
import subprocess

import pytest
from jobs import BACKSTAY, PATIENCE, ROOT, backstay

ENVIRONMENT = {**os.environ, "PATH": f"{BACKSTAY.parent}:{os.environ['PATH']}"}


def in_bash(line):
    script = """source <(backstay completion bash); COMP_LINE=$0; COMP_POINT=${#0}
    $(complete -p backstay | grep -o '_backstay'); printf '%s\\n' "${COMPREPLY[@]}" """
    return subprocess.check_output(["bash", "-c", script, line], env=ENVIRONMENT, text=True).split()


def check_against_help(*command):
    text = backstay(*command, "--help").stdout
    line = " ".join(["backstay", *command])
    flags = {
        name
        for names in re.findall(r"^  (-\S+)", text, re.MULTILINE)
        for name in re.findall(r"--[\w-]+", names)
    }
    assert set(in_bash(f"{line} --")) == flags
    listed = re.findall(r"^  ([a-z]+) ", text.partition("Subcommands:")[2], re.MULTILINE)
    for name in listed:
        assert name in in_bash(f"{line} ")
        check_against_help(*command, name)
    return listed


def test_every_command_and_flag_in_the_help_is_offered_and_no_hidden_one():
    listed = check_against_help()
    assert {"train", "ckpt", "doctor"} <= set(listed)
    assert sorted(in_bash("backstay ")) == sorted(listed)


@pytest.mark.parametrize(
    ("line", "offers"),
    [
        ("backstay doctor --json --device c", ["cpu", "cuda"]),
        ("backstay completion z", ["zsh"]),
        ("backstay run --nnodes 2 --standal", ["--standalone"]),
        ("backstay run script.py --standal", []),
        ("backstay train --log_dir ", []),
        ("backstay train --job-name ckpt --max-restar", ["--max-restarts"]),
        ("backstay 'un closed $(", []),
    ],
)
def test_offers_follow_the_line(line, offers):
    assert in_bash(line) == offers


@pytest.mark.long
def test_fish_and_zsh(tmp_path):
    subprocess.run([ROOT / "scripts/install-packages", "shells"], check=True)

    def output(*command):
        options = {"cwd": tmp_path, "env": {**ENVIRONMENT, "HOME": str(tmp_path)}}
        return subprocess.check_output(command, text=True, timeout=PATIENCE, **options)

    fish = "backstay completion fish | source; complete -C 'backstay ckpt ver'"
    assert output("fish", "--no-config", "-c", fish).startswith("verify\t")
    # Only a terminal has a Tab key.
    zsh = """zmodload zsh/zpty; zpty shell zsh -f
    zpty -w shell 'autoload compinit; compinit -u; source <(backstay completion zsh)'
    zpty -w shell $'backstay doc\\t--dev\\tcu\\t\\C-aecho said:$? \\C-e end'
    zpty -r shell text '*said:0*end*'; print $text"""
    assert "said:0 backstay doctor --device cuda end" in output("zsh", "-f", "-c", zsh)
