#pragma once

#include <memory>
#include <vector>

#include "kernels/device.h"

namespace backstay::train {

// Owns zeroed device arrays that all live equally long. Small ones share a buffer, which lets them
// lie on huge pages.
class Arena {
 public:
  explicit Arena(kernels::Device& device) : device_(device) {}

  kernels::Array array(DType type, std::int64_t count) {
    return {take(count * size_of(type)), type};
  }

  template <class Element>
  Element* elements(std::int64_t count) {
    return static_cast<Element*>(take(count * sizeof(Element)));
  }

 private:
  static constexpr std::size_t kAlignment = 256;
  static constexpr std::size_t kSharedBytes = 16 * kMiB;

  void* take(std::size_t wanted) {
    const std::size_t bytes = round_up(wanted, kAlignment);
    if (bytes > kSharedBytes / 4) {
      return allocate(bytes);
    }
    if (bytes > free_.size()) {
      free_ = {allocate(kSharedBytes), kSharedBytes};
    }
    void* const taken = free_.data();
    free_ = free_.subspan(bytes);
    return taken;
  }

  std::byte* allocate(std::size_t bytes) {
    return static_cast<std::byte*>(buffers_.emplace_back(device_.allocate(bytes))->data());
  }

  kernels::Device& device_;
  std::vector<std::unique_ptr<kernels::Buffer>> buffers_;
  MutableBytes free_;
};

}  // namespace backstay::train
