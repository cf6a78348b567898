#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "runtime/train/arena.h"
#include "runtime/train/parameters.h"
#include "runtime/train/pool_arrays.h"

namespace backstay::train {

// An array whose size only the routing of tokens decides.
class Growing {
 public:
  Growing(kernels::Device& device, DType type) : device_(device), type_(type) {}

  // It may move and lose its contents, so no queued work may use it.
  void reserve(std::int64_t count) {
    if (count > room_ || !buffer_) {
      room_ = count + count / 4 + 1;
      buffer_.reset();
      buffer_ = device_.allocate(room_ * size_of(type_));
    }
  }
  kernels::Array array() const { return {buffer_->data(), type_}; }

 private:
  kernels::Device& device_;
  DType type_;
  std::int64_t room_ = 0;
  std::unique_ptr<kernels::Buffer> buffer_;
};

// Gives the model's parts their weights and activations as they are built, and owns the latter.
//
// A rank's products see all `rows` tokens of its part of a micro-batch. The residual stream is
// split among the tensor-parallel ranks, each of which has `own_rows` of them.
class Wiring {
 public:
  // `options` and `pools` must outlive this.
  Wiring(const TrainOptions& options, const Seat& seat, kernels::Device& device,
         std::span<const PoolArrays> pools)
      : options(options), seat(seat), device_(device), arena_(device), pools_(pools) {}

  // Null for what the rank doesn't have.
  kernels::Array weights(const std::optional<Extent>& at) const {
    return at ? pools_[at->pool].weights + at->window.begin : kernels::Array();
  }
  kernels::Array gradients(const std::optional<Extent>& at) const {
    return at ? pools_[at->pool].gradients + at->window.begin : kernels::Array();
  }

  kernels::Array fresh(std::int64_t count, std::optional<DType> type = {}) {
    return arena_.array(type.value_or(options.precision()), count);
  }
  // The same for everyone who asks by this name, which must be a literal, and for this size.
  kernels::Array scratch(std::string_view name, std::int64_t count,
                         std::optional<DType> type = {}) {
    kernels::Array& array = scratch_[{name, count}];
    array = array ? array : fresh(count, type);
    return array;
  }
  Growing& growing_scratch(std::string_view name) {
    Growing*& array = growing_scratch_[name];
    array = array != nullptr ? array : &growing_.emplace_back(device_, options.precision());
    return *array;
  }

  // What a backward pass needs. In a layer that is recomputed, it is scratch.
  kernels::Array kept(std::string_view name, std::int64_t count, std::optional<DType> type = {}) {
    return recomputed ? scratch(name, count, type) : fresh(count, type);
  }
  float* kept_floats(std::string_view name, std::int64_t count) {
    return static_cast<float*>(kept(name, count, DType::f32).data);
  }
  Growing& growing_kept(std::string_view name) {
    return recomputed ? growing_scratch(name) : growing_.emplace_back(device_, options.precision());
  }

  // The rank's own rows of an array that is as wide as the residual stream.
  kernels::Array own(kernels::Array all) const { return all + first_own_row * shape.hidden; }

  const TrainOptions& options;
  const Architecture& shape = options.architecture;
  const Seat seat;
  const std::int64_t rows = options.rows();
  const std::int64_t own_rows = rows / options.layout.tensor;
  const std::int64_t first_own_row = seat.tensor * own_rows;
  const std::int64_t own_size = own_rows * shape.hidden;
  // Of the layer that is being built.
  bool recomputed = false;

 private:
  kernels::Device& device_;
  Arena arena_;
  const std::span<const PoolArrays> pools_;
  std::map<std::pair<std::string_view, std::int64_t>, kernels::Array> scratch_;
  std::deque<Growing> growing_;
  std::map<std::string_view, Growing*> growing_scratch_;
};

}  // namespace backstay::train
