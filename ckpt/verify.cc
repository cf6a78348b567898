#include "ckpt/verify.h"

#include "base/error.h"
#include "ckpt/copies.h"
#include "ckpt/frame.h"
#include "ckpt/names.h"
#include "ckpt/piece_file.h"

namespace backstay::ckpt {
namespace {

// What is wrong, or nothing if `check` doesn't throw.
template <class Check>
std::optional<std::string> problem_of(Check check) {
  try {
    check();
    return std::nullopt;
  } catch (const NewerFormat&) {
    throw;
  } catch (const Error& error) {
    return error.what();
  }
}

std::optional<std::string> check_piece(const std::vector<Store*>& stores, CheckpointId id,
                                       const PieceSummary& summary, const Meter& meter = {}) {
  return problem_of([&] {
    const auto piece = open_copies(stores, id, summary);
    Chunks all_bad;
    read_in_parts(*piece, 0, summary.bytes, {}, [&](std::size_t, Bytes part, const Chunks& bad) {
      all_bad.insert(all_bad.end(), bad.begin(), bad.end());
      if (meter) {
        meter(part.size());
      }
    });
    if (!all_bad.empty()) {
      throw Error("{}", describe_damage(piece->name(), all_bad));
    }
  });
}

// The ranks of the pieces that a store should have.
std::vector<Rank> ranks_in(Store& store, bool is_local, const ManifestHead& head) {
  std::vector<Rank> ranks;
  for (Rank rank; !is_local && rank.value < head.ranks; rank = rank + 1) {
    ranks.push_back(rank);
  }
  for (const std::string& name : store.list(folder_of(head.checkpoint))) {
    if (const auto rank = parse_piece_name(name); rank && is_local) {
      ranks.push_back(*rank);
    }
  }
  return ranks;
}

// Another manifest gives the history, and the pieces' own indexes give the rest.
void rewrite_manifest(Store& store, bool is_local, const ManifestHead& head, Store& other) {
  AtlasBuilder atlas;
  for (const Rank rank : ranks_in(store, is_local, head)) {
    const auto add_from = [&](Store& holder) {
      const auto piece = open_piece(holder, head.checkpoint, rank);
      if (piece->info().ranks != head.ranks) {
        throw Error("{} was saved at another layout", piece->name());
      }
      atlas.add(
          {rank, piece->info().layout, holder.open(piece_key(head.checkpoint, rank))->size()});
    };
    if (problem_of([&] { add_from(store); })) {
      add_from(other);
    }
  }
  write_manifest(store, head, std::move(atlas));
}

}  // namespace

std::vector<std::string> verify(Store& store, CheckpointId id, const Meter& meter) {
  Manifest manifest;
  if (const auto problem = problem_of([&] { manifest = read_manifest(store, id); })) {
    return {*problem};
  }
  std::vector<std::string> problems;
  for (const PieceSummary& piece : manifest.atlas->pieces()) {
    if (const auto problem = check_piece({&store}, id, piece, meter)) {
      problems.push_back(*problem);
    }
  }
  return problems;
}

std::vector<std::string> repair(Store& store, bool is_local, CheckpointId id,
                                const std::vector<Store*>& others) {
  std::vector<std::string> repaired;
  Manifest manifest;
  const auto read = [&] { manifest = read_manifest(store, id); };
  for (auto other = others.begin(); problem_of(read); ++other) {
    if (other == others.end()) {
      return repaired;
    }
    if (!problem_of(
            [&] { rewrite_manifest(store, is_local, read_manifest_head(**other, id), **other); })) {
      repaired.push_back(store.describe(manifest_key(id)));
    }
  }
  // Its own file comes last, since not every store can go on reading one that is being replaced.
  std::vector<Store*> all = others;
  all.push_back(&store);
  for (const PieceSummary& piece : manifest.atlas->pieces()) {
    if (check_piece({&store}, id, piece) && !check_piece(all, id, piece)) {
      const auto compression = is_local ? Compression::none : Compression::zstd;
      write_piece(store, *open_copies(all, id, piece), compression, {});
      repaired.push_back(store.describe(piece_key(id, piece.rank)));
    }
  }
  return repaired;
}

}  // namespace backstay::ckpt
