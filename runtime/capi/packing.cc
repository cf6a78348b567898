#include "runtime/capi/packing.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>

#include "base/checksum.h"
#include "base/in_parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/capi/packing.cc"
#include <hwy/foreach_target.h>

#include <hwy/cache_control.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace backstay::capi::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// Copies whole cache lines past the cache, unless they are in place. Returns whether every float is
// finite: adding its lowest bit to an exponent of all ones carries into the bit above.
bool copy_lines(const std::byte* from, std::byte* to, std::size_t size, std::uint64_t exponents) {
  const hn::ScalableTag<std::uint64_t> lanes;
  const auto mask = hn::Set(lanes, exponents);
  const auto lowest = hn::Set(lanes, exponents & ~(exponents << 1));
  auto carries = hn::Zero(lanes);
  const auto* in = reinterpret_cast<const std::uint64_t*>(from);
  auto* out = reinterpret_cast<std::uint64_t*>(to);
  for (std::size_t at = 0; at < size / sizeof *in; at += hn::Lanes(lanes)) {
    const auto words = hn::LoadU(lanes, in + at);
    carries = hn::Or(carries, hn::Add(hn::And(words, mask), lowest));
    if (from != to) {
      hn::Stream(words, lanes, out + at);
    }
  }
  return hn::AllTrue(lanes, hn::Eq(hn::AndNot(mask, carries), hn::Zero(lanes)));
}

}  // namespace backstay::capi::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace backstay::capi {

HWY_EXPORT(copy_lines);

namespace {

constexpr std::size_t kLine = backstay_layout::kSliceAlignment;
// It is still in the first-level cache when it is checksummed.
constexpr std::size_t kRunBytes = 8 * kKiB;
constexpr std::size_t kChunksForAThread = 8;

std::uint64_t exponents_of(DType type) {
  switch (type) {
    case DType::f64:
      return 0x7FF0'0000'0000'0000;
    case DType::f32:
      return 0x7F80'0000'7F80'0000;
    case DType::bf16:
      return 0x7F80'7F80'7F80'7F80;
    case DType::f16:
      return 0x7C00'7C00'7C00'7C00;
    case DType::f8_e5m2:
      return 0x7C7C'7C7C'7C7C'7C7C;
    default:
      return 0;
  }
}

// Visits each chunk's number, on several threads.
template <class Visit>
void for_each_chunk(const backstay_layout& layout, Visit visit) {
  const std::size_t chunks = layout.layout.chunks();
  const auto threads = std::clamp<std::size_t>(chunks / kChunksForAThread, 1, layout.threads);
  std::atomic<std::size_t> next = 0;
  in_parallel(static_cast<int>(threads), [&](int /*thread*/) {
    for (std::size_t chunk = next++; chunk < chunks; chunk = next++) {
      visit(chunk);
    }
    hwy::FlushStream();
    return 0;
  });
}

// Visits each slice's number, and the range of the slot that it has within a chunk.
template <class Visit>
void for_each_part(const ckpt::Layout& layout, std::size_t chunk, Visit visit) {
  const std::uint64_t begin = chunk * layout.chunk_bytes;
  const std::uint64_t end = begin + layout.chunk_bytes;
  const auto end_of = [](const ckpt::Slice& slice) { return slice.offset + slice.bytes(); };
  for (auto slice = std::ranges::upper_bound(layout.slices, begin, {}, end_of);
       slice != layout.slices.end() && slice->offset < end; ++slice) {
    visit(slice - layout.slices.begin(), std::max(begin, slice->offset),
          std::min(end, end_of(*slice)));
  }
}

// Fills `to` and the padding after it, and continues `sum` over both.
bool pack_part(const std::byte* from, MutableBytes to, std::uint64_t exponents,
               std::uint32_t& sum) {
  const auto copy = HWY_DYNAMIC_DISPATCH(copy_lines);
  const std::size_t lines = to.size() / kLine * kLine;
  bool finite = true;
  for (std::size_t done = 0; done < lines; done += kRunBytes) {
    const std::size_t size = std::min(kRunBytes, lines - done);
    finite &= copy(from + done, &to[done], size, exponents);
    sum = checksum({from + done, size}, sum);
  }
  if (lines < to.size()) {
    std::array<std::byte, kLine> last{};
    std::copy(from + lines, from + to.size(), last.begin());
    finite &= copy(last.data(), &to[lines], kLine, exponents);
    sum = checksum(last, sum);
  }
  return finite;
}

}  // namespace

std::optional<std::size_t> pack(const backstay_layout& layout, const void* const* data,
                                MutableBytes slot, std::span<std::uint32_t> checksums) {
  std::atomic<std::ptrdiff_t> not_finite = -1;
  for_each_chunk(layout, [&](std::size_t chunk) {
    std::uint32_t sum = 0;
    std::uint64_t done = chunk * layout.layout.chunk_bytes;
    const std::uint64_t end = std::min(done + layout.layout.chunk_bytes, layout.layout.bytes);
    for_each_part(layout.layout, chunk, [&](std::ptrdiff_t index, auto low, auto high) {
      const ckpt::Slice& slice = layout.layout.slices[index];
      const MutableBytes to = slot.subspan(low, high - low);
      const std::byte* from = to.data();
      if (data != nullptr && data[index] != nullptr) {
        from = static_cast<const std::byte*>(data[index]) + (low - slice.offset);
      } else if (data != nullptr) {
        std::ranges::fill(to, std::byte{0});
      }
      if (!pack_part(from, to, layout.judged[index] ? exponents_of(slice.tensor.dtype) : 0, sum)) {
        not_finite = index;
      }
      done = round_up(high, kLine);
    });
    checksums[chunk] = checksum(slot.subspan(done, end - done), sum);
  });
  return not_finite < 0 ? std::nullopt : std::optional<std::size_t>(not_finite);
}

void unpack(const backstay_layout& layout, Bytes slot, void* const* data) {
  for_each_chunk(layout, [&](std::size_t chunk) {
    for_each_part(layout.layout, chunk, [&](std::ptrdiff_t index, auto low, auto high) {
      if (auto* const to = static_cast<std::byte*>(data[index])) {
        std::memcpy(to + (low - layout.layout.slices[index].offset), slot.data() + low, high - low);
      }
    });
  });
}

}  // namespace backstay::capi
#endif
