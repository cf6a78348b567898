#include "kernels/self_check.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <utility>

#include "kernels/cpu/device.h"
#include "kernels/random.h"

namespace backstay::kernels {
namespace {

constexpr std::int64_t kRows = 40;
constexpr std::int64_t kWidth = 136;
constexpr std::int64_t kCount = kRows * kWidth;
constexpr Heads kHeads = {.batch = 1, .sequence = 128, .queries = 4, .groups = 2, .size = 64};

// Gives a device the same inputs as any other, and remembers every array for the comparison.
class Rig {
 public:
  Rig(Device& device, DType type)
      : type(type),
        memory_(device.allocate(4 * kMiB)),
        stream_(device.create_stream(Urgency::normal)) {}

  void run(const Operator& op) { stream_->run(op); }

  // Numbers from `least` up to 1 that bf16 holds exactly.
  Array array(std::int64_t count, DType of, float least = -1) {
    std::vector<float> floats(count);
    std::vector<std::uint16_t> halves(count);
    for (std::int64_t i = 0; i < count; ++i) {
      floats[i] = least + (1 - least) * (mix(used_, i) % 128) / 128;
      halves[i] = std::bit_cast<std::uint32_t>(floats[i]) >> 16;
    }
    return of == DType::f32 ? put(floats, of) : put(halves, of);
  }
  Array array(std::int64_t count) { return array(count, type); }
  float* floats(std::int64_t count, float least = -1) {
    return static_cast<float*>(array(count, DType::f32, least).data);
  }
  std::int32_t* integers(std::int64_t count, std::int32_t below) {
    std::vector<std::int32_t> values(count);
    for (std::int64_t i = 0; i < count; ++i) {
      values[i] = mix(used_, i) % below;
    }
    return static_cast<std::int32_t*>(put(values, DType::i32).data);
  }
  // The upper half of a double, read as a float, is as close to another's as the double is.
  double* total() {
    void* const made = put(std::vector<double>{0}, DType::f32).data;
    arrays_.back() = {Array{made} + 1, 1};
    return static_cast<double*>(made);
  }

  struct Result {
    std::vector<double> values;
    bool exact = false;
  };

  // What the arrays hold now. Their memory is then free.
  std::vector<Result> take_results() {
    std::vector<Result> results;
    for (const auto& [array, count] : std::exchange(arrays_, {})) {
      const std::size_t size = size_of(array.type);
      std::vector<std::byte> bytes(count * size);
      stream_->download(array.data, bytes);
      stream_->synchronize();
      Result& result = results.emplace_back(Result{.exact = array.type == DType::i32});
      for (std::size_t at = 0; at < bytes.size(); at += size) {
        std::uint32_t bits = 0;
        std::memcpy(&bits, &bytes[at], size);
        const double real = std::bit_cast<float>(bits << (32 - 8 * size));
        result.values.push_back(result.exact ? bits : real);
      }
    }
    used_ = 0;
    return results;
  }

  const DType type;

 private:
  template <class Element>
  Array put(const std::vector<Element>& values, DType of) {
    const Array made = {static_cast<std::byte*>(memory_->data()) + used_, of};
    stream_->upload(std::as_bytes(std::span(values)), made.data);
    stream_->synchronize();
    used_ += round_up(values.size() * sizeof(Element), 256);
    arrays_.emplace_back(made, values.size());
    return made;
  }

  const std::unique_ptr<Buffer> memory_;
  const std::unique_ptr<Stream> stream_;
  std::size_t used_ = 0;
  std::vector<std::pair<Array, std::size_t>> arrays_;
};

void run_matmuls(Rig& rig) {
  constexpr std::int64_t kDepth = 72;
  const Array left = rig.array(kRows * kDepth);
  const Array right = rig.array(kDepth * kWidth);
  rig.run(Matmul{left, right, rig.array(kCount), kRows, kWidth, kDepth});
  rig.run(Matmul{left, right, rig.array(kCount), kRows, kWidth, kDepth, false, true});
  rig.run(Matmul{left, right, {rig.floats(kCount)}, kRows, kWidth, kDepth, true, false, true});
}

void run_embedding(Rig& rig) {
  const Embed op = {rig.integers(kRows, 9), rig.array(9 * kWidth), rig.array(kCount), kRows,
                    kWidth};
  rig.run(op);
  rig.run(EmbedBackward{op, rig.array(kCount), {rig.floats(9 * kWidth)}});
}

void run_rms_norm(Rig& rig) {
  const RmsNorm op = {.branch = rig.array(kCount),
                      .residual = rig.array(kCount),
                      .weight = rig.array(kWidth),
                      .sum = rig.array(kCount),
                      .out = rig.array(kCount),
                      .inverse_rms = rig.floats(kRows),
                      .rows = kRows,
                      .width = kWidth,
                      .epsilon = 1e-5F};
  rig.run(op);
  rig.run(RmsNormBackward{op, rig.array(kCount), rig.array(kCount), {rig.floats(kWidth)}});
}

void run_rope(Rig& rig) {
  const Array angles = {rig.floats(kHeads.sequence * kHeads.size)};
  for (const bool inverse : {false, true}) {
    rig.run(Rope{rig.array(kHeads.sequence * kHeads.row_width()), kHeads, angles, inverse});
  }
}

void run_attention(Rig& rig) {
  const std::int64_t inputs = kHeads.sequence * kHeads.row_width();
  const std::int64_t rows = kHeads.sequence * kHeads.queries;
  const Attention op = {rig.array(inputs), kHeads, rig.array(rows * kHeads.size), rig.floats(rows)};
  rig.run(op);
  rig.run(AttentionBackward{op, rig.array(rows * kHeads.size), rig.array(inputs)});
}

void run_swiglu(Rig& rig) {
  const SwiGlu op = {rig.array(2 * kCount), rig.array(kCount), kRows, kWidth};
  rig.run(op);
  rig.run(SwiGluBackward{op, rig.array(kCount)});
}

void run_cross_entropy(Rig& rig) {
  rig.run(CrossEntropy{rig.array(kCount), rig.integers(kRows, kWidth), rig.floats(kRows), kRows,
                       kWidth, 0.5F});
}

void run_adamw(Rig& rig) {
  float* const state = rig.floats(AdamW::kParts * kCount, 0);
  rig.run(AdamW{.from = state,
                .to = state,
                .gradient = {rig.floats(kCount)},
                .weights = rig.array(kCount),
                .chunks = 1,
                .chunk_size = kCount,
                .decayed = 9 * AdamW::kGrain,
                .factors = {0.5F, 0.9F, 0.1F, 0.95F, 0.05F, 0.3F, 2, 0.01F, 0.875F}});
}

void run_checksum(Rig& rig) {
  rig.run(Checksum{rig.floats(3 * kCount), 3, kCount * sizeof(float),
                   reinterpret_cast<std::uint32_t*>(rig.integers(3, 1))});
}

struct Case {
  const char* name;
  void (*run)(Rig&);
  // Allowed in bf16, as a share of a value plus the typical one.
  double error = 0x1p-6;
};

constexpr Case kCases[] = {
    {"Zero",
     [](Rig& rig) {
       rig.run(Zero{rig.array(kCount) + 1, kCount - 3});
     }},
    {"Convert",
     [](Rig& rig) {
       rig.run(Convert{{rig.floats(kCount)}, rig.array(kCount), kCount});
     }},
    {"FillNormal",
     [](Rig& rig) {
       rig.run(FillNormal{rig.array(kCount), kCount, 7, 3, 1, 2});
     }},
    {"Sum",
     [](Rig& rig) {
       rig.run(Sum{rig.array(kCount), kCount, true, rig.total()});
     },
     1e-4},
    {"Matmul", run_matmuls},
    {"Embed", run_embedding},
    {"RmsNorm", run_rms_norm},
    {"Rope", run_rope},
    {"Attention", run_attention, 0x1p-3},
    {"SwiGlu", run_swiglu},
    {"CrossEntropy", run_cross_entropy},
    {"AdamW", run_adamw},
    {"Checksum", run_checksum},
};

void compare(const char* name, const Rig::Result& found, const Rig::Result& wanted, double error) {
  double squares = 0;
  for (const double value : wanted.values) {
    squares += value * value;
  }
  const double typical = std::sqrt(squares / wanted.values.size());
  for (std::size_t i = 0; i < wanted.values.size(); ++i) {
    const double allowed = wanted.exact ? 0 : error * (std::abs(wanted.values[i]) + typical);
    if (!(std::abs(found.values[i] - wanted.values[i]) <= allowed)) {
      throw InputError(
          "the GPU failed its self-check: {} gives {} where the CPU gives {}. Check the GPU, its "
          "driver and NVIDIA's libraries, or give --device cpu",
          name, found.values[i], wanted.values[i]);
    }
  }
}

}  // namespace

void self_check(Device& device, DType type) {
  const ProfileRange range(device, "self-check");
  const auto host = cpu::create_device();
  Rig subject(device, type);
  Rig reference(*host, type);
  for (const Case& check : kCases) {
    check.run(subject);
    check.run(reference);
    const auto found = subject.take_results();
    const auto wanted = reference.take_results();
    const double error = type == DType::f32 ? std::min(check.error, 1e-3) : check.error;
    for (std::size_t array = 0; array < wanted.size(); ++array) {
      compare(check.name, found[array], wanted[array], error);
    }
  }
}

}  // namespace backstay::kernels
