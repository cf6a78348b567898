#include "ckpt/verify.h"

#include "ckpt/copies.h"
#include "ckpt/names.h"

namespace backstay::ckpt {

std::vector<std::string> verify(Store& store, CheckpointId id, const Meter& meter) {
  std::vector<std::string> problems;
  const auto note = [&](const auto& check) {
    if (const auto problem = problem_of(check)) {
      problems.push_back(*problem);
    }
  };
  note([&] { check_receipt(store, id); });
  Manifest manifest;
  note([&] { manifest = read_manifest(store, id); });
  if (!manifest.atlas && problem_of([&] { manifest = read_receipt(store, id); })) {
    return problems;
  }
  for (const PieceSummary& piece : manifest.atlas->pieces()) {
    note([&] { check_chunks(*open_copies({&store}, id, piece), meter); });
  }
  return problems;
}

void check_chunks(PieceSource& piece, const Meter& meter) {
  Chunks all_bad;
  const auto visit = [&](std::size_t, Bytes part, const Chunks& bad) {
    all_bad.insert(all_bad.end(), bad.begin(), bad.end());
    if (meter) {
      meter(part.size());
    }
  };
  read_in_parts(piece, 0, piece.info().layout->bytes, {}, visit);
  if (!all_bad.empty()) {
    throw Error("{}", describe_damage(piece.name(), all_bad));
  }
}

void check_receipt(Store& store, CheckpointId id) try {
  if (store.contains(folder_of(id), kReceiptName)) {
    read_receipt(store, id);
  }
} catch (const CutShort&) {
  // It is being written, or its writer was killed.
}

}  // namespace backstay::ckpt
