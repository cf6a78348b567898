#pragma once

#include <cstdint>

#include "base/bytes.h"

namespace backstay {

// CRC-32C (Castagnoli). Passing the checksum of the bytes that came before continues it:
// checksum(b, checksum(a)) is the checksum of a followed by b.
std::uint32_t checksum(Bytes bytes, std::uint32_t before = 0);

}  // namespace backstay
