#pragma once

#include <string_view>

namespace backstay::ckpt {

// Where a copy of a piece lies, nearest first. The numbers are those of proto::Tier.
enum class Tier { memory = 0, replica = 1, local = 2, persistent = 3 };

constexpr std::string_view name_of(Tier tier) {
  constexpr std::string_view kNames[] = {"memory", "replica", "local", "persistent"};
  return kNames[static_cast<int>(tier)];
}

}  // namespace backstay::ckpt
