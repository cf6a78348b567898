#include "runtime/train/text_file.h"

#include <fcntl.h>

#include <filesystem>

#include "base/checksum.h"
#include "base/error.h"
#include "base/units.h"

namespace backstay::train {

Mapping map_text_file(const std::string& path, std::int64_t sequence) {
  try {
    // Without O_NONBLOCK, opening a named pipe would wait for a writer.
    const Fd file = open_file(path, O_RDONLY | O_NONBLOCK);
    if (std::filesystem::is_directory(path)) {
      throw Error("{} is a folder; give a text file", path);
    }
    if (!std::filesystem::is_regular_file(path)) {
      throw Error("{} is not a regular file; save the text to one", path);
    }
    const std::int64_t size = file_size(file, path);
    if (size == 0) {
      throw Error("{} is empty", path);
    }
    if (size <= sequence) {
      throw Error("{} is too short: it has {}, and --seq-length {} needs {}", path,
                  format_count(size, "byte"), sequence, sequence + 1);
    }
    return Mapping::read_only(file, path);
  } catch (const Error& error) {
    throw InputError("--data-path: {}", error.what());
  }
}

void check_vocabulary(Bytes part, std::size_t offset, std::int64_t vocabulary,
                      const std::string& path) {
  for (std::size_t index = 0; vocabulary <= UINT8_MAX && index < part.size(); ++index) {
    if (const int byte = std::to_integer<int>(part[index]); byte >= vocabulary) {
      throw InputError("--data-path: {} has byte {} at offset {}, outside --vocab-size {}; use 256",
                       path, byte, offset + index, vocabulary);
    }
  }
}

std::string fingerprint(Bytes text) {
  constexpr std::size_t kParts = 256;
  constexpr std::size_t kPartBytes = 64 * kKiB;
  std::uint32_t sum = 0;
  if (text.size() <= kParts * kPartBytes) {
    sum = checksum(text);
  } else {
    for (std::size_t part = 0; part < kParts; ++part) {
      const std::size_t start = (text.size() - kPartBytes) * part / (kParts - 1);
      sum = checksum(text.subspan(start, kPartBytes), sum);
    }
  }
  return fmt::format("{} bytes with checksum {:08x}", text.size(), sum);
}

}  // namespace backstay::train
