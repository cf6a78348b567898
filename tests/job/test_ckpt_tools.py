"""`backstay ckpt`, on real jobs' checkpoints and on files of the safetensors package."""

import json
import os
import pty
import shutil
import struct
import subprocess

import numpy
import pytest
from jobs import BACKSTAY, ROOT, SANITIZED, STEPS, Job, backstay, ckpt, fingerprint, flip_byte
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

TIERS = ["--simulate-nodes=2", "--local-ckpt-dir=local"]
STORED = ROOT / "tests" / "ckpt" / "formats"


@pytest.fixture(scope="module")
def trained_once(tmp_path_factory):
    job = Job(tmp_path_factory.mktemp("trained"))
    job.run(*TIERS, steps=10)
    job.run(*TIERS, steps=20)
    return job


@pytest.fixture
def trained(trained_once, job):
    """Steps 10 and 20 of two nodes, in both disk tiers."""
    shutil.copytree(trained_once.folder, job.folder, dirs_exist_ok=True)
    return job


def exported(job, *flags):
    path = job.folder / f"exported{''.join(flags)}.safetensors"
    ckpt("export", job.persistent, path, "--format=safetensors", *flags)
    return path


def test_show_lists_what_export_writes(trained):
    shown = ckpt("show", trained.persistent)
    tensors = load_file(exported(trained))

    assert shown["identity"]["--num-layers"] == "2"
    assert {each["name"]: each["shape"] for each in shown["tensors"]} == {
        name: list(tensor.shape) for name, tensor in tensors.items()
    }
    assert "f32[96, 232]" in backstay("ckpt", "show", trained.local).stdout


def test_diff_agrees_with_numpy(trained):
    old, new = (load_file(exported(trained, f"--step={step}")) for step in (10, 20))
    steps = ["--step=10", "--other-step=20"]
    found = ckpt("diff", trained.local, trained.persistent, *steps, status=1)["differences"]

    assert {each["name"]: (each["elements"], each["largest"]) for each in found} == {
        name: ((old[name] != new[name]).sum(), abs(old[name].astype("f8") - new[name]).max())
        for name in old
    }
    assert "identical" in backstay("ckpt", "diff", trained.local, trained.persistent).stdout


def test_pins_and_milestones_outlive_keep(trained):
    ckpt("pin", trained.persistent, "--step=10")
    trained.run("--keep=1", "--keep-every=15", steps=25)
    rows = ckpt("ls", trained.persistent)
    assert [(row["step"], row["pinned"]) for row in rows] == [(10, True), (20, True), (25, False)]

    ckpt("pin", trained.persistent, "--step=10", "--remove")
    trained.run("--keep=1", steps=26)
    assert [row["step"] for row in ckpt("ls", trained.persistent)] == [20, 26]


@pytest.mark.parametrize("tier", ["persistent", "local"])
def test_repair(trained, tier):
    folder = trained.persistent if tier == "persistent" else trained.local / "node-0"
    digest = trained.digest()
    flip_byte(trained.checkpoint(20, folder) / "manifest")
    flip_byte(trained.checkpoint(20, folder) / "rank-00000.piece")
    (trained.checkpoint(10, folder) / "rank-00001.piece").unlink()
    flip_byte(trained.checkpoint(20, folder) / "receipt")
    before = fingerprint(trained.folder)
    assert not any(row["ok"] for row in ckpt("verify", folder, "--repair", status=1))
    assert fingerprint(trained.folder) == before

    # The local tier has its own second copies.
    donors = [trained.persistent, f"--from={trained.local}"] if tier == "persistent" else []
    rows = ckpt("verify", *(donors or [trained.local]), "--repair")
    assert [len(row["repaired"]) for row in rows] == [1, 2]
    assert all(row["ok"] for row in ckpt("verify", folder))
    assert trained.digest(folder=folder) == digest


def test_a_node_that_lost_its_manifest_and_a_piece_is_named_and_gets_both_back(trained):
    folder = trained.checkpoint(20, trained.local / "node-0")
    before = fingerprint(trained.folder)
    lost = [folder / "manifest", folder / "rank-00001.piece"]
    for path in lost:
        path.unlink()

    problems = ckpt("verify", trained.local, status=1)[1]["problems"]
    assert all(str(path) in problem for path, problem in zip(lost, problems, strict=True))
    assert ckpt("verify", trained.local, "--repair")[1]["repaired"] == list(map(str, lost))
    assert fingerprint(trained.folder) == before


def test_a_repair_that_leaves_a_piece_missing_is_not_called_whole(trained):
    shutil.rmtree(trained.local / "node-1")
    folder = trained.checkpoint(20, trained.local / "node-0")
    flip_byte(folder / "manifest")
    (folder / "receipt").unlink()
    (folder / "rank-00001.piece").unlink()
    flags = ["--step=20", "--repair", f"--from={trained.persistent}"]

    assert ckpt("verify", trained.local, *flags, status=1)[0]["state"] == "incomplete"


def test_a_manifest_that_is_being_written_is_no_damage(trained):
    (trained.checkpoint(20) / "receipt").unlink()
    (trained.checkpoint(20) / "manifest").write_bytes(b"")

    assert [row["state"] for row in ckpt("verify", trained.persistent)] == ["whole", "incomplete"]
    assert ckpt("show", trained.persistent)["step"] == 10


def test_a_copied_checkpoint_that_lost_its_manifest_stops_the_job(trained):
    shutil.rmtree(trained.persistent / "office")
    shutil.rmtree(trained.checkpoint(10))
    (trained.checkpoint(20) / "manifest").unlink()

    assert "no checkpoint is usable" in trained.run(status=1)


def test_unpinning_takes_the_newest_pin_even_in_a_linked_folder(trained):
    folder = trained.checkpoint(10)
    folder.symlink_to(folder.rename(trained.folder / "elsewhere"))
    for step in (10, 20):
        ckpt("pin", trained.persistent, f"--step={step}")

    assert [ckpt("pin", trained.persistent, "--remove")["step"] for _ in range(2)] == [20, 10]
    assert not any(row["pinned"] for row in ckpt("ls", trained.persistent))
    again = backstay("ckpt", "pin", trained.persistent, "--remove")
    assert again.returncode == 2 and "no pinned checkpoint" in again.stderr


def test_one_import_does_not_repair_another(trained):
    for step in (10, 20):
        path = exported(trained, f"--step={step}")
        ckpt("import", path, trained.folder / str(step), "--weights-only")
    (ours,), (theirs,) = (ckpt("ls", trained.folder / name) for name in ("10", "20"))
    flip_byte(trained.checkpoint(0, trained.folder / "10") / "rank-00000.piece")
    flags = ["--repair", f"--from={trained.folder / '20'}"]

    assert ours["generation"] != theirs["generation"]
    assert ckpt("verify", trained.folder / "10", *flags, status=1)[0]["repaired"] == []


@pytest.mark.parametrize("damage", [None, "manifest", "rank-00000.piece", "folder"])
def test_a_job_starts_from_its_import_or_not_at_all_whatever_local_disks_have(trained, damage):
    path = exported(trained, "--weights-only")
    shutil.rmtree(trained.persistent)
    ckpt("import", path, trained.persistent, "--weights-only")
    # They name the folder that the fixture was copied from.
    for owner in trained.local.glob("*/owner"):
        owner.unlink()
    if damage is None:
        trained.run(*TIERS, steps=25)
        assert trained.restores()[-1] == (0, ["persistent"])
        return
    if damage == "folder":
        shutil.rmtree(trained.checkpoint(0))
    else:
        flip_byte(trained.checkpoint(0) / damage)
    before = fingerprint(trained.folder)

    assert "no checkpoint is usable" in trained.run(*TIERS, status=1)
    assert fingerprint(trained.folder) == before


@pytest.mark.parametrize("target", ["local/job", "local/job/node-0/", "runs/job"])
def test_import_refuses_a_folder_where_no_job_would_look(trained, target):
    result = backstay("ckpt", "import", exported(trained), trained.folder / target)

    assert result.returncode == 2 and "import into <persistent-ckpt-dir>" in result.stderr


@pytest.mark.parametrize("flags", [[], ["--weights-only"]])
@pytest.mark.parametrize("where", [b'"step\\":2', b"lm_head.weigh", "weights", "moments"])
def test_import_refuses_an_export_with_a_flipped_bit(trained, where, flags):
    path = exported(trained)
    data = bytearray(path.read_bytes())
    if isinstance(where, bytes):
        data[data.index(where) + len(where)] ^= 1
    else:
        data[len(data) // 6 if where == "weights" else -1] ^= 1
    path.write_bytes(data)
    result = backstay("ckpt", "import", path, trained.folder / "copy", *flags)

    assert result.returncode == 2 and f"{path} is damaged" in result.stderr
    assert not any(each.is_file() for each in (trained.folder / "copy").rglob("*"))


def test_an_export_that_the_safetensors_package_wrote_again_keeps_its_checksum(trained):
    path = exported(trained, "--weights-only")
    with safe_open(path, "numpy") as file:
        metadata = file.metadata()
    tensors = load_file(path)
    save_file(tensors, path, metadata)
    assert ckpt("import", path, trained.folder / "same")["tensors"] == len(tensors)

    save_file(tensors | {"lm_head.weight": -tensors["lm_head.weight"]}, path, metadata)
    assert "checksum" in backstay("ckpt", "import", path, trained.folder / "changed").stderr


@pytest.mark.parametrize("owner", [["t", -5], ["t", 1 << 20], ["t", 0.5], ["t", 1], ["u", 0]])
def test_import_refuses_an_impossible_owner(tmp_path, owner):
    description = {"step": 1, "identity": {}, "settings": {}, "owners": {"t@rank-0": owner}}
    path = tmp_path / "bad.safetensors"
    save_file({"t@rank-0": numpy.zeros(1)}, path, {"backstay": json.dumps(description)})
    result = backstay("ckpt", "import", path, tmp_path / "job")

    assert result.returncode == 2 and "Backstay metadata" in result.stderr


def test_a_job_resumes_exactly_from_its_export(trained, undisturbed):
    path = exported(trained)
    shutil.rmtree(trained.persistent)
    ckpt("import", path, trained.persistent)
    assert "--num-layers is 2 there" in trained.run("--num-layers=3", status=2)
    trained.run("--nproc-per-node=2")

    assert trained.restores()[-1] == (20, ["persistent"])
    assert trained.digest() == undisturbed(2, STEPS)
    assert "checkpoints already" in backstay("ckpt", "import", path, trained.persistent).stderr
    assert "exists" in backstay("ckpt", "export", trained.persistent, path).stderr


def test_training_starts_from_sharded_half_precision_weights_of_the_same_model(trained):
    weights = load_file(exported(trained, "--weights-only"))
    source = trained.folder / "hub"
    source.mkdir()
    shards = {name: f"model-{index % 2}.safetensors" for index, name in enumerate(weights)}
    for shard in set(shards.values()):
        halves = {name: weights[name].astype("f2") for name in weights if shards[name] == shard}
        save_file(halves, source / shard)
    save_file(weights, source / "consolidated.safetensors")
    (source / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    shutil.rmtree(trained.persistent)
    ckpt("import", source, trained.persistent, "--weights-only")

    imported = load_file(exported(trained))
    for name, weight in weights.items():
        assert imported[name].tobytes() == weight.astype("f2").astype("f4").tobytes()
        assert not imported[f"optimizer.exp_avg_sq.{name}"].any()
    more = trained.run("--nproc-per-node=3", "--num-layers=3", status=2)
    assert "it has no tensor model.layers.2.input_layernorm.weight" in more
    fewer = trained.run("--nproc-per-node=3", "--num-layers=1", status=2)
    assert "this model has no tensor model.layers.1.input_layernorm.weight" in fewer
    trained.run("--nproc-per-node=3", steps=1)
    assert trained.restores()[-1] == (0, ["persistent"])
    trained_on = load_file(exported(trained, "--step=1"))["lm_head.weight"]
    assert 0 < abs(trained_on - imported["lm_head.weight"]).max() < 0.002


def test_every_type_and_odd_shape_comes_back(tmp_path):
    numbers = numpy.random.default_rng(1).normal(0, 50, 300_007)
    types = ["f8", "f4", "f2", "i8", "i4", "i2", "i1", "u8", "u4", "u2", "u1", "?"]
    tensors = {kind: abs(numbers).astype(kind) for kind in types}
    tensors |= {'a "scalar" é': numpy.array(1.5), "../empty": numpy.zeros((0, 3), "f4")}
    save_file(tensors, tmp_path / "in.safetensors")
    ckpt("import", tmp_path / "in.safetensors", tmp_path / "job")
    ckpt("export", tmp_path / "job", f"{tmp_path}/out/")

    back = load_file(tmp_path / "out" / "model.safetensors")
    assert back.keys() == tensors.keys()
    for name, tensor in tensors.items():
        numpy.testing.assert_array_equal(back[name], tensor, strict=True)


def one_tensor(data=b"1234", **changes):
    entry = {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]} | changes
    header = json.dumps({"t": entry}).encode()
    return struct.pack("<Q", len(header)) + header + data


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b"", "length of a header"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (b"PK\3\4" + bytes(60), "torch.save"),
        (struct.pack("<Q", 2) + b"{}", "no tensors"),
        (struct.pack("<Q", 4000) + b"[" * 4000, "safetensors"),
        (one_tensor(b"12"), "cut short"),
        (one_tensor(b"12345"), "after its last tensor"),
        (one_tensor(dtype="F4"), "no type F4"),
        (one_tensor(shape=[2]), "don't fit its shape"),
        (one_tensor(shape=[-1]), "whole numbers"),
        (one_tensor(shape=[1 << 40, 1 << 40]), "impossible dimension"),
        (one_tensor(b"12345678", data_offsets=[4, 8]), "gap"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_import_refuses_a_bad_file(tmp_path, contents, cause):
    (tmp_path / "bad.safetensors").write_bytes(contents)
    result = backstay("ckpt", "import", tmp_path, tmp_path / "job")

    assert result.returncode == 2 and cause in result.stderr and "bad.safetensors" in result.stderr
    assert not (tmp_path / "job").exists()


def test_an_export_of_a_damaged_checkpoint_leaves_no_file(trained):
    flip_byte(trained.checkpoint(20) / "rank-00001.piece")
    result = backstay("ckpt", "export", trained.persistent, trained.folder / "out")

    assert result.returncode == 1 and "rank-00001.piece is damaged" in result.stderr
    assert not (trained.folder / "out").exists()


@pytest.mark.skipif(SANITIZED, reason="a sanitizer needs more address space")
def test_long_work_shows_its_progress_on_a_terminal_in_bounded_memory(tmp_path):
    size = 1 << 30
    with (tmp_path / "zeros.safetensors").open("wb") as file:
        file.write(one_tensor(b"", shape=[size // 4], data_offsets=[0, size]))
        file.truncate(file.tell() + size)
    screen, terminal = pty.openpty()
    for command in (["import", "zeros.safetensors", "job"], ["digest", "job"]):
        limited = ["prlimit", f"--data={256 << 20}", BACKSTAY, "ckpt", *command]
        subprocess.run(limited, cwd=tmp_path, stderr=terminal, check=True)
    os.close(terminal)

    assert b"% of 1.0 GiB" in os.read(screen, 4096)
    os.close(screen)


@pytest.mark.parametrize("version", sorted(STORED.iterdir()), ids=lambda path: path.name)
def test_the_stored_checkpoint_of_each_format_version_still_reads(tmp_path, version):
    shutil.copytree(version, tmp_path, dirs_exist_ok=True)
    expected = json.loads((tmp_path / "expected.json").read_text())

    for tier in ("persistent", "local"):
        assert ckpt("verify", tmp_path / tier)[0]["ok"]
        assert ckpt("digest", tmp_path / tier)["digest"] == expected["digest"]
        assert expected["show"].items() <= ckpt("show", tmp_path / tier).items()
    assert f"{expected['show']['loss']:.4f}" in backstay("ckpt", "ls", tmp_path / tier).stdout
    ckpt("export", tmp_path / "persistent", tmp_path / "file")
    ckpt("import", tmp_path / "file", tmp_path / "copy")
    assert ckpt("diff", tmp_path / "copy", tmp_path / "local")["differences"] == []
