#include "ckpt/codec.h"

#include "tests/ckpt/fixtures.h"
#include "tests/ckpt/property.h"

namespace backstay::ckpt {
namespace {

TEST(Codec, GivesBackAnyBytesUnderAnyGuessOfTheirType) {
  Codec codec;
  check_property([&](unsigned seed, std::uint8_t mask) {
    std::vector<std::byte> chunk(*rc::gen::inRange(0, 9000));
    fill_with_weights(chunk, seed);
    for (std::byte& byte : chunk) {
      byte |= static_cast<std::byte>(seed % 3 == 0 ? mask : 0);  // Makes NaNs, among others.
    }
    const Encoded stored =
        codec.encode(chunk, *rc::gen::element(DType::f32, DType::bf16, DType::u8));
    RC_ASSERT(stored.bytes.size() <= chunk.size());
    std::vector<std::byte> decoded(chunk.size());
    RC_ASSERT(Codec().decode(stored, decoded));
    RC_ASSERT(std::ranges::equal(decoded, chunk));
  });
}

TEST(Codec, SplittingFloatsBeatsPlainZstd) {
  std::vector<std::byte> chunk(kMiB);
  fill_with_weights(chunk, 1);
  Codec codec;
  EXPECT_LT(codec.encode(chunk, DType::f32).bytes.size(), 0.84 * kMiB);
  EXPECT_GT(codec.encode(chunk, DType::u8).bytes.size(), 0.9 * kMiB);
}

TEST(Codec, UntouchedFloatsTakeAlmostNoRoom) {
  const std::vector<std::byte> zeros(kMiB);
  EXPECT_LT(Codec().encode(zeros, DType::f32).bytes.size(), kKiB);
}

TEST(Codec, RefusesAChunkThatIsCutShort) {
  std::vector<std::byte> chunk(16 * kKiB);
  fill_with_weights(chunk, 1);
  Codec codec;
  const Encoded stored = codec.encode(chunk, DType::f32);
  for (const std::size_t size : {std::size_t{0}, chunk.size() / 2, stored.bytes.size() - 1}) {
    EXPECT_FALSE(Codec().decode({stored.encoding, stored.bytes.first(size)}, chunk));
  }
}

}  // namespace
}  // namespace backstay::ckpt
