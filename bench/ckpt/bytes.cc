#include <fcntl.h>

#include <algorithm>
#include <cstring>
#include <ctime>

#include "base/checksum.h"
#include "base/error.h"
#include "bench/ckpt/measures.h"
#include "ckpt/catalog.h"
#include "ckpt/codec.h"
#include "ckpt/load.h"
#include "ckpt/names.h"
#include "ckpt/piece_file.h"
#include "ckpt/posix_store.h"
#include "ckpt/reshard.h"
#include "ckpt/transfer.h"

namespace backstay::bench {
namespace {

using namespace ckpt;

constexpr CheckpointId kId{Generation(1), Step(1)};

template <class Work>
double cpu_seconds_of(Work work) {
  const std::clock_t began = std::clock();
  work();
  return static_cast<double>(std::clock() - began) / CLOCKS_PER_SEC;
}

// A rank's slot, and a second to restore into. Both have their pages.
struct State {
  State(std::uint64_t bytes, std::int64_t tensors) {
    const std::int64_t count = bytes / sizeof(float) / tensors;
    layout->bytes = round_up(count * sizeof(float) * tensors, kBlockBytes);
    for (std::int64_t index = 0; index < tensors; ++index) {
      const LogicalTensor tensor{fmt::format("model.layers.{}.weight", index), DType::f32, {count}};
      layout->slices.push_back(whole(tensor, index * count * sizeof(float)));
    }
    for (SlotSet* slots : {&saved, &restored}) {
      slots->grow(1);
      fault_in(slots->slot(0)->state());
    }
    const std::span words(reinterpret_cast<std::uint32_t*>(saved.slot(0)->state().data()),
                          count * tensors);
    std::ranges::generate(words, [word = 1U]() mutable { return word = word * 1664525 + 1; });
    snapshot(saved.slot(0)->state(), saved);
  }

  // What a rank does when its state isn't in a slot already.
  void snapshot(Bytes state, SlotSet& into) const {
    const auto slot = into.slot(0);
    for (std::size_t chunk = 0; chunk < layout->chunks(); ++chunk) {
      const std::size_t at = chunk * layout->chunk_bytes;
      const Bytes part = state.subspan(at, std::min(layout->chunk_bytes, state.size() - at));
      slot->checksums()[chunk] = checksum(part);
      std::memmove(&slot->state()[at], part.data(), part.size());
    }
    into.table().publish(0, kId);
  }

  template <class Restore>
  double time_restore(Restore restore) {
    restored.table().clear(0);
    std::ranges::fill(restored.slot(0)->state(), std::byte{0});
    const double seconds = seconds_of(restore);
    if (!restored.table().find(kId) ||
        text_of(restored.slot(0)->state()) != text_of(saved.slot(0)->state())) {
      throw Error("the restored bytes differ");
    }
    return seconds;
  }

  std::shared_ptr<Layout> layout = std::make_shared<Layout>();
  SlotSet saved{Rank(0), 1, layout};
  SlotSet restored{Rank(0), 1, layout};
};

}  // namespace

Figures measure_disk(const std::string& folder, std::uint64_t bytes, std::int64_t tensors) {
  State state(bytes, tensors);
  PosixStore store(folder, PosixStore::Access::direct);
  const auto save = [&] {
    const PieceRecord piece = write_piece(store, *state.saved.open(kId), Compression::none, {});
    write_manifest(store, {kId, {kId.generation}}, {piece});
  };
  const auto evict = [&] {
    for (const std::string& key : {manifest_key(kId), piece_key(kId, Rank(0))}) {
      posix_fadvise(open_file(store.describe(key), O_RDONLY).get(), 0, 0, POSIX_FADV_DONTNEED);
    }
  };
  Figures figures{{"first", seconds_of(save)}, {"slots", 2.0 * state.layout->bytes}};
  remove_checkpoint(store, kId);
  store.sync("");
  figures["copy"] =
      cpu_seconds_of([&] { state.snapshot(state.saved.slot(0)->state(), state.restored); });
  figures["cpu"] = cpu_seconds_of([&] { figures["durable"] = seconds_of(save); });
  const Candidate file{Tier::local, [&] { return open_piece(store, kId, Rank(0)); }};
  for (const char* name : {"first_restore", "restore"}) {
    evict();
    figures[name] = state.time_restore([&] { load_piece(state.restored, kId, {file}, {}); });
  }
  evict();
  figures["reshard"] = state.time_restore([&] { reshard_piece(state.restored, store, kId, {}); });
  return figures;
}

Figures measure_transfer(std::uint64_t bytes, int streams) {
  State state(bytes, 1);
  const Secret secret(Secret::generate());
  const PieceServer server("127.0.0.1", secret,
                           [&](const PieceRequest&) { return state.saved.open(kId); });
  const Route route{secret, streams};
  const Candidate peer{Tier::memory, [&] {
                         return open_remote_piece(server.endpoint(), route, {kId, Rank(0)}, {});
                       }};
  const auto pull = [&] { load_piece(state.restored, kId, {peer}, {}); };
  state.time_restore(pull);
  return {{"rate", state.layout->bytes / state.time_restore(pull)}};
}

Figures measure_codec(const std::string& folder) {
  constexpr int kPasses = 10;
  PosixStore store(folder, PosixStore::Access::sequential);
  const ManifestHead head = heads_of(list_checkpoints(store)).at(0);
  const auto piece = open_piece(store, head.checkpoint, Rank(0));
  const Layout& layout = *piece->info().layout;
  std::vector<std::byte> state(layout.bytes);
  if (!piece->read(0, state, {}).empty()) {
    throw Error("{} is damaged", piece->name());
  }
  double tensor_bytes = 0;
  for (const Slice& slice : layout.slices) {
    tensor_bytes += slice.bytes();
  }
  Codec codec;
  Figures figures{{"size", head.stored_bytes / tensor_bytes}};
  // Bytes of no known type get plain zstd. Both checksums are part of a save's cost.
  for (const auto& [name, type] : {std::pair("rate", DType::f32), {"plain_rate", DType::u8}}) {
    double size = 0;
    const double seconds = cpu_seconds_of([&, type = type] {
      for (std::size_t at = 0; at < kPasses * state.size(); at += layout.chunk_bytes) {
        const Bytes rest = Bytes(state).subspan(at % state.size());
        const Bytes chunk = rest.first(std::min(layout.chunk_bytes, rest.size()));
        const Bytes stored = codec.encode(chunk, type).bytes;
        checksum(stored, checksum(chunk));
        size += stored.size();
      }
    });
    figures[name] = kPasses * tensor_bytes / seconds;
    figures["plain_size"] = size / kPasses / tensor_bytes;
  }
  return figures;
}

}  // namespace backstay::bench
