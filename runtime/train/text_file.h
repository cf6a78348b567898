#pragma once

#include <cstdint>
#include <string>

#include "base/mapping.h"

namespace backstay::train {

// Maps the file that --data-path names. Throws InputError unless it is a readable, regular file
// that holds at least one sample of `sequence` tokens.
Mapping map_text_file(const std::string& path, std::int64_t sequence);

// Throws InputError if `part`, which lies at `offset` in the file, has a byte that is no token.
void check_vocabulary(Bytes part, std::size_t offset, std::int64_t vocabulary,
                      const std::string& path);

// The size and a checksum: of all of a small text, or of evenly spread parts of a large one.
std::string fingerprint(Bytes text);

}  // namespace backstay::train
