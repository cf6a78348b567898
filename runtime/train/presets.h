#pragma once

#include <string>

#include "runtime/train/options.h"

namespace backstay::train {

struct Preset {
  FlagValues flags;
  // Taken only if the ranks allow it.
  FlagValues layout;
};

// Megatron's defaults, which have no shape.
constexpr const char* kMegatron = "megatron";

// Throws InputError, with the names that there are.
Preset preset_named(const std::string& name);

// Fills in the sizes that follow from others.
void complete(Architecture& shape);

}  // namespace backstay::train
