#include "ckpt/digest.h"

#include <fmt/format.h>
#include <openssl/evp.h>
#include <openssl/sha.h>

#include <algorithm>
#include <array>

#include "base/error.h"

namespace backstay::ckpt {
namespace {

void require(int result) {
  if (result != 1) {
    throw Error("OpenSSL can't compute SHA-256");
  }
}

}  // namespace

std::string digest(TensorReader& reader) {
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> hash(EVP_MD_CTX_new(),
                                                                     &EVP_MD_CTX_free);
  require(EVP_DigestInit_ex(hash.get(), EVP_sha256(), nullptr));
  std::vector<std::byte> buffer(kMiB);
  for (const LogicalTensor& tensor : reader.tensors()) {
    const std::string title = fmt::format("{}:{} {} [{}]\n", tensor.name.size(), tensor.name,
                                          name_of(tensor.dtype), fmt::join(tensor.shape, ","));
    require(EVP_DigestUpdate(hash.get(), title.data(), title.size()));
    Slice part = whole(tensor, 0);
    const std::int64_t total = part.count;
    for (; part.first < total; part.first += part.count) {
      part.count = std::min<std::int64_t>(kMiB / size_of(tensor.dtype), total - part.first);
      reader.read(part, buffer);
      require(EVP_DigestUpdate(hash.get(), buffer.data(), part.bytes()));
    }
  }
  std::array<unsigned char, SHA256_DIGEST_LENGTH> sum{};
  require(EVP_DigestFinal_ex(hash.get(), sum.data(), nullptr));
  return fmt::format("{:02x}", fmt::join(sum, ""));
}

}  // namespace backstay::ckpt
