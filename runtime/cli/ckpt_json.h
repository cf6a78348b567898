#pragma once

#include <nlohmann/json.hpp>

#include "runtime/cli/checkpoint_dir.h"

// What the `--json` outputs of `backstay ckpt` share.
namespace backstay::cli {

using Json = nlohmann::ordered_json;

inline void print(const Json& json) {
  fmt::print("{}\n", json.dump(2, ' ', false, Json::error_handler_t::replace));
}

inline Json identify(const StoredCheckpoint& checkpoint) {
  return {{"step", checkpoint.id.step.value},
          {"generation", checkpoint.id.generation.value},
          {"tier", name_of(checkpoint.tier)}};
}

}  // namespace backstay::cli
