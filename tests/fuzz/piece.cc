// The input is a piece's file, whose index gets a good checksum.

#include <cstring>

#include "ckpt/frame.h"
#include "ckpt/names.h"
#include "ckpt/piece_file.h"
#include "tests/ckpt/memory_store.h"
#include "tests/fuzz/target.h"

void fuzz(std::string_view input) {
  using namespace backstay;
  constexpr std::size_t kFrameHeader = 24;
  const ckpt::CheckpointId id{Generation(7), Step(200)};
  ckpt::MemoryStore store;
  std::string& file = store.files[ckpt::piece_key(id, Rank(0))] = input;
  if (const std::uint64_t index = input.rfind("BACKSTAY");
      index != std::string::npos && input.size() >= index + kFrameHeader + sizeof index) {
    input.remove_suffix(sizeof index);
    file.replace(index, std::string::npos, ckpt::frame(input.substr(index + kFrameHeader)));
    file += text_of(std::as_bytes(std::span(&index, 1)));
  }
  const auto piece = ckpt::open_piece(store, id, Rank(0));
  ckpt::read_in_parts(*piece, 0, piece->info().layout->bytes, {},
                      [](std::size_t, Bytes, const ckpt::Chunks&) {});
}
