#include "ckpt/codec.h"

#define ZSTD_STATIC_LINKING_ONLY  // For ZSTD_c_literalCompressionMode.
#include <zstd.h>

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "base/error.h"

namespace backstay::ckpt {
namespace {

// A float of `Word`'s width is a sign, 8 bits of exponent and a mantissa. The stored planes are
// the mantissas' low 16 bits (fp32 only), then each sign with its mantissa's high 7 bits.
// These loops are written for the compiler to vectorise.
template <class Word>
struct Planes {
  static constexpr std::size_t kLowBytes = sizeof(Word) - 2;
  static constexpr int kLowBits = 8 * kLowBytes;

  static void split(const std::byte* __restrict words, std::size_t count,
                    std::byte* __restrict rest, std::byte* __restrict exponents) {
    for (std::size_t i = 0; i < count; ++i) {
      Word word;
      std::memcpy(&word, words + i * sizeof word, sizeof word);
      const auto high = static_cast<std::uint16_t>(word >> kLowBits);
      if constexpr (kLowBytes > 0) {
        const auto low = static_cast<std::uint16_t>(word);
        std::memcpy(rest + i * kLowBytes, &low, kLowBytes);
      }
      rest[count * kLowBytes + i] = static_cast<std::byte>((high >> 8 & 0x80) | (high & 0x7F));
      exponents[i] = static_cast<std::byte>(high >> 7 & 0xFF);
    }
  }

  static void join(const std::byte* __restrict rest, const std::byte* __restrict exponents,
                   std::size_t count, std::byte* __restrict words) {
    for (std::size_t i = 0; i < count; ++i) {
      const auto top = static_cast<std::uint16_t>(rest[count * kLowBytes + i]);
      const auto exponent = static_cast<std::uint16_t>(exponents[i]);
      const auto high =
          static_cast<std::uint16_t>((top & 0x80) << 8 | exponent << 7 | (top & 0x7F));
      std::uint16_t low = 0;
      if constexpr (kLowBytes > 0) {
        std::memcpy(&low, rest + i * kLowBytes, kLowBytes);
      }
      const auto word = static_cast<Word>(Word{high} << kLowBits | low);
      std::memcpy(words + i * sizeof word, &word, sizeof word);
    }
  }
};

// Untouched embeddings and moments have long runs of zeros, which splitting would keep.
bool has_many_zeros(Bytes chunk) {
  constexpr std::size_t kStride = 4 * kKiB + 8;
  std::size_t zeros = 0;
  for (std::size_t at = 0; at + sizeof(std::uint64_t) <= chunk.size(); at += kStride) {
    std::uint64_t sample = 0;
    std::memcpy(&sample, &chunk[at], sizeof sample);
    zeros += sample == 0 ? 1 : 0;
  }
  return zeros * 4 > divide_up(chunk.size(), kStride);
}

Encoding choose_encoding(Bytes chunk, DType likely) {
  if ((likely != DType::f32 && likely != DType::bf16) || chunk.size() % size_of(likely) != 0 ||
      has_many_zeros(chunk)) {
    return Encoding::zstd;
  }
  return likely == DType::f32 ? Encoding::split_f32 : Encoding::split_bf16;
}

std::size_t count_floats(Encoding encoding, std::size_t bytes) {
  return bytes / (encoding == Encoding::split_f32 ? 4 : 2);
}

}  // namespace

Codec::Codec()
    : compressor_(ZSTD_createCCtx(), &ZSTD_freeCCtx),
      decompressor_(ZSTD_createDCtx(), &ZSTD_freeDCtx) {}

Encoded Codec::encode(Bytes chunk, DType likely) {
  const Encoding encoding = choose_encoding(chunk, likely);
  output_.resize(std::max(output_.size(), ZSTD_compressBound(chunk.size()) + chunk.size()));
  std::size_t size = 0;
  if (encoding == Encoding::zstd) {
    size = compress(chunk, false, 0);
  } else {
    const std::size_t count = count_floats(encoding, chunk.size());
    exponents_.resize(count);
    const auto split = encoding == Encoding::split_f32 ? Planes<std::uint32_t>::split
                                                       : Planes<std::uint16_t>::split;
    split(chunk.data(), count, output_.data(), exponents_.data());
    size = compress(exponents_, true, chunk.size() - count);
  }
  if (size >= chunk.size()) {
    return {Encoding::raw, chunk};
  }
  return {encoding, Bytes(output_).first(size)};
}

bool Codec::decode(const Encoded& stored, MutableBytes chunk) {
  if (stored.encoding == Encoding::raw) {
    std::copy_n(stored.bytes.begin(), std::min(chunk.size(), stored.bytes.size()), chunk.begin());
    return stored.bytes.size() == chunk.size();
  }
  if (stored.encoding == Encoding::zstd) {
    return decompress(stored.bytes, chunk);
  }
  const std::size_t count = count_floats(stored.encoding, chunk.size());
  const std::size_t plain_bytes = chunk.size() - count;
  exponents_.resize(count);
  if (stored.bytes.size() < plain_bytes ||
      !decompress(stored.bytes.subspan(plain_bytes), exponents_)) {
    return false;
  }
  const auto join = stored.encoding == Encoding::split_f32 ? Planes<std::uint32_t>::join
                                                           : Planes<std::uint16_t>::join;
  join(stored.bytes.data(), exponents_.data(), count, chunk.data());
  return true;
}

// Writes at `at` in the output, and returns where it ended.
std::size_t Codec::compress(Bytes bytes, bool entropy_only, std::size_t at) {
  // The fastest level hardly looks for matches, which exponents don't have.
  ZSTD_CCtx_setParameter(compressor_.get(), ZSTD_c_compressionLevel,
                         entropy_only ? ZSTD_minCLevel() : 1);
  ZSTD_CCtx_setParameter(compressor_.get(), ZSTD_c_literalCompressionMode, ZSTD_ps_enable);
  const std::size_t size = ZSTD_compress2(compressor_.get(), output_.data() + at,
                                          output_.size() - at, bytes.data(), bytes.size());
  if (ZSTD_isError(size) != 0) {
    throw Error("cannot compress a chunk: {}", ZSTD_getErrorName(size));
  }
  return at + size;
}

bool Codec::decompress(Bytes stored, MutableBytes bytes) {
  return ZSTD_decompressDCtx(decompressor_.get(), bytes.data(), bytes.size(), stored.data(),
                             stored.size()) == bytes.size();
}

}  // namespace backstay::ckpt
