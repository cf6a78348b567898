#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/error.h"

// The envelope around each description on disk: a tag, the format's version, a length and a
// checksum. The envelope itself is the same in every version.
namespace backstay::ckpt {

constexpr std::uint32_t kFormatVersion = 1;

// A whole frame of a version that this program doesn't know. It is not damage, so nothing may
// fall back past it or prune it.
class NewerFormat : public InputError {
 public:
  using InputError::InputError;
};

// The start of a frame without its end, as in a file that is still being written.
class CutShort : public Error {
 public:
  using Error::Error;
};

std::string frame(std::string_view payload, std::uint32_t version = kFormatVersion);

// Takes one frame off the front of `bytes` and returns its payload. `name` is for errors.
std::string_view take_frame(std::string_view& bytes, std::string_view name);

}  // namespace backstay::ckpt
