#include "tests/runtime/train/local_job.h"

#include <omp.h>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <bit>
#include <cstring>
#include <mutex>

#include "base/checksum.h"
#include "base/mapping.h"
#include "runtime/train/trainer.h"
#include "tests/kernels/thread_ranks.h"

namespace backstay::train {
namespace {

float value_at(Bytes values, DType type, std::int64_t index) {
  const std::byte* const at = &values[index * size_of(type)];
  if (type == DType::f64) {
    return static_cast<float>(*reinterpret_cast<const double*>(at));
  }
  std::uint32_t bits = 0;
  std::memcpy(&bits, at, size_of(type));
  return std::bit_cast<float>(type == DType::bf16 ? bits << 16 : bits);
}

// Copies a piece's slices into whole tensors.
void gather(const ckpt::Layout& layout, Bytes piece, Tensors& tensors, bool weights_only = false) {
  for (const ckpt::Slice& slice : layout.slices) {
    if (weights_only && slice.tensor.name.starts_with("optimizer.")) {
      continue;
    }
    std::vector<float>& tensor = tensors[slice.tensor.name];
    tensor.resize(ckpt::element_count(slice.tensor.shape));
    const std::int64_t top = slice.box_start.size() > 1 ? slice.box_start.front() : 0;
    for (std::int64_t index = 0; index < slice.count; ++index) {
      const auto [row, column] = std::div(slice.first + index, slice.box_shape.back());
      tensor[(top + row) * slice.tensor.shape.back() + slice.box_start.back() + column] =
          value_at(piece.subspan(slice.offset), slice.tensor.dtype, index);
    }
  }
}

void verify(const ckpt::Layout& layout, const rank::Draft& draft) {
  for (std::size_t chunk = 0; chunk < draft.checksums.size(); ++chunk) {
    if (checksum(draft.state.subspan(chunk * layout.chunk_bytes, layout.chunk_bytes)) !=
        draft.checksums[chunk]) {
      throw Error("chunk {} has the wrong checksum at step {}", chunk, draft.step.value);
    }
  }
  std::string padding(text_of(draft.state));
  for (const ckpt::Slice& slice : layout.slices) {
    std::memset(&padding[slice.offset], 0, slice.bytes());
  }
  if (padding.find_first_not_of('\0') != std::string::npos) {
    throw Error("the padding is not zero at step {}", draft.step.value);
  }
}

}  // namespace

TrainOptions parse_flags(const std::string& flags, int ranks) {
  TrainOptions options;
  CLI::App app;
  add_training_flags(app, options);
  try {
    app.parse("--device cpu " + flags);
  } catch (const CLI::ParseError& error) {
    throw InputError("{}", error.what());
  }
  resolve(options, ranks);
  return options;
}

ckpt::Layout layout_of(const TrainOptions& options, Rank rank) {
  return Shard(ParameterMap(options, options.layout.seat_of(rank)), rank, options).layout();
}

std::vector<StepRecord> run_local_job(const TrainOptions& options, const Conditions& conditions) {
  std::vector<StepRecord> records(options.max_steps);
  std::mutex mutex;
  const auto train = [&](Rank rank, kernels::Device& device, Peers& peers) {
    omp_set_num_threads(conditions.threads);
    const ckpt::Layout layout = layout_of(options, rank);
    ckpt::validate(layout);
    const std::array memory = {Mapping::anonymous(layout.bytes), Mapping::anonymous(layout.bytes)};
    const std::vector slots = {memory[0].bytes(), memory[1].bytes()};
    std::vector<std::uint32_t> checksums(layout.chunks());
    const auto publish = [&](const rank::Draft& draft, Seconds /*cost*/) {
      verify(layout, draft);
      const std::lock_guard lock(mutex);
      gather(layout, draft.state, records[draft.step.value - 1].state);
    };
    std::optional<Trainer> trainer;
    const auto start_from = [&](Bytes state) {
      trainer.emplace(options, device).place(rank, publish);
      trainer->resume(state, slots);
    };
    start_from({});
    for (int step = 1; step <= options.max_steps; ++step) {
      const double loss = trainer->compute(Step(step), peers, [](rank::Activity) {});
      const std::vector<float> gradients = trainer->gradient_shard();
      const bool snapshot = !conditions.in_place || step == options.max_steps;
      const rank::Draft draft = {Step(step), slots[conditions.in_place ? 0 : step % 2],
                                 std::span(checksums).first(snapshot ? checksums.size() : 0)};
      trainer->update(draft);
      const double validation_loss =
          options.evaluates(step)
              ? trainer->evaluate(data::Split::validation, peers, [](rank::Activity) {})
              : 0;
      if (step == conditions.replace_after) {
        trainer->flush();
        start_from(draft.state);
      }
      const std::lock_guard lock(mutex);
      records[step - 1].loss = loss;
      records[step - 1].validation_loss = validation_loss;
      gather(layout, std::as_bytes(std::span(gradients)), records[step - 1].gradients, true);
    }
    trainer->flush();
  };
  const auto create = [&](kernels::Device& device, const kernels::Membership& everyone) {
    return std::make_unique<Peers>(options.layout, device, everyone);
  };
  kernels::run_thread_ranks(conditions.device, options.layout.ranks, create, train);
  return records;
}

}  // namespace backstay::train
