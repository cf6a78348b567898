#include "runtime/capi/layout.h"

#include <algorithm>

#include "base/error.h"
#include "runtime/capi/status.h"

namespace {

using namespace backstay;

DType type_named(std::string_view name) {
  for (auto type = DType::f32; size_of(type) > 0; type = DType(static_cast<int>(type) + 1)) {
    if (name_of(type) == name) {
      return type;
    }
  }
  throw InputError("there is no element type {}", name);
}

ckpt::Slice slice_from(const backstay_slice& given) {
  if (given.axes < 0) {
    throw InputError("tensor {} can't have {} dimensions", given.name, given.axes);
  }
  const auto shape_at = [&](const std::int64_t* at) { return ckpt::Shape(at, at + given.axes); };
  const auto owner =
      given.owner == BACKSTAY_SHARED ? std::nullopt : std::optional(Rank(given.owner));
  ckpt::Slice slice =
      ckpt::whole({given.name, type_named(given.dtype), shape_at(given.shape), owner}, 0);
  if (given.box_start != nullptr) {
    slice.box_start = shape_at(given.box_start);
    slice.box_shape = shape_at(given.box_shape);
  }
  slice.first = given.first;
  slice.count =
      given.count == -1 ? ckpt::element_count(slice.box_shape) - given.first : given.count;
  return slice;
}

}  // namespace

void backstay_layout::add(ckpt::Slice slice, bool must_be_finite) {
  const auto& slices = layout.slices;
  slice.offset =
      slices.empty() ? 0 : round_up(slices.back().offset + slices.back().bytes(), kSliceAlignment);
  const std::uint64_t bytes = round_up(slice.offset + slice.bytes(), kBlockBytes);
  ckpt::validate(slice, bytes);
  layout.bytes = bytes;
  layout.slices.push_back(std::move(slice));
  judged.push_back(must_be_finite);
}

backstay_layout* backstay_layout_new() {
  return new backstay_layout;
}

void backstay_layout_free(backstay_layout* layout) {
  delete layout;
}

int backstay_layout_add(backstay_layout* layout, const backstay_slice* slice) {
  const int status =
      capi::status_of([&] { layout->add(slice_from(*slice), slice->must_be_finite != 0); });
  return status == BACKSTAY_OK ? BACKSTAY_OK : BACKSTAY_BAD_INPUT;
}

int backstay_layout_mention(backstay_layout* layout, const char* name) {
  return capi::status_of([&] { layout->layout.model.emplace_back(name); });
}

int64_t backstay_layout_slices(const backstay_layout* layout) {
  return std::ssize(layout->layout.slices);
}

void backstay_layout_get(const backstay_layout* layout, int64_t index, backstay_slice* slice) {
  const ckpt::Slice& own = layout->layout.slices[index];
  *slice = {own.tensor.name.c_str(),
            name_of(own.tensor.dtype).data(),
            static_cast<int32_t>(own.box_shape.size()),
            own.tensor.shape.data(),
            own.box_start.data(),
            own.box_shape.data(),
            own.first,
            own.count,
            own.tensor.owner.value_or(Rank(BACKSTAY_SHARED)).value,
            layout->judged[index] ? 1 : 0};
}

int64_t backstay_layout_offset(const backstay_layout* layout, int64_t index) {
  return static_cast<int64_t>(layout->layout.slices[index].offset);
}

int64_t backstay_layout_bytes(const backstay_layout* layout) {
  return static_cast<int64_t>(layout->layout.bytes);
}

void backstay_layout_set_threads(backstay_layout* layout, int32_t threads) {
  layout->threads = std::max(1, threads);
}
