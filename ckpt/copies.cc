#include "ckpt/copies.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "ckpt/frame.h"
#include "ckpt/piece_file.h"

namespace backstay::ckpt {
namespace {

using Sources = std::vector<std::unique_ptr<PieceSource>>;

class Copies : public PieceSource {
 public:
  Copies(Sources copies, Complain complain)
      : PieceSource(copies.front()->info(), copies.front()->name()),
        copies_(std::move(copies)),
        complain_(std::move(complain)) {}

  Chunks read(std::size_t first_chunk, MutableBytes into, const std::stop_token& stop) override {
    const std::size_t chunk_bytes = info().layout->chunk_bytes;
    Chunks bad = read_copy(0, first_chunk, into, stop);
    if (complain_ && !bad.empty()) {
      complain_(describe_damage(name(), bad));
    }
    for (std::size_t copy = 1; copy < copies_.size(); ++copy) {
      std::erase_if(bad, [&](std::size_t chunk) {
        const MutableBytes rest = into.subspan((chunk - first_chunk) * chunk_bytes);
        return read_copy(copy, chunk, rest.first(std::min(chunk_bytes, rest.size())), stop).empty();
      });
    }
    return bad;
  }

 private:
  // What a disk can't read counts as bad.
  Chunks read_copy(std::size_t copy, std::size_t first_chunk, MutableBytes into,
                   const std::stop_token& stop) {
    try {
      return copies_[copy]->read(first_chunk, into, stop);
    } catch (const Error&) {
      throw_if_stopped(stop);
      Chunks all(divide_up(into.size(), info().layout->chunk_bytes));
      std::iota(all.begin(), all.end(), first_chunk);
      return all;
    }
  }

  Sources copies_;
  Complain complain_;
};

}  // namespace

std::unique_ptr<PieceSource> open_copies(const std::vector<Store*>& stores, CheckpointId id,
                                         const PieceSummary& expected, Complain complain) {
  Sources copies;
  std::vector<std::string> problems;
  for (Store* store : stores) {
    try {
      auto copy = open_piece(*store, id, expected.rank);
      if (!expected.describes(copy->info()) ||
          (!copies.empty() && copy->info().checksums != copies[0]->info().checksums)) {
        throw Error("{} doesn't match its manifest", copy->name());
      }
      if (complain && copies.empty() && !problems.empty()) {
        complain(problems[0]);
      }
      copies.push_back(std::move(copy));
    } catch (const NewerFormat&) {
      throw;
    } catch (const Error& error) {
      problems.emplace_back(error.what());
    }
  }
  if (copies.empty()) {
    throw Error("{}", problems.at(0));
  }
  if (copies.size() == 1) {
    return std::move(copies[0]);
  }
  return std::make_unique<Copies>(std::move(copies), std::move(complain));
}

}  // namespace backstay::ckpt
