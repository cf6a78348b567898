#pragma once

#include <string>

#include "base/mapping.h"

namespace backstay::train {

// Maps the file that --data-path names. Throws InputError unless it is a readable, regular file
// with something in it.
Mapping map_text_file(const std::string& path);

// The size and a checksum: of all of a small text, or of evenly spread parts of a large one.
std::string fingerprint(Bytes text);

}  // namespace backstay::train
