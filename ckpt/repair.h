#pragma once

#include <string>
#include <vector>

#include "ckpt/lineage.h"
#include "ckpt/store.h"

namespace backstay::ckpt {

// Writes the damaged files of a committed checkpoint anew, from what is intact of it in `store` and
// in `donors`, and returns their names. A donor's piece counts only if it has the checksums that
// this checkpoint records. Donors are claimed meanwhile; the caller claims the checkpoint itself.
// `is_local` says that `store` is one node's folder in the local tier.
//
// Throws Error if it can't write. No intact chunk is lost by that, or by a crash.
std::vector<std::string> repair(Store& store, bool is_local, CheckpointId id,
                                const std::vector<Store*>& donors);

}  // namespace backstay::ckpt
