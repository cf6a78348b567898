#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "base/ids.h"
#include "runtime/train/architecture.h"
#include "runtime/train/data/dataset.h"
#include "runtime/train/optimizer/learning_rate.h"
#include "runtime/train/optimizer/loss_scale.h"
#include "runtime/train/parallel/layout.h"

namespace CLI {
class App;
}

namespace backstay::train {

// By flag name: "--num-layers" has "12", and a switch "true" or "false".
using FlagValues = std::map<std::string, std::string>;

enum class Recompute { off, selective, full };
enum class RecomputeMethod { uniform, block };
enum class Moments { fp32, bf16 };

// The training flags. resolve() fills in all the rest from `given` and `inherited`.
struct TrainOptions {
  // What the user typed.
  FlagValues given;
  // A checkpoint's recipe. With no --model its architecture takes a preset's place, and its global
  // batch stands where neither the user nor a preset has one.
  FlagValues inherited;

  std::string model;
  Architecture architecture;
  bool group_query_attention = false;
  std::int64_t vocabulary_grain = 128;

  ParallelLayout layout;
  std::int64_t layers_in_leg = 0;
  bool overlap_gradients = false;
  bool overlap_weights = false;
  bool offload_optimizer = false;
  Recompute recompute = Recompute::off;
  RecomputeMethod recompute_method = RecomputeMethod::uniform;
  std::int64_t recompute_layers = 0;

  std::int64_t micro_batch = 0;
  std::int64_t global_batch = 0;
  std::int64_t max_steps = 0;
  Length budget;
  std::int64_t eval_interval = 1000;
  std::int64_t eval_batches = 0;

  LearningRate lr;
  double weight_decay = 0.1;
  double adam_beta1 = 0.9;
  double adam_beta2 = 0.95;
  double adam_eps = 1e-8;
  double clip_grad = 1;
  double init_std = 0.02;
  bool scaled_init = false;
  std::int64_t seed = 1234;

  bool bf16 = false;
  bool fp16 = false;
  bool fp32 = false;
  bool fp8 = false;
  LossScaling loss_scaling;
  Moments first_moments = Moments::fp32;
  Moments second_moments = Moments::fp32;

  std::string device;
  std::int64_t check_weights_interval = 1;
  bool profile = false;
  std::int64_t profile_start = 0;
  std::int64_t profile_end = 0;
  std::vector<std::string> profile_ranks;
  bool dry_run = false;

  data::Sources data;

  // The type of activations and of the weights that products read.
  DType precision() const {
    if (fp16) {
      return DType::f16;
    }
    return fp32 ? DType::f32 : DType::bf16;
  }
  DType moments() const { return first_moments == Moments::bf16 ? DType::bf16 : DType::f32; }
  // Only a dry run goes without.
  bool has_data() const { return data.mock || !data.paths.empty(); }
  data::Sampling sampling() const { return {architecture.sequence, architecture.vocabulary, seed}; }

  // In a step, for one pipeline.
  std::int64_t micro_batches() const { return global_batch / layout.data() / micro_batch; }
  // The tokens of a micro-batch that a rank's products see.
  std::int64_t rows() const { return micro_batch * architecture.sequence / layout.context; }
  // A rank's rows of the embedding, with padding.
  std::int64_t vocabulary_share() const;
  // Whether the backward pass computes the activations of a leg's nth layer again.
  bool recomputes(std::int64_t nth) const {
    return recompute == Recompute::full &&
           (recompute_method == RecomputeMethod::uniform || nth < recompute_layers);
  }

  bool checks_weights(std::int64_t step) const {
    return check_weights_interval > 0 && step % check_weights_interval == 0;
  }
  bool evaluates(std::int64_t step) const {
    return eval_batches > 0 && (step % eval_interval == 0 || step == max_steps);
  }
  // As in Megatron, the profile starts once `profile_start` steps are done.
  bool profiles(std::int64_t step, Rank rank) const {
    return step > profile_start && step <= profile_end &&
           (profile_ranks.empty() ||
            std::ranges::count(profile_ranks, std::to_string(rank.value)) > 0);
  }
};

// Parsing fills `options.given`, so `options` must outlive it.
void add_training_flags(CLI::App& app, TrainOptions& options);

// The preset that the flags name or imply, which is also the job's default name.
std::string model_name(const TrainOptions& options);
// Whether a checkpoint takes the place of that preset's architecture.
bool inherits_model(const TrainOptions& options);
bool is_dry_run(const TrainOptions& options);

// Whether so many ranks can share out the model, the global batch and the optimizer's replicas.
bool divides_among(TrainOptions options, int ranks);

// Applies the preset and the defaults for a job of `ranks` ranks. Throws InputError for flags or
// data that can't be trained on. The functions below take resolved options.
void resolve(TrainOptions& options, int ranks);

// The same job, with another number of data-parallel groups; and whether there is such a job.
TrainOptions resized(TrainOptions options, int ranks);
bool can_resize(const TrainOptions& options, int ranks);

// For a rank's command line.
std::vector<std::string> to_arguments(const TrainOptions& options);
// Throws InputError for words that to_arguments() did not write.
TrainOptions from_arguments(std::span<const std::string> words);

// What must match for any resume. Data counts by its content, not by its path.
FlagValues identity(const TrainOptions& options);
// The other flags that change the result.
FlagValues settings(const TrainOptions& options);

// From a checkpoint's identity and settings together, and back.
Architecture architecture_in(const FlagValues& recipe);
FlagValues flags_for(const Architecture& architecture);

// One line for the terminal; and a clause to end it, unless the layout goes without saying.
std::string describe(const TrainOptions& options);
std::string describe_layout(const TrainOptions& options);

std::int64_t tokens_per_step(const TrainOptions& options);

}  // namespace backstay::train
