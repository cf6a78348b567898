#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "base/dtype.h"
#include "base/ids.h"
#include "runtime/train/architecture.h"

namespace CLI {
class App;
}

namespace backstay::train {

// The training flags. A size of 0 stands for "not given" until resolve() fills it in.
struct TrainOptions {
  std::string model = "tiny";
  Architecture architecture;
  bool group_query_attention = false;

  std::int64_t micro_batch = 0;
  std::int64_t global_batch = 0;
  std::int64_t max_steps = 1000;
  std::int64_t optimizer_replicas = 1;

  double lr = 1e-3;
  double weight_decay = 0.1;
  double adam_beta1 = 0.9;
  double adam_beta2 = 0.95;
  double adam_eps = 1e-8;
  double clip_grad = 1;
  double init_std = 0.02;
  std::int64_t seed = 1234;

  bool bf16 = false;
  bool fp32 = false;
  // Empty until resolve() chooses.
  std::string device;
  std::int64_t check_weights_interval = 1;
  std::int64_t profile_start = 0;
  std::int64_t profile_end = 0;

  std::string data_path;
  bool mock_data = false;

  // No flag: the number of ranks that resolve() was given.
  int ranks = 1;

  // Each run of this many ranks is a group, which has one whole copy of the optimizer's state.
  int shards() const { return ranks / optimizer_replicas; }
  int group_of(Rank rank) const { return rank.value / shards(); }
  // The first rank that keeps the same shard.
  Rank shard_of(Rank rank) const { return Rank(rank.value % shards()); }

  // The type of activations and of the weights that products read.
  DType precision() const { return fp32 ? DType::f32 : DType::bf16; }
  bool checks_weights(std::int64_t step) const {
    return ranks > 1 && check_weights_interval > 0 && step % check_weights_interval == 0;
  }
  // As in Megatron, the profile starts once `profile_start` steps are done.
  bool profiles(std::int64_t step) const { return step > profile_start && step <= profile_end; }
};

// `options` must outlive the parsing.
void add_training_flags(CLI::App& app, TrainOptions& options);

// Whether so many ranks can share out the global batch and the optimizer's replicas.
bool divides_among(TrainOptions options, int ranks);

// Applies the preset and the defaults for a job of `ranks` ranks. Throws InputError for flags or
// data that can't be trained on. The functions below take resolved options.
void resolve(TrainOptions& options, int ranks);

// Resolved options for another number of ranks. `micro_batch` is 0 if none was given.
TrainOptions resized(TrainOptions options, int ranks, std::int64_t micro_batch);

std::string to_json(const TrainOptions& options);
// Throws InputError for text that to_json() did not write.
TrainOptions from_json(const std::string& text);

// What must match for any resume, by flag name. Data counts by its content, not by its path.
std::map<std::string, std::string> identity(const TrainOptions& options);
// The other flags that change the result, by flag name.
std::map<std::string, std::string> settings(const TrainOptions& options);

// One line for the terminal.
std::string describe(const TrainOptions& options);

std::int64_t tokens_per_step(const TrainOptions& options);

}  // namespace backstay::train
