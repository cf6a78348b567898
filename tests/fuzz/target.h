#pragma once

#include <cstdint>
#include <string_view>

#include "base/error.h"

// Each target defines this. It may throw Error; any other exception, a crash or a hang is a bug.
void fuzz(std::string_view input);

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  try {
    fuzz({reinterpret_cast<const char*>(data), size});
  } catch (const backstay::Error&) {
    // A refusal is the right answer to most inputs.
  }
  return 0;
}
