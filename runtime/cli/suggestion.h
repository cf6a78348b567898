#pragma once

#include <span>
#include <string>
#include <string_view>

namespace backstay::cli {

// "Did you mean --max-steps?" for the nearest of `names`, or `otherwise` if none is near.
std::string suggest(std::string_view typed, std::span<const std::string> names,
                    std::string_view otherwise);

}  // namespace backstay::cli
