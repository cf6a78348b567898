#include "ckpt/digest.h"

#include <fmt/format.h>
#include <openssl/evp.h>
#include <openssl/sha.h>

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

std::string digest(TensorReader& reader, const Meter& meter) {
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> hash(EVP_MD_CTX_new(),
                                                                     &EVP_MD_CTX_free);
  require(EVP_DigestInit_ex(hash.get(), EVP_sha256(), nullptr));
  std::vector<const LogicalTensor*> tensors;
  for (const StoredTensor& stored : reader.atlas().tensors()) {
    if (!stored.tensor.owner) {
      tensors.push_back(&stored.tensor);
    }
  }
  stream(reader, tensors, [&](const Slice& part, Bytes bytes) {
    if (const LogicalTensor& tensor = part.tensor; part.first == 0) {
      const std::string title = fmt::format("{}:{} {} [{}]\n", tensor.name.size(), tensor.name,
                                            name_of(tensor.dtype), fmt::join(tensor.shape, ","));
      require(EVP_DigestUpdate(hash.get(), title.data(), title.size()));
    }
    require(EVP_DigestUpdate(hash.get(), bytes.data(), bytes.size()));
    if (meter) {
      meter(bytes.size());
    }
  });
  std::array<unsigned char, SHA256_DIGEST_LENGTH> sum{};
  require(EVP_DigestFinal_ex(hash.get(), sum.data(), nullptr));
  return fmt::format("{:02x}", fmt::join(sum, ""));
}

}  // namespace backstay::ckpt
