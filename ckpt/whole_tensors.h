#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>

#include "ckpt/manifest.h"

// Whole tensors from any source, into a safetensors file or a new checkpoint, in bounded memory.
namespace backstay::ckpt {

// Puts each slice at its offset in `into`, as TensorReader::read() does. It is asked for each
// element once and in order, in slices whose box is the whole tensor.
using SliceReader = std::function<void(std::span<const Slice> slices, MutableBytes into)>;

std::uint64_t bytes_in(std::span<const LogicalTensor> tensors);

// Converts f32, bf16 or f16 elements to as many f32 ones.
void widen(DType type, Bytes elements, MutableBytes floats);

// Writes and finishes the file.
void write_safetensors(const SliceReader& read, std::span<const LogicalTensor* const> tensors,
                       const std::map<std::string, std::string>& metadata, Store::Writer& file,
                       const Meter& meter);

// Commits a checkpoint of one piece, whose generation begins a lineage. `approve` is called last
// before the commit. If anything throws an Error, nothing is left.
void commit_tensors(Store& store, ManifestHead head, std::span<const LogicalTensor> tensors,
                    const SliceReader& read, const Meter& meter,
                    const std::function<void()>& approve);

}  // namespace backstay::ckpt
