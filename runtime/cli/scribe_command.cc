#include "runtime/cli/scribe_command.h"

#include <future>
#include <utility>

#include "ckpt/encoded_atlas.h"
#include "ckpt/names.h"
#include "ckpt/open_store.h"
#include "ckpt/piece_file.h"
#include "ckpt/slot_set.h"
#include "runtime/cli/checkpoint_dir.h"
#include "runtime/rank/channel.h"
#include "runtime/rank/scribe_protocol.h"

namespace backstay::cli {
namespace {

using rank::Answer;
using rank::Errand;

// Saves are numbered as the steps of one generation.
constexpr Generation kGeneration{1};

class Scribe {
 public:
  Answer run(Errand errand, std::vector<Fd> memory) {
    switch (errand.kind) {
      case Errand::Kind::begin:
        return {.step = begin(errand.path).value};
      case Errand::Kind::write:
        write(errand, std::move(memory.at(0)));
        break;
      case Errand::Kind::commit:
        commit(errand);
        break;
      case Errand::Kind::open:
        return open(errand);
      case Errand::Kind::read:
        if (!open_) {
          throw InputError("no checkpoint is open");
        }
        open_->reader().read(errand.layout.value().slices,
                             Mapping::shared(memory.at(0), "a program's memory").bytes());
        break;
      case Errand::Kind::close:
        open_.reset();
        break;
    }
    return {};
  }

 private:
  ckpt::Store& store_at(const std::string& path) {
    if (!store_ || path != path_) {
      store_ = ckpt::open_store_directly(path);
      path_ = path;
      last_piece_.reset();
    }
    return *store_;
  }

  // A number is taken by creating its file, so two programs that save to one path share none.
  Step begin(const std::string& path) {
    ckpt::Store& store = store_at(path);
    Step newest;
    for (const ckpt::Entry& entry : ckpt::list_checkpoints(store)) {
      if (entry.id.generation != kGeneration) {
        throw InputError("{} has a job's checkpoints, which a save would replace. Use another path",
                         path);
      }
      newest = entry.id.step;
    }
    do {
      newest = newest + 1;
    } while (!store.create_exclusively(ckpt::piece_key({kGeneration, newest}, Rank(0)), {}));
    return newest;
  }

  void write(Errand& errand, Fd memory) {
    if (errand.layout) {
      layout_ = std::make_shared<ckpt::Layout>(std::move(*errand.layout));
      sole_atlas_ = {};
    }
    if (errand.pieces == 1 && !sole_atlas_.valid()) {
      sole_atlas_ = std::async(std::launch::async, [layout = layout_] {
        ckpt::AtlasBuilder pieces;
        pieces.add({Rank(0), layout});
        return encode(std::move(pieces).finish(1));
      });
    }
    last_piece_.reset();
    const auto source = ckpt::open_slot(
        std::make_shared<ckpt::Slot>(*layout_, std::move(memory)),
        {{kGeneration, Step(errand.step)}, Rank(errand.piece), errand.pieces, layout_});
    // As in the tiers: a disk is faster than the codec, and a network slower.
    const auto compression =
        ckpt::is_url(errand.path) ? ckpt::Compression::zstd : ckpt::Compression::none;
    last_piece_ = {errand.step, write_piece(store_at(errand.path), *source, compression, {})};
  }

  void commit(const Errand& errand) {
    ckpt::Store& store = store_at(errand.path);
    const ckpt::CheckpointId id{kGeneration, Step(errand.step)};
    prune(store,
          write_manifest(store, {id, {kGeneration}, errand.pieces},
                         atlas_of(store, id, errand.pieces)),
          {});
  }

  ckpt::EncodedAtlas atlas_of(ckpt::Store& store, ckpt::CheckpointId id, std::int64_t count) {
    const auto is_last_written = [&](Rank rank) {
      return last_piece_ && last_piece_->first == id.step.value && last_piece_->second.rank == rank;
    };
    if (count == 1 && sole_atlas_.valid() && is_last_written(Rank(0))) {
      ckpt::EncodedAtlas atlas = sole_atlas_.get();
      atlas.pieces[0].stored_bytes = last_piece_->second.stored_bytes;
      atlas.pieces[0].contents = last_piece_->second.contents;
      return atlas;
    }
    ckpt::AtlasBuilder pieces;
    for (Rank rank; rank.value < count; rank = rank + 1) {
      if (is_last_written(rank)) {
        pieces.add(last_piece_->second);
      } else {
        const auto piece = ckpt::open_piece(store, id, rank);
        pieces.add({rank, piece->info().layout, store.open(ckpt::piece_key(id, rank))->size(),
                    ckpt::contents_of(piece->info().checksums)});
      }
    }
    return encode(std::move(pieces).finish(count));
  }

  Answer open(const Errand& errand) {
    open_.emplace(find_newest(errand.path,
                              errand.step < 0 ? std::nullopt : std::optional(Step(errand.step))));
    Answer answer{.step = open_->stored().id.step.value};
    for (const ckpt::StoredTensor& stored : open_->reader().atlas().tensors()) {
      answer.tensors.push_back(stored.tensor);
    }
    return answer;
  }

  std::string path_;
  std::unique_ptr<ckpt::Store> store_;
  std::shared_ptr<const ckpt::Layout> layout_ = std::make_shared<ckpt::Layout>();
  // Of a save whose one piece has that layout.
  std::shared_future<ckpt::EncodedAtlas> sole_atlas_;
  // With its save's number.
  std::optional<std::pair<std::int64_t, ckpt::PieceRecord>> last_piece_;
  std::optional<OpenCheckpoint> open_;
};

}  // namespace

ExitStatus run_scribe(int socket) {
  rank::Channel channel{Fd(socket)};
  Scribe scribe;
  while (auto frame = channel.await_frame()) {
    Answer answer;
    try {
      answer = scribe.run(rank::decode_errand(frame->bytes), std::move(frame->descriptors));
    } catch (const std::exception& error) {
      answer = {exit_status_of(error), error.what()};
    }
    channel.send_frame(encode(answer));
  }
  return ExitStatus::finished;
}

}  // namespace backstay::cli
