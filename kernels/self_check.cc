#include "kernels/self_check.h"

#include <cmath>
#include <utility>

#include "kernels/cpu/device.h"
#include "kernels/cpu/run.h"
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

  // Numbers from `least` up to 1 that every type holds exactly.
  Array array(std::int64_t count, DType of, float least = -1) {
    std::vector<float> floats(count);
    for (std::int64_t i = 0; i < count; ++i) {
      floats[i] = least + (1 - least) * (mix(used_, i) % 128) / 128;
    }
    std::vector<std::uint16_t> halves(count);
    if (of != DType::f32) {
      cpu::copy({floats.data()}, {halves.data(), of}, count);
    }
    return of == DType::f32 ? put(floats, of) : put(halves, of);
  }
  Array array(std::int64_t count) { return array(count, type); }
  float* floats(std::int64_t count, float least = -1) {
    return static_cast<float*>(array(count, DType::f32, least).data);
  }
  std::int32_t* integers(std::int64_t count, std::int32_t below, std::int32_t least = 0) {
    std::vector<std::int32_t> values(count);
    for (std::int64_t i = 0; i < count; ++i) {
      values[i] = least + static_cast<std::int32_t>(mix(used_, i) % (below - least));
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
    DType type;
  };

  // What the arrays hold now. Their memory is then free.
  std::vector<Result> take_results() {
    std::vector<Result> results;
    for (const auto& [array, count] : std::exchange(arrays_, {})) {
      std::vector<std::uint32_t> words(count);
      stream_->download(
          array.data, std::as_writable_bytes(std::span(words)).first(count * size_of(array.type)));
      stream_->synchronize();
      if (array.type == DType::i32) {
        results.push_back({{words.begin(), words.end()}, array.type});
      } else {
        std::vector<float> floats(count);
        cpu::copy({words.data(), array.type}, {floats.data()}, count);
        results.push_back({{floats.begin(), floats.end()}, array.type});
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
  rig.run(Matmul{left, right, rig.array(kCount), kRows, kWidth, kDepth, false, true, false,
                 rig.array(kWidth)});
}

// Deep and wide enough for several blocks, the last ones short.
void run_fp8_matmuls(Rig& rig) {
  constexpr std::int64_t kDepth = 160;
  const Array left = rig.array(kRows * kDepth);
  const Array right = rig.array(kDepth * kWidth);
  // So that blocks differ in scale.
  rig.run(FillNormal{left + 3, 1, 0, 0, 12, 0});
  rig.run(FillNormal{right + 128, 1, 0, 0, 12, 0});
  rig.run(Matmul{left, right, rig.array(kCount), kRows, kWidth, kDepth, false, true, false,
                 rig.array(kWidth), Fp8::tiles});
  rig.run(Matmul{
      left, right, {rig.floats(kCount)}, kRows, kWidth, kDepth, true, false, true, {}, Fp8::runs});
}

void run_copies(Rig& rig) {
  for (const bool accumulate : {false, true}) {
    rig.run(Copy{{rig.array(kCount), kWidth, 64},
                 {rig.array(kCount), 61, kCount / 2},
                 61,
                 kRows,
                 2,
                 accumulate});
  }
}

void run_gather(Rig& rig) {
  const Array table = rig.array(9 * kWidth);
  const Gather one = {rig.integers(kRows, 9, -1), table, rig.array(kCount), kRows, kWidth};
  rig.run(one);
  rig.run(GatherBackward{one, rig.array(kCount), {rig.floats(9 * kWidth)}});
  const Gather two = {rig.integers(2 * kRows, 9, -1),
                      table,
                      rig.array(kCount),
                      kRows,
                      kWidth,
                      2,
                      rig.floats(2 * kRows),
                      1.5F,
                      true};
  rig.run(two);
  rig.run(GatherWeightsBackward{two, rig.array(kCount), rig.floats(2 * kRows)});
}

void run_norms(Rig& rig) {
  for (const bool layer : {false, true}) {
    const Norm op = {.branch = rig.array(kCount),
                     .residual = rig.array(kCount),
                     .weight = rig.array(kWidth),
                     .bias = layer ? rig.array(kWidth) : Array(),
                     .sum = rig.array(kCount),
                     .out = rig.array(kCount),
                     .inverse_deviation = rig.floats(kRows),
                     .mean = layer ? rig.floats(kRows) : nullptr,
                     .rows = kRows,
                     .width = kWidth,
                     .epsilon = 1e-5F,
                     .weight_offset = layer ? 1.0F : 0.0F};
    rig.run(op);
    rig.run(NormBackward{
        op, rig.array(kCount), rig.array(kCount), {rig.floats(kWidth)}, {rig.floats(kWidth)}});
  }
}

void run_dropout(Rig& rig) {
  rig.run(Dropout{rig.array(kCount), rig.array(kCount), rig.integers(kRows, 1000), kRows, kWidth,
                  0.25F, 7});
}

void run_rope(Rig& rig) {
  const Array angles = {rig.floats(kHeads.sequence * kHeads.size)};
  for (const bool inverse : {false, true}) {
    rig.run(Rope{rig.array(kHeads.sequence * kHeads.row_width()), kHeads, angles, inverse});
  }
}

void attend(Rig& rig, const Heads& heads, const AttentionDropout& dropout) {
  const std::int64_t inputs = heads.sequence * heads.row_width();
  const std::int64_t rows = heads.sequence * heads.queries;
  const Attention op = {rig.array(inputs), heads, rig.array(rows * heads.size), rig.floats(rows),
                        dropout};
  rig.run(op);
  rig.run(AttentionBackward{op, rig.array(rows * heads.size), rig.array(inputs)});
}

void run_attention(Rig& rig) {
  attend(rig, kHeads, {});
  // Too short for fused attention, whose dropout is its own.
  attend(rig, {1, 24, 2, 1, 48}, {0.25F, 7, 3, 2});
}

void run_activations(Rig& rig) {
  for (const auto& [curve, gated] :
       {std::pair(Curve::silu, true), {Curve::gelu, true}, {Curve::gelu, false}}) {
    const Activate op = {rig.array(2 * kCount), rig.array(kCount), kRows, kWidth, curve, gated};
    rig.run(op);
    rig.run(ActivateBackward{op, rig.array(kCount)});
  }
}

void run_routing(Rig& rig) {
  constexpr std::int64_t kExperts = 8;
  for (const bool normalize : {false, true}) {
    const Route op = {rig.floats(kRows * kExperts),
                      rig.integers(2 * kRows, 1),
                      rig.floats(2 * kRows),
                      kRows,
                      kExperts,
                      2,
                      normalize};
    rig.run(op);
    rig.run(RouteBackward{op, rig.floats(2 * kRows), rig.floats(kExperts),
                          rig.array(kRows * kExperts)});
  }
}

void run_cross_entropy(Rig& rig) {
  constexpr std::int64_t kUsed = kWidth - 11;
  rig.run(CrossEntropy{rig.array(kCount), rig.integers(kRows, kUsed), rig.floats(kRows), kRows,
                       kWidth, kUsed, 0.5F});
  const Array logits = rig.array(kCount);
  float* const parts = rig.floats(2 * kRows);
  rig.run(LogSumExp{logits, parts, kRows, kWidth, kUsed});
  rig.run(CrossEntropy{logits, rig.integers(kRows, kUsed, -kUsed), rig.floats(kRows), kRows, kWidth,
                       kUsed, 0.5F, parts, 2});
}

template <DType kMoments>
void run_adamw(Rig& rig) {
  // The parts are adjacent, since each fills whole multiples of the rig's alignment.
  constexpr std::int64_t kSize = 64 * AdamW::kGrain;
  float* const state = rig.floats(kSize);
  rig.array(2 * kSize, kMoments, 0);
  rig.run(AdamW{.from = state,
                .to = state,
                .gradient = {rig.floats(kSize)},
                .weights = rig.array(kSize),
                .chunks = 1,
                .chunk_size = kSize,
                .decayed = 9 * AdamW::kGrain,
                .factors = {0.5F, 0.9F, 0.1F, 0.95F, 0.05F, 0.3F, 2, 0.01F, 0.875F},
                .moments = kMoments});
}

void run_checksum(Rig& rig) {
  rig.run(Checksum{rig.floats(3 * kCount), 3, kCount * sizeof(float),
                   reinterpret_cast<std::uint32_t*>(rig.integers(3, 1))});
}

struct Case {
  const char* name;
  void (*run)(Rig&);
  // Allowed in 16-bit types, as a share of a value plus the typical one.
  double error = 0x1p-6;
  bool fp8 = false;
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
    {"Copy", run_copies},
    {"SumRows",
     [](Rig& rig) {
       rig.run(SumRows{rig.array(kCount), {rig.floats(kWidth)}, kRows, kWidth});
     }},
    {"Matmul", run_matmuls},
    {"Matmul in FP8", run_fp8_matmuls, 0x1p-6, true},
    {"Gather", run_gather},
    {"Norm", run_norms},
    {"Dropout", run_dropout},
    {"Rope", run_rope},
    {"Attention", run_attention, 0x1p-3},
    {"Activate", run_activations},
    {"Route", run_routing},
    {"CrossEntropy", run_cross_entropy},
    {"AdamW", run_adamw<DType::f32>},
    {"AdamW with bf16 moments", run_adamw<DType::bf16>},
    {"Checksum", run_checksum},
};

void compare(const char* name, const Rig::Result& found, const Rig::Result& wanted, double error) {
  double squares = 0;
  for (const double value : wanted.values) {
    squares += value * value;
  }
  const double typical = std::sqrt(squares / wanted.values.size());
  for (std::size_t i = 0; i < wanted.values.size(); ++i) {
    const double allowed =
        wanted.type == DType::i32 ? 0 : error * (std::abs(wanted.values[i]) + typical);
    if (!(std::abs(found.values[i] - wanted.values[i]) <= allowed)) {
      throw InputError(
          "the GPU failed its self-check: {} gives {} where the CPU gives {}. Check the GPU, its "
          "driver and NVIDIA's libraries, or give --device cpu",
          name, found.values[i], wanted.values[i]);
    }
  }
}

}  // namespace

void self_check(Device& device, DType type, bool fp8) {
  const ProfileRange range(device, "self-check");
  const auto host = cpu::create_device();
  Rig subject(device, type);
  Rig reference(*host, type);
  for (const Case& check : kCases) {
    if (check.fp8 && !fp8) {
      continue;
    }
    check.run(subject);
    check.run(reference);
    const auto found = subject.take_results();
    const auto wanted = reference.take_results();
    for (std::size_t array = 0; array < wanted.size(); ++array) {
      const bool precise = type == DType::f32 && !check.fp8 && wanted[array].type == DType::f32;
      compare(check.name, found[array], wanted[array],
              precise ? std::min(check.error, 1e-3) : check.error);
    }
  }
}

}  // namespace backstay::kernels
