#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "base/clock.h"

// Measurements of the checkpoint library. Each throws Error if its bytes don't come back.
namespace backstay::bench {

// In seconds and bytes.
using Figures = std::map<std::string, double>;

// One rank's state, to a local disk and back. It leaves a checkpoint in `folder`.
Figures measure_disk(const std::string& folder, std::uint64_t bytes, std::int64_t tensors);
// One piece from a server's slot to another slot, over loopback.
Figures measure_transfer(std::uint64_t bytes, int streams);
// Rank 0's piece of the newest checkpoint in `folder`, on one core.
Figures measure_codec(const std::string& folder);
// Of a Llama with 405 billion parameters and Adam's moments. `sharding` is "fsdp" or "3d".
Figures measure_manifest(const std::string& folder, std::int64_t ranks,
                         const std::string& sharding);

template <class Work>
double seconds_of(Work work) {
  const Instant began = now();
  work();
  return (now() - began).count();
}

}  // namespace backstay::bench
