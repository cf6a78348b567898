#pragma once

#include <string>

#include "ckpt/tensor_reader.h"

namespace backstay::ckpt {

// SHA-256, in hex, of a checkpoint's logical tensors. It doesn't depend on layout, tier,
// compression or per-rank values. docs/format.md gives the bytes that are hashed.
std::string digest(TensorReader& reader, const Meter& meter = {});

}  // namespace backstay::ckpt
