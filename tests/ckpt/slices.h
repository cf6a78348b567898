#pragma once

#include <rapidcheck.h>

#include <algorithm>

#include "ckpt/layout.h"

// Random tensors and layouts, for use inside a property.
namespace backstay::ckpt {

inline std::int64_t up_to(std::int64_t most) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange<std::int64_t>(0, most + 1));
}

inline LogicalTensor any_tensor(const std::string& name) {
  LogicalTensor tensor{name, DType::i32, Shape(up_to(3))};
  std::ranges::generate(tensor.shape, [] { return up_to(23); });
  return tensor;
}

inline std::vector<LogicalTensor> any_tensors() {
  return {any_tensor("b"), any_tensor("../../a"), any_tensor("c")};
}

// Each element holds its own position in the tensor, counted the slow way.
inline std::vector<std::int32_t> positions_of(const Slice& slice) {
  const Shape& shape = slice.tensor.shape;
  std::vector<std::int32_t> in_box;
  for (std::int32_t position = 0, end = element_count(shape); position < end; ++position) {
    bool inside = true;
    std::int64_t rest = position;
    for (std::size_t axis = shape.size(); axis-- > 0; rest /= shape[axis]) {
      const std::int64_t at = rest % shape[axis] - slice.box_start[axis];
      inside = inside && at >= 0 && at < slice.box_shape[axis];
    }
    if (inside) {
      in_box.push_back(position);
    }
  }
  return {in_box.begin() + slice.first, in_box.begin() + slice.first + slice.count};
}

// Cuts a tensor along any axes, as model parallelism does, and each box flat, as optimizers do.
inline std::vector<Slice> partition(const LogicalTensor& tensor) {
  std::vector<Slice> boxes{whole(tensor, 0)};
  for (std::int64_t cuts = tensor.shape.empty() ? 0 : up_to(3); cuts > 0; --cuts) {
    const std::size_t axis = up_to(std::ssize(tensor.shape) - 1);
    Slice& box = boxes[up_to(std::ssize(boxes) - 1)];
    Slice rest = box;
    box.box_shape[axis] = up_to(box.box_shape[axis]);
    rest.box_start[axis] += box.box_shape[axis];
    rest.box_shape[axis] -= box.box_shape[axis];
    boxes.push_back(rest);
  }
  std::vector<Slice> slices;
  for (Slice slice : boxes) {
    const std::int64_t total = element_count(slice.box_shape);
    const std::int64_t share = total / (1 + up_to(3)) + up_to(2) + 1;
    do {
      slice.count = std::min(share, total - slice.first);
      slices.push_back(slice);
      slice.first += slice.count;
    } while (slice.first < total);
  }
  return slices;
}

// With a byte between them, so that elements lie across the ends of chunks.
inline Layout packed(std::vector<Slice> slices) {
  std::uint64_t end = 0;
  for (Slice& slice : slices) {
    slice.offset = end;
    end += slice.bytes() + 1;
  }
  return {std::move(slices), round_up(end, kBlockBytes), kBlockBytes};
}

// Some ranks may get nothing.
inline std::vector<Layout> any_layouts(const std::vector<LogicalTensor>& tensors,
                                       std::int64_t ranks) {
  std::vector<std::vector<Slice>> shares(ranks);
  for (const LogicalTensor& tensor : tensors) {
    for (const Slice& slice : partition(tensor)) {
      shares[up_to(ranks - 1)].push_back(slice);
    }
  }
  std::vector<Layout> layouts(ranks);
  std::ranges::transform(shares, layouts.begin(), packed);
  return layouts;
}

}  // namespace backstay::ckpt
