#pragma once

#include <memory>
#include <vector>

#include "base/bytes.h"
#include "base/dtype.h"

struct ZSTD_CCtx_s;
struct ZSTD_DCtx_s;

namespace backstay::ckpt {

// How a chunk is stored. The numbers are those of proto::Encoding.
enum class Encoding { raw = 0, zstd = 1, split_f32 = 2, split_bf16 = 3 };

struct Encoded {
  Encoding encoding;
  Bytes bytes;
};

// Compresses chunks without loss. A trained float's sign and mantissa are noise, so floats are
// split and only their exponents go through zstd's entropy coder. Not thread-safe.
class Codec {
 public:
  Codec();

  // `likely` is the type of most of the chunk; a wrong guess costs only space. The result is never
  // longer than the chunk, and is valid until the next call.
  Encoded encode(Bytes chunk, DType likely);
  // False if `stored` doesn't decode to exactly the size of `chunk`.
  bool decode(const Encoded& stored, MutableBytes chunk);

 private:
  std::size_t compress(Bytes bytes, bool entropy_only, std::size_t at);
  bool decompress(Bytes stored, MutableBytes bytes);

  std::unique_ptr<ZSTD_CCtx_s, std::size_t (*)(ZSTD_CCtx_s*)> compressor_;
  std::unique_ptr<ZSTD_DCtx_s, std::size_t (*)(ZSTD_DCtx_s*)> decompressor_;
  std::vector<std::byte> exponents_;
  std::vector<std::byte> output_;
};

}  // namespace backstay::ckpt
