#include "ckpt/frame.h"

#include <bit>
#include <cstddef>

#include "base/checksum.h"

namespace backstay::ckpt {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kTag = "BACKSTAY";

struct Header {
  char tag[8];
  // Of all that follows it in the frame.
  std::uint32_t checksum;
  std::uint32_t version;
  std::uint64_t payload_bytes;
};

std::uint32_t checksum_of(const Header& header, std::string_view payload) {
  const Bytes covered = std::as_bytes(std::span(&header, 1)).subspan(offsetof(Header, version));
  return checksum(bytes_of(payload), checksum(covered));
}

}  // namespace

std::string frame(std::string_view payload, std::uint32_t version) {
  Header header{{}, 0, version, payload.size()};
  kTag.copy(header.tag, sizeof header.tag);
  header.checksum = checksum_of(header, payload);
  return std::string(reinterpret_cast<const char*>(&header), sizeof header).append(payload);
}

std::string_view take_frame(std::string_view& bytes, std::string_view name) {
  Header header{};
  if (!kTag.starts_with(bytes.substr(0, kTag.size()))) {
    throw Error("{} is damaged: it isn't a Backstay file", name);
  }
  bytes.copy(reinterpret_cast<char*>(&header), sizeof header);
  if (bytes.size() < sizeof header || bytes.size() - sizeof header < header.payload_bytes) {
    throw CutShort("{} is damaged: it is cut short", name);
  }
  const std::string_view payload = bytes.substr(sizeof header, header.payload_bytes);
  if (checksum_of(header, payload) != header.checksum) {
    throw Error("{} is damaged: its description fails its checksum", name);
  }
  if (header.version > kFormatVersion) {
    throw NewerFormat("{} has format version {}, and this Backstay reads up to {}: upgrade it",
                      name, header.version, kFormatVersion);
  }
  bytes.remove_prefix(sizeof header + payload.size());
  return payload;
}

}  // namespace backstay::ckpt
