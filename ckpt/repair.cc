#include "ckpt/repair.h"

#include <algorithm>
#include <list>
#include <random>
#include <utility>

#include "ckpt/claim.h"
#include "ckpt/copies.h"
#include "ckpt/names.h"
#include "ckpt/piece_file.h"
#include "ckpt/verify.h"

namespace backstay::ckpt {
namespace {

class Repair {
 public:
  Repair(Store& store, bool is_local, CheckpointId id, const std::vector<Store*>& donors)
      : store_(store), is_local_(is_local), id_(id), donors_(donors) {
    for (Store* donor : donors) {
      // One that is being pruned may still have a piece to give.
      problem_of([&] {
        require_unpruned(*donor, id);
        claims_.emplace_back(*donor, id);
      });
    }
  }

  std::vector<std::string> run() {
    if (problem_of([&] { read_manifest(store_, id_); })) {
      if (!mend_manifest()) {
        return {};
      }
      note(manifest_key(id_));
    }
    if (problem_of([&] { check_receipt(store_, id_); })) {
      copy(manifest_key(id_), receipt_key(id_));
      note(receipt_key(id_));
    }
    const Manifest manifest = read_manifest(store_, id_);
    for (const PieceSummary& piece : manifest.atlas->pieces()) {
      if (!is_intact(piece_key(id_, piece.rank), piece) && mend_piece(piece)) {
        note(piece_key(id_, piece.rank));
      }
    }
    return repaired_;
  }

 private:
  void note(const std::string& key) { repaired_.push_back(store_.describe(key)); }

  void copy(const std::string& from, const std::string& to) {
    store_.put(to, bytes_of(store_.get(from, kLargestManifest)));
  }

  bool mend_manifest() {
    if (!problem_of([&] { read_receipt(store_, id_); })) {
      copy(receipt_key(id_), manifest_key(id_));
      return true;
    }
    // A donor's manifest gives the history, and the pieces' own indexes give the rest.
    std::vector<Store*> holders{&store_};
    ManifestHead head;
    for (Store* donor : donors_) {
      if (!problem_of([&] { head = head_if_alike(*donor); })) {
        holders.push_back(donor);
      }
    }
    AtlasBuilder atlas;
    const auto add_pieces = [&] {
      for (const Rank rank : is_local_ ? ranks_with_files() : all_ranks(head)) {
        atlas.add(record_of(rank, holders));
      }
    };
    if (holders.size() == 1 || problem_of(add_pieces)) {
      return false;
    }
    write_manifest(store_, head, std::move(atlas));
    return true;
  }

  // Throws Error if the donor contradicts a piece that is here.
  ManifestHead head_if_alike(Store& donor) {
    const Manifest theirs = read_manifest(donor, id_);
    for (const Rank rank : ranks_with_files()) {
      std::unique_ptr<PieceSource> own;
      problem_of([&] { own = open_piece(store_, id_, rank); });
      const PieceSummary* summary = theirs.atlas->piece(rank);
      if (own && (own->info().ranks != theirs.head.ranks ||
                  (summary != nullptr && !summary->describes(own->info())))) {
        throw Error("{} is another checkpoint", donor.describe(folder_of(id_)));
      }
    }
    return theirs.head;
  }

  static std::vector<Rank> all_ranks(const ManifestHead& head) {
    std::vector<Rank> ranks;
    for (Rank rank; rank.value < head.ranks; rank = rank + 1) {
      ranks.push_back(rank);
    }
    return ranks;
  }

  std::vector<Rank> ranks_with_files() {
    std::vector<Rank> ranks;
    for (const std::string& name : store_.list(folder_of(id_))) {
      if (const auto rank = parse_piece_name(name)) {
        ranks.push_back(*rank);
      }
    }
    return ranks;
  }

  PieceRecord record_of(Rank rank, const std::vector<Store*>& holders) {
    PieceRecord record;
    for (Store* holder : holders) {
      const auto read = [&] {
        const auto piece = open_piece(*holder, id_, rank);
        record = {rank, piece->info().layout, holder->open(piece_key(id_, rank))->size(),
                  contents_of(piece->info().checksums)};
      };
      if (!problem_of(read)) {
        return record;
      }
    }
    throw Error("there is no copy of {}", store_.describe(piece_key(id_, rank)));
  }

  bool is_intact(const std::string& key, const PieceSummary& piece) {
    return !problem_of([&] {
      const auto file = open_piece(store_, key, id_, piece.rank);
      if (!piece.describes(file->info())) {
        throw Error("{} doesn't match its manifest", file->name());
      }
      check_chunks(*file);
    });
  }

  // The damaged file may have the only good copy of some chunks, so it stays until a draft is
  // durable beside it. A draft that an earlier repair finished serves too.
  bool mend_piece(const PieceSummary& piece) {
    std::vector<std::string> drafts;
    for (const std::string& name : store_.list(folder_of(id_))) {
      if (parse_draft_name(name) == piece.rank) {
        drafts.push_back(folder_of(id_) + "/" + name);
      }
    }
    auto draft = std::ranges::find_if(drafts, [&](auto& key) { return is_intact(key, piece); });
    if (draft == drafts.end()) {
      draft = drafts.insert(draft, draft_key(id_, piece.rank, std::random_device()()));
      if (!write_draft(*draft, piece)) {
        return false;
      }
    }
    if (!store_.try_rename(*draft, piece_key(id_, piece.rank))) {
      write_piece(store_, *open_piece(store_, *draft, id_, piece.rank), compression(), {});
    }
    for (const std::string& key : drafts) {
      store_.remove(key);
    }
    return true;
  }

  bool write_draft(const std::string& key, const PieceSummary& piece) {
    std::vector<Store*> all = donors_;
    all.insert(all.begin(), &store_);
    if (problem_of([&] { check_chunks(*open_copies(all, id_, piece)); })) {
      return false;
    }
    try {
      write_piece(store_, key, *open_copies(all, id_, piece), compression(), {});
    } catch (const Error&) {
      problem_of([&] { store_.remove(key); });
      throw;
    }
    return true;
  }

  Compression compression() const { return is_local_ ? Compression::none : Compression::zstd; }

  Store& store_;
  bool is_local_;
  CheckpointId id_;
  const std::vector<Store*>& donors_;
  std::list<Claim> claims_;
  std::vector<std::string> repaired_;
};

}  // namespace

std::vector<std::string> repair(Store& store, bool is_local, CheckpointId id,
                                const std::vector<Store*>& donors) {
  return Repair(store, is_local, id, donors).run();
}

}  // namespace backstay::ckpt
