#pragma once

#include <string>
#include <vector>

#include "ckpt/lineage.h"
#include "ckpt/store.h"

namespace backstay::ckpt {

// Reads every byte of a checkpoint's files in one store, in bounded memory. Returns one message,
// with the file's name, for each that is damaged or missing.
std::vector<std::string> verify(Store& store, CheckpointId id, const Meter& meter = {});

// Writes the damaged files of a committed checkpoint anew, from the same checkpoint in `others`,
// and returns their names. A file is replaced only once each of its chunks has been found intact
// somewhere. `is_local` says that `store` is one node's folder in the local tier.
std::vector<std::string> repair(Store& store, bool is_local, CheckpointId id,
                                const std::vector<Store*>& others);

}  // namespace backstay::ckpt
