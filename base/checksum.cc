#include "base/checksum.h"

#include <isa-l/crc.h>

#include <algorithm>

namespace backstay {

std::uint32_t checksum(Bytes bytes, std::uint32_t before) {
  constexpr std::size_t kLongestCall = 1024 * kMiB;  // ISA-L takes the length as an int.
  std::uint32_t state = ~before;
  while (!bytes.empty()) {
    const std::size_t count = std::min(bytes.size(), kLongestCall);
    auto* data = reinterpret_cast<unsigned char*>(const_cast<std::byte*>(bytes.data()));
    state = crc32_iscsi(data, static_cast<int>(count), state);
    bytes = bytes.subspan(count);
  }
  return ~state;
}

}  // namespace backstay
