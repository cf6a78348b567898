#pragma once

#include "base/json.h"
#include "ckpt/layout.h"

// Layouts as JSON. It is a heavy header, so only source files include it.
namespace backstay::ckpt {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LogicalTensor, name, dtype, shape, owner)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Slice, tensor, box_start, box_shape, first, count, offset)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Layout, slices, bytes, chunk_bytes, model, optional)

}  // namespace backstay::ckpt
