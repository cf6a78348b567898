#pragma once

#include <cstdint>
#include <string>

#include "runtime/coordinator/job_spec.h"

namespace backstay::coordinator {

// How many copies of its state each node keeps in memory.
struct SlotPlan {
  // For each of its own ranks.
  int slots = 0;
  int replicas = 0;
  // Two for each peer whose pieces it is sent.
  int replica_slots = 0;
  // Says what was given up for lack of memory, if anything was.
  std::string concession;
};

// Fits the job's tiers into `budget` bytes of a node whose ranks have `state_bytes` together, by
// giving up one replica after another. `sent` is false if peers already hold every piece alike.
// Throws InputError if even the rest doesn't fit.
SlotPlan plan_slots(const JobSpec& spec, std::uint64_t state_bytes, std::uint64_t budget,
                    bool sent);

}  // namespace backstay::coordinator
