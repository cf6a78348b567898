"""backstay.save, load and read, and the bridge to torch.distributed.checkpoint."""

import collections
import concurrent.futures
import os
import pathlib
import random
import stat
import subprocess
import sys

import numpy
import pytest
import torch
import torch.distributed.checkpoint as dcp
from jobs import ckpt, flip_byte
from torch import nn

import backstay
from backstay.dcp import StorageReader, StorageWriter
from scripts import run, said, write

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")

TYPES = [torch.float32, torch.bfloat16, torch.float16, torch.float64, torch.float8_e4m3fn]
TYPES += [
    torch.float8_e5m2,
    torch.float8_e8m0fnu,
    torch.int8,
    torch.int64,
    torch.bool,
    torch.cfloat,
]


def bytes_of(tensor):
    return tensor.resolve_conj().contiguous().view(-1).view(torch.uint8).numpy().tobytes()


def random_tensors(seed):
    """Of the same shapes for seeds that differ by a thousand."""
    shapes, values = random.Random(seed % 1000), torch.Generator().manual_seed(seed)
    tensors = {}
    for index in range(40):
        shape = [shapes.choice([0, 1, 3, 17, 129, 700][index > 5 :]) for _ in range(index % 3)]
        tensor = (10 * torch.rand(shape, generator=values) - 1).to(shapes.choice(TYPES))
        strided = tensor.t() if index % 2 else tensor[::2] if shape else tensor
        tensors[f"t{index}"] = strided.conj() if index % 5 == 0 else strided
    return tensors


@pytest.mark.parametrize("seed", range(4))
def test_tensors_of_every_type_shape_and_stride_come_back_in_place(tmp_path, seed):
    saved, state = random_tensors(seed), random_tensors(1000 + seed)
    before = dict(state)
    backstay.save(saved, tmp_path).result()
    backstay.load(state, tmp_path)

    assert all(state[name] is before[name] for name in saved)
    assert all(bytes_of(state[name]) == bytes_of(saved[name]) for name in saved)
    assert ckpt("verify", tmp_path)


def test_plain_values_keep_their_types(tmp_path):
    values = {
        "scalars": [None, True, 2**200, -0.0, float("inf"), "é\udc80\0", b"\xff", 1j, range(3)],
        "containers": ({(1, "a"): {2}, 3: frozenset()}, [], (), collections.deque([1], 5)),
        "counter": collections.Counter({30: 1}),
        "torch": [torch.bfloat16, torch.Size([2]), torch.device("cpu"), pathlib.Path("/a")],
        "numpy": [numpy.float32(0.1), numpy.arange(6, dtype="u2").reshape(2, 3).T],
    }
    backstay.save({"values": values}, tmp_path).result()
    state = {"values": {"stale": 1}}
    backstay.load(state, tmp_path)

    assert repr(state["values"]) == repr(values) == repr(backstay.read(tmp_path)["values"])


def test_each_checkpoint_holds_its_own_values_however_tensors_change(tmp_path):
    state = {"a": torch.zeros(3_000_000), "b": torch.zeros(5)}
    futures = []
    for step in range(6):
        state["a"].fill_(step)
        state["b"] = torch.full([5 + step // 4], step)
        futures.append(backstay.save(state, tmp_path / str(step)))
        state["a"].fill_(-1)

    for step, future in enumerate(futures):
        future.result()
        saved = backstay.read(tmp_path / str(step))
        assert saved["a"].unique().tolist() == [step] and saved["b"].tolist() == [step] * (
            5 + step // 4
        )


def training(layers=2, kind=torch.optim.AdamW):
    model = nn.Sequential(*(nn.Linear(4, 4) for _ in range(layers)))
    model[1].weight = model[0].weight
    model[0].bias.requires_grad_(False)
    return {"model": model, "optimizer": kind(model.parameters(), lr=0.1)}


def train(state):
    def loss():
        state["optimizer"].zero_grad()
        value = state["model"](torch.ones(2, 4)).square().sum()
        value.backward()
        return value

    state["optimizer"].step(loss)


@pytest.mark.parametrize("name", ["AdamW", "SGD", "Adafactor", "Rprop", "NAdam", "LBFGS"])
def test_an_optimizer_with_no_state_yet_takes_the_saved_one(tmp_path, name):
    saved, state = (training(kind=getattr(torch.optim, name)) for _ in range(2))
    train(saved)
    backstay.save(saved, tmp_path).result()
    backstay.load(state, tmp_path)
    assert len(state["optimizer"].state) == len(saved["optimizer"].state)
    train(saved)
    train(state)

    torch.testing.assert_close(*(s["model"].state_dict() for s in (state, saved)), rtol=0, atol=0)


def test_another_model_is_refused_by_name_and_left_as_it_was(tmp_path):
    backstay.save(training(3), tmp_path).result()
    for layers, names in [(2, "this one has no model.2.bias"), (4, "no tensor model.3.bias")]:
        state = training(layers)
        weight = state["model"][0].weight.clone()
        with pytest.raises(backstay.StateError, match=names):
            backstay.load(state, tmp_path)
        assert torch.equal(state["model"][0].weight, weight)
    with pytest.raises(backstay.StateError, match=r"model.0.weight is f32\[4, 4\], not f16"):
        backstay.load({"model": training(3)["model"].half()}, tmp_path)
    with pytest.raises(backstay.StateError, match="it has no epoch"):
        backstay.load({"epoch": 0}, tmp_path)


def cycle():
    value = []
    value.append(value)
    return value


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (object(), "builtins.object"),
        (numpy.array([None]), "numpy.ndarray"),
        (torch.ones(2).to_sparse(), "sparse"),
        (torch.ones(2, device="meta"), "no values"),
        (cycle(), "nested over"),
        ({"a.b": torch.ones(1), "a": {"b": torch.ones(1)}}, "two values"),
    ],
)
def test_what_cannot_be_stored_is_refused_by_name(tmp_path, value, cause):
    with pytest.raises(backstay.StateError, match=f"outer.inner.*{cause}"):
        backstay.save({"outer": {"inner": value}}, tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_a_save_replaces_the_last_and_damage_is_an_error(tmp_path):
    for value in (1, 2):
        backstay.save({"a": torch.full([10**5], value)}, tmp_path).result()
    (piece,) = tmp_path.glob("*/*.piece")
    assert backstay.read(tmp_path)["a"][0] == 2
    assert stat.S_IMODE(piece.stat().st_mode) == stat.S_IMODE(
        piece.with_name("manifest").stat().st_mode
    )

    flip_byte(piece)
    with pytest.raises(backstay.BackstayError, match=f"{piece.name} is damaged"):
        backstay.read(tmp_path)
    with pytest.raises(backstay.StateError, match="not a folder"):
        backstay.read(tmp_path / "missing")
    with pytest.raises(backstay.BackstayError, match="manifest"):
        backstay.save({}, piece.with_name("manifest")).result()


def test_a_failed_save_that_nobody_looks_at_fails_the_next_or_the_exit(tmp_path):
    (tmp_path / "file").touch()
    concurrent.futures.wait([backstay.save({}, tmp_path / "file")])
    with pytest.raises(backstay.BackstayError, match="an earlier save has failed"):
        backstay.save({}, tmp_path / "good")
    script = [sys.executable, "-c", "import backstay; backstay.save({}, 'file')"]
    result = subprocess.run(script, cwd=tmp_path, capture_output=True, text=True)

    assert result.returncode == 1 and "an earlier save has failed" in result.stderr


def test_a_jobs_checkpoints_can_be_read_but_not_saved_over(job):
    job.run(steps=2)

    assert len(backstay.read(job.persistent)) == len(ckpt("show", job.persistent)["tensors"])
    with pytest.raises(backstay.StateError, match="a job's checkpoints"):
        backstay.save({}, job.persistent).result()


def nested(seed):
    torch.manual_seed(seed)
    model = {"w": torch.rand(3, 5), "b": torch.rand(5).bfloat16()}
    return {"model": model, "groups": [{"lr": 0.1 * seed, "betas": (0.9, seed)}], "step": seed}


def assert_same(found, wanted):
    torch.testing.assert_close(found, wanted, rtol=0, atol=0)


def test_dcp_and_backstay_read_each_others_checkpoints(tmp_path):
    dcp.async_save(nested(1), storage_writer=StorageWriter(tmp_path / "written")).result()
    backstay.save(nested(1), tmp_path / "saved").result()
    dcp.save(nested(1), checkpoint_id=tmp_path / "theirs")
    for arguments in (["import", "theirs", "imported"], ["export", "saved", "exported"]):
        subprocess.run([sys.executable, "-m", "backstay.dcp", *arguments], cwd=tmp_path, check=True)

    for name in ("written", "saved", "imported"):
        assert_same(backstay.read(tmp_path / name), nested(1))
        dcp.load(state := nested(2), storage_reader=StorageReader(tmp_path / name))
        assert_same(state, nested(1))
    dcp.load(state := nested(2), checkpoint_id=tmp_path / "exported")
    assert_same(state, nested(1))
    with pytest.raises(BaseException, match="hook can't be stored safely"):
        dcp.save({"hook": os.system}, storage_writer=StorageWriter(tmp_path / "pickled"))


SHARDED = """
import torch, torch.distributed as dist, torch.distributed.checkpoint as dcp, backstay, backstay.dcp
from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh
dist.init_process_group("gloo")
mesh = init_device_mesh("cpu", (dist.get_world_size(),))
def tensors(seed):
    torch.manual_seed(seed)
    cases = {"rows": ((13, 7), Shard(0)), "columns": ((5, 11), Shard(1)), "few": ((2, 3), Shard(0)),
             "same": ((101,), Replicate())}
    return {name: distribute_tensor(torch.rand(shape), mesh, [at])
            for name, (shape, at) in cases.items()}
if sys.argv[1] == "save":
    backstay.save({"shared": tensors(1), "own": torch.tensor(RANK), "rank": RANK}, "ours").result()
    dcp.save({"shared": tensors(1)}, storage_writer=backstay.dcp.StorageWriter("through"))
ours = {"shared": tensors(2), "own": torch.tensor(-1), "rank": None}
through = {"shared": tensors(2)}
backstay.load(ours, "ours")
dcp.load(through, storage_reader=backstay.dcp.StorageReader("through"))
for state in (ours, through):
    for name, wanted in tensors(1).items():
        assert torch.equal(state["shared"][name].full_tensor(), wanted.full_tensor())
say(own=ours["own"].item(), rank=ours["rank"])
"""


def test_ranks_save_together_and_load_at_another_size(job):
    for ranks, work in [(3, "save"), (4, "load")]:
        run(job, "--max-restarts=0", f"--nproc-per-node={ranks}", write(job, SHARDED), work)

    assert [said(job, rank)[-1] for rank in range(4)] == [
        {"own": r, "rank": r} for r in (0, 1, 2, 0)
    ]
    assert job.digest(folder=job.folder / "ours") == job.digest(folder=job.folder / "through")
