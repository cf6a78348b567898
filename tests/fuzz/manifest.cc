// The input is a manifest whose checksums are put right. Its tensors are then read from pieces that
// are whatever it says they are.

#include <cstring>

#include "ckpt/frame.h"
#include "ckpt/names.h"
#include "ckpt/tensor_reader.h"
#include "tests/ckpt/memory_store.h"
#include "tests/fuzz/target.h"

namespace backstay::ckpt {
namespace {

constexpr std::size_t kFrameHeader = 24;

class Blank : public PieceSource {
 public:
  explicit Blank(const PieceSummary& piece)
      : PieceSource({{}, piece.rank, 1, std::make_shared<Layout>()}, "a piece") {
    // A real file of this size wouldn't be there.
    if (piece.bytes > 1024 * kMiB) {
      throw Error("no such file");
    }
  }
  Chunks read(std::size_t, MutableBytes, const std::stop_token&) override { return {}; }
};

std::string with_good_checksums(std::string_view input) {
  std::string file;
  while (input.size() >= kFrameHeader) {
    std::uint16_t length = 0;
    std::memcpy(&length, &input[kFrameHeader - 8], sizeof length);
    const std::string_view payload = input.substr(kFrameHeader, length);
    file += frame(payload);
    input.remove_prefix(kFrameHeader + payload.size());
  }
  return file;
}

void read_tensors(std::string_view input) {
  const CheckpointId id{Generation(7), Step(200)};
  MemoryStore store;
  store.files[manifest_key(id)] = with_good_checksums(input);
  TensorReader reader(read_manifest(store, id).atlas,
                      [](const PieceSummary& piece) { return std::make_unique<Blank>(piece); });
  for (const StoredTensor& stored : reader.atlas().tensors()) {
    Slice end = whole(stored.tensor, 0);
    end.first = std::max<std::int64_t>(0, end.count - 5000);
    end.count -= end.first;
    std::vector<std::byte> bytes(end.bytes());
    reader.read({&end, 1}, bytes);
  }
}

}  // namespace
}  // namespace backstay::ckpt

void fuzz(std::string_view input) {
  backstay::ckpt::read_tensors(input);
}
