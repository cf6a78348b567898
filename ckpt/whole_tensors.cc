#include "ckpt/whole_tensors.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "ckpt/catalog.h"
#include "ckpt/element.h"
#include "ckpt/piece_file.h"
#include "ckpt/safetensors.h"
#include "ckpt/tensor_reader.h"

namespace backstay::ckpt {
namespace {

constexpr std::uint64_t kAlignment = 8;

// The parts of a layout's slices that lie from `begin` to `end`, with offsets from `begin`.
std::vector<Slice> slices_between(const Layout& layout, std::uint64_t begin, std::uint64_t end) {
  std::vector<Slice> parts;
  auto next = std::ranges::partition_point(
      layout.slices, [&](const Slice& slice) { return slice.offset + slice.bytes() <= begin; });
  for (; next != layout.slices.end() && next->offset < end; ++next) {
    const std::uint64_t low = std::max(next->offset, begin);
    const std::uint64_t high = std::min(next->offset + next->bytes(), end);
    Slice& part = parts.emplace_back(*next);
    part.first = (low - next->offset) / size_of(part.tensor.dtype);
    part.count = (high - low) / size_of(part.tensor.dtype);
    part.offset = low - begin;
  }
  return parts;
}

}  // namespace

std::uint64_t bytes_in(std::span<const LogicalTensor> tensors) {
  std::uint64_t total = 0;
  for (const LogicalTensor& tensor : tensors) {
    total += element_count(tensor.shape) * size_of(tensor.dtype);
  }
  return total;
}

void widen(DType type, Bytes elements, MutableBytes floats) {
  for (std::size_t index = 0; index < floats.size() / sizeof(float); ++index) {
    const auto value = static_cast<float>(value_at(type, elements, index));
    std::memcpy(&floats[index * sizeof value], &value, sizeof value);
  }
}

void write_safetensors(const SliceReader& read, std::span<const LogicalTensor* const> tensors,
                       const std::map<std::string, std::string>& metadata, Store::Writer& file,
                       const Meter& meter) {
  file.append(bytes_of(make_safetensors_header(tensors, metadata)), {});
  const Mapping buffer = Mapping::anonymous(kWindowBytes);
  for_each_window(tensors, kWindowBytes, [&](std::span<const Slice> window) {
    read(window, buffer.bytes());
    const std::size_t size = window.empty() ? 0 : window.back().offset + window.back().bytes();
    file.append(buffer.bytes().first(size), {});
    meter(size);
  });
  file.finish();
}

void commit_tensors(Store& store, ManifestHead head, std::span<const LogicalTensor> tensors,
                    const SliceReader& read, const Meter& meter,
                    const std::function<void()>& approve) {
  head.lineage = {head.checkpoint.generation};
  const auto layout = std::make_shared<Layout>();
  for (const LogicalTensor& tensor : tensors) {
    const Slice& slice = layout->slices.emplace_back(whole(tensor, layout->bytes));
    layout->bytes += round_up(slice.bytes(), kAlignment);
  }
  layout->bytes = round_up(layout->bytes, kBlockBytes);
  validate(*layout);
  const Mapping window = Mapping::anonymous(kWindowBytes);
  const auto fill = [&](std::uint64_t offset, MutableBytes chunk) {
    if (offset % kWindowBytes == 0) {
      const std::uint64_t size = std::min(kWindowBytes, layout->bytes - offset);
      std::ranges::fill(window.bytes().first(size), std::byte{});
      read(slices_between(*layout, offset, offset + size), window.bytes());
    }
    std::ranges::copy(window.bytes().subspan(offset % kWindowBytes, chunk.size()), chunk.begin());
    meter(chunk.size());
  };
  try {
    const PieceRecord piece = write_new_piece(store, {head.checkpoint, Rank(0), 1, layout}, fill);
    approve();
    write_manifest(store, head, {piece});
  } catch (const Error&) {
    remove_checkpoint(store, head.checkpoint);
    throw;
  }
}

}  // namespace backstay::ckpt
