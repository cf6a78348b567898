// The input is decoded as a stored chunk of each encoding, and must also survive a round trip.

#include "ckpt/codec.h"

#include <cstdlib>

#include "tests/fuzz/target.h"

void fuzz(std::string_view input) {
  using namespace backstay;
  using ckpt::Encoding;
  static ckpt::Codec encoder;
  static ckpt::Codec decoder;
  std::vector<std::byte> chunk(kBlockBytes);
  for (const auto encoding :
       {Encoding::raw, Encoding::zstd, Encoding::split_f32, Encoding::split_bf16}) {
    decoder.decode({encoding, bytes_of(input)}, chunk);
  }
  chunk.resize(input.size());
  for (const DType type : {DType::f32, DType::bf16, DType::u8}) {
    if (!decoder.decode(encoder.encode(bytes_of(input), type), chunk) || text_of(chunk) != input) {
      std::abort();
    }
  }
}
