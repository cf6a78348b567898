#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "ckpt/layout.h"
#include "ckpt/store.h"

// The header of a safetensors file. The tensors' bytes follow it, packed.
namespace backstay::ckpt {

struct SafetensorsHeader {
  // Whole tensors, with their offsets in the file, in that order.
  std::vector<Slice> tensors;
  std::map<std::string, std::string> metadata;
};

// Throws InputError, with `name`, unless the tensors exactly fill the rest of the file.
SafetensorsHeader read_safetensors_header(Store::Reader& file, const std::string& name);

// For tensors that will follow in this order, under their labels.
std::string make_safetensors_header(std::span<const LogicalTensor* const> tensors,
                                    const std::map<std::string, std::string>& metadata);

}  // namespace backstay::ckpt
