#include "ckpt/verify.h"

#include "base/error.h"
#include "ckpt/piece_file.h"

namespace backstay::ckpt {
namespace {

void verify_piece(Store& store, CheckpointId id, const PieceRecord& record) {
  const auto piece = open_piece(store, id, record.rank);
  if (*piece->info().layout != *record.layout) {
    throw Error("{} doesn't match its manifest", piece->name());
  }
  Chunks all_bad;
  read_in_parts(*piece, 0, record.layout->bytes, {}, [&](std::size_t, Bytes, const Chunks& bad) {
    all_bad.insert(all_bad.end(), bad.begin(), bad.end());
  });
  if (!all_bad.empty()) {
    throw Error("{}", describe_damage(piece->name(), all_bad));
  }
}

}  // namespace

std::vector<std::string> verify(Store& store, CheckpointId id) {
  std::vector<std::string> problems;
  const auto attempt = [&](auto check) {
    try {
      check();
    } catch (const Error& error) {
      problems.emplace_back(error.what());
    }
  };
  Manifest manifest;
  attempt([&] { manifest = read_manifest(store, id); });
  for (const PieceRecord& record : manifest.pieces) {
    attempt([&] { verify_piece(store, id, record); });
  }
  return problems;
}

}  // namespace backstay::ckpt
