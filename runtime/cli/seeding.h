#pragma once

#include "runtime/cli/checkpoint_dir.h"

namespace backstay::cli {

// Whether the job in this store has a past that it must go on from, or stop over. One whose
// seeding was cut short has none.
bool has_history(ckpt::Store& store);

// Copies `source` into a job's store as its first checkpoint, under `recipe`. With `weights_only`,
// that is a step 0. Every node of the job may call this at once: one copies, and the others wait.
// Nothing is copied if the job has a history by then, or is running.
void seed(ckpt::Store& store, const StoredCheckpoint& source, const ckpt::Recipe& recipe,
          bool weights_only);

// Whether it is neither the optimizer's nor one rank's own.
bool is_weight(const ckpt::LogicalTensor& tensor);

}  // namespace backstay::cli
