#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "base/ids.h"

namespace backstay::rank {

// What a rollback changed for the steps after its own. A job's amendments are in order of step.
struct Amendment {
  Step after;
  // Global batches that are passed over.
  std::int64_t skipped = 0;
  std::optional<double> lr;
};

// Which global batch a step trains on, counting from 0.
inline std::int64_t batch_of(Step step, std::span<const Amendment> amendments) {
  std::int64_t batch = step.value - 1;
  for (const Amendment& amendment : amendments) {
    batch += amendment.after < step ? amendment.skipped : 0;
  }
  return batch;
}

inline double lr_of(Step step, std::span<const Amendment> amendments, double lr) {
  for (const Amendment& amendment : amendments) {
    lr = amendment.after < step ? amendment.lr.value_or(lr) : lr;
  }
  return lr;
}

}  // namespace backstay::rank
