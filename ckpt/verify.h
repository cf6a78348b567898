#pragma once

#include <string>
#include <vector>

#include "ckpt/lineage.h"
#include "ckpt/store.h"

namespace backstay::ckpt {

// Reads every byte of a checkpoint's files in one store, in bounded memory. Returns one message,
// with the file's name, for each that is damaged or missing.
std::vector<std::string> verify(Store& store, CheckpointId id);

}  // namespace backstay::ckpt
