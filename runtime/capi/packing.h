#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "runtime/capi/layout.h"

// Between a program's own memory and a slot. `data` is as in the C API.
namespace backstay::capi {

// Copies, judges and checksums in one pass. With no `data` the slot is filled already. Returns a
// slice that must be finite and isn't, if there is one.
std::optional<std::size_t> pack(const backstay_layout& layout, const void* const* data,
                                MutableBytes slot, std::span<std::uint32_t> checksums);

void unpack(const backstay_layout& layout, Bytes slot, void* const* data);

}  // namespace backstay::capi
