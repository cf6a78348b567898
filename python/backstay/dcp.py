"""Backstay as storage for torch.distributed.checkpoint, and conversion to and from its own format.

python -m backstay.dcp import DCP_FOLDER PATH
python -m backstay.dcp export PATH DCP_FOLDER
"""

import argparse
import io
import os
import sys
from pathlib import Path
from typing import Any

import torch
from torch.distributed.checkpoint import filesystem, metadata, planner, state_dict_saver
from torch.distributed.checkpoint import storage as interfaces
from torch.distributed.checkpoint._nested_dict import flatten_state_dict, unflatten_state_dict
from torch.distributed.checkpoint.default_planner import _EmptyStateDictLoadPlanner
from torch.distributed.checkpoint.state_dict_loader import _load_state_dict
from torch.distributed.checkpoint.storage import WriteResult
from torch.futures import Future

from backstay import _values, storage
from backstay._capture import Capture, Roots
from backstay._errors import BackstayError, StateError
from backstay._native import Place, lib, result_of
from backstay._plan import Plan, values_share
from backstay._restore import assemble
from backstay._scribe import Draft, Location, Reader, location_of, writer
from backstay._shards import Share, as_stored, require_storable


def _done(result: Any) -> Future[Any]:
    future: Future[Any] = Future()
    future.set_result(result)
    return future


class StorageWriter(interfaces.StorageWriter):
    """Writes what `backstay.save` would. Other values than tensors must be plain ones."""

    def __init__(self, path: Location) -> None:
        self._path = location_of(path)

    def reset(self, checkpoint_id: Location | None = None) -> None:
        self._path = location_of(checkpoint_id) if checkpoint_id else self._path

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: Location) -> bool:
        return True

    def set_up_storage_writer(self, is_coordinator: bool, *_: Any, **options: Any) -> None:
        if not options.get("use_collectives", True):
            raise StateError(
                "a Backstay checkpoint is committed once for all ranks: use collectives"
            )

    def prepare_local_plan(self, plan: planner.SavePlan) -> planner.SavePlan:
        return plan

    def prepare_global_plan(self, plans: list[planner.SavePlan]) -> list[planner.SavePlan]:
        self._save = result_of(lib.backstay_save_begin, writer(), self._path)
        # The last piece has the plain values.
        return [
            planner.SavePlan(each.items, (self._save, piece, len(plans) + 1), each.planner_data)
            for piece, each in enumerate(plans)
        ]

    def write_data(self, plan: planner.SavePlan, planner: Any) -> Future[list[WriteResult]]:
        shares: list[Share] = []
        tensors, results = {}, []
        for item in plan.items:
            name = item.index.fqn
            if item.tensor_data is None:
                # The planner would pickle it.
                value = planner.lookup_object(item.index)
                plain = Capture({name: value}, Roots({}), forms={}).skeleton
                results.append(WriteResult(item.index, 0, _values.pack(plain)))
                continue
            tensor, chunk = planner.resolve_data(item), item.tensor_data.chunk
            require_storable(tensor, name)
            place = Place(name, tensor.dtype, item.tensor_data.size, chunk.offsets, chunk.sizes)
            shares.append(as_stored(Share(str(len(shares)), place, tensor.numel())))
            tensors[shares[-1].path] = tensor
            results.append(WriteResult(item.index, tensor.nbytes, None))
        draft = Draft(Plan(shares))
        draft.fill(tensors)
        draft.write(self._path, *plan.storage_data)
        return _done(results)

    def finish(self, metadata: metadata.Metadata, results: list[list[WriteResult]]) -> None:
        tensor = torch.empty(0)
        flat: dict[str, Any] = dict.fromkeys(metadata.state_dict_metadata, tensor)
        forms = {}
        for result in (each for of_rank in results for each in of_rank):
            if result.storage_data is None:
                forms[result.index.fqn] = tensor.shape, tensor.dtype
            else:
                flat.update(assemble(_values.parse(result.storage_data), {}))
        state = unflatten_state_dict(flat, metadata.planner_data) if metadata.planner_data else flat
        packed = _values.pack(Capture(state, Roots({}), forms).skeleton)
        draft = Draft(Plan([values_share(len(packed), 0)]))
        draft.fill({_values.NAME: torch.frombuffer(bytearray(packed), dtype=torch.uint8)})
        draft.write(self._path, self._save, len(results), len(results) + 1)
        lib.backstay_save_commit(writer(), self._path, self._save, len(results) + 1)


class StorageReader(interfaces.StorageReader):
    """Reads any Backstay checkpoint: a save's, a job's or a StorageWriter's."""

    def __init__(self, path: Location, step: int | None = None) -> None:
        self._path, self._step = path, step

    def reset(self, checkpoint_id: Location | None = None) -> None:
        self._path = checkpoint_id or self._path

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: Location) -> bool:
        return True

    def read_metadata(self, *_: Any, **__: Any) -> metadata.Metadata:
        rank = torch.distributed.get_rank() if torch.distributed.is_initialized() else 0
        with Reader(self._path, self._step) as reader:
            self._opened = reader.step
            self._places = {name: reader.place(name, rank) for name in reader.names}
            skeleton = reader.skeleton(rank)
        shapes = {
            name: torch.empty(place.shape, dtype=place.dtype, device="meta")
            for name, place in self._places.items()
        }
        self._flat, paths = flatten_state_dict(assemble(skeleton, shapes))
        items: dict[str, Any] = dict.fromkeys(self._flat, metadata.BytesStorageMetadata())
        for name, value in self._flat.items():
            if isinstance(value, torch.Tensor):
                chunk = metadata.ChunkStorageMetadata(torch.Size((0,) * value.ndim), value.shape)
                properties = metadata.TensorProperties(value.dtype)
                items[name] = metadata.TensorStorageMetadata(properties, value.shape, [chunk])
        return metadata.Metadata(items, paths)

    def set_up_storage_reader(self, *_: Any, **__: Any) -> None:
        pass

    def prepare_local_plan(self, plan: planner.LoadPlan) -> planner.LoadPlan:
        return plan

    def prepare_global_plan(self, plans: list[planner.LoadPlan]) -> list[planner.LoadPlan]:
        return plans

    def read_data(self, plan: planner.LoadPlan, planner: planner.LoadPlanner) -> Future[None]:
        shares: list[Share] = []
        leaves, targets = {}, []
        for item in plan.items:
            name = item.storage_index.fqn
            value = self._flat[name]
            if not isinstance(value, torch.Tensor):
                # Pickled only here, in memory, because that is how a planner takes it.
                data = io.BytesIO()
                torch.save(value, data)
                planner.load_bytes(item, io.BytesIO(data.getvalue()))
                continue
            target = planner.resolve_tensor(item)
            if value.is_meta:
                same = target.dtype == value.dtype
                source = target if same else torch.empty_like(target, dtype=value.dtype)
                place = self._places[name]._replace(start=item.storage_offsets, box=item.lengths)
                shares.append(Share(str(len(shares)), place, source.numel()))
                leaves[shares[-1].path] = source
            else:
                spans = zip(item.storage_offsets, item.lengths, strict=True)
                source = value[tuple(slice(start, start + length) for start, length in spans)]
            targets.append((item, source, target))
        with Reader(self._path, self._opened) as reader:
            reader.fill(shares, leaves)
        for item, source, target in targets:
            planner.commit_tensor(item, target.detach().copy_(source))
        return _done(None)


def import_checkpoint(folder: Location, path: Location) -> None:
    """From DCP's format, which is pickled: import only a checkpoint that you trust."""
    if not (Path(folder) / ".metadata").is_file():
        raise StateError(f"{os.fspath(folder)} is no DCP checkpoint: it has no .metadata")
    state: dict[str, Any] = {}
    reader = filesystem.FileSystemReader(folder)
    _load_state_dict(state, reader, no_dist=True, planner=_EmptyStateDictLoadPlanner())  # type: ignore[no-untyped-call]
    storage.save(state, path, collective=False).result()


def export_checkpoint(path: Location, folder: Location, step: int | None = None) -> None:
    """To DCP's format, with rank 0's per-rank values."""
    if (Path(folder) / ".metadata").exists():
        raise StateError(f"{os.fspath(folder)} has a checkpoint already")
    state = storage.read(path, step=step)
    state_dict_saver.save(state, storage_writer=filesystem.FileSystemWriter(folder), no_dist=True)


def main() -> None:
    parser = argparse.ArgumentParser("python -m backstay.dcp", description=__doc__.split("\n")[0])
    parser.add_argument("direction", choices=("import", "export"))
    parser.add_argument("source")
    parser.add_argument("target")
    parser.add_argument("--step", type=int, help="the checkpoint to export; by default, the newest")
    given = parser.parse_args()
    try:
        if given.direction == "import":
            import_checkpoint(given.source, given.target)
        else:
            export_checkpoint(given.source, given.target, given.step)
    except BackstayError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, StateError) else 1)


if __name__ == "__main__":
    main()
