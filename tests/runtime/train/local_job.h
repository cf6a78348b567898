#pragma once

#include <map>
#include <string>
#include <vector>

#include "ckpt/layout.h"
#include "runtime/train/options.h"

namespace backstay::train {

// Resolved options for a command line of training flags.
TrainOptions parse_flags(const std::string& flags, int ranks = 1);

ckpt::Layout layout_of(const TrainOptions& options, Rank rank);

// Whole logical tensors, by name.
using Tensors = std::map<std::string, std::vector<float>>;

struct StepRecord {
  double loss = 0;
  // 0 unless the step evaluates.
  double validation_loss = 0;
  // Under the names of their parameters.
  Tensors gradients;
  // Master weights and moments after the step, if it was a snapshot.
  Tensors state;
};

// How a job's ranks run. None of it may change the result.
struct Conditions {
  int threads = 1;
  // No step but the last is a snapshot, and all use one slot.
  bool in_place = false;
  // After this step, each rank's trainer is replaced by a new one that resumes from the slot.
  int replace_after = 0;
  // A name that open_test_device() takes.
  std::string device = "cpu";
};

// Trains to options.max_steps, with a thread for each rank and no agent. Throws what a rank threw,
// or if a snapshot's checksums or padding are wrong.
std::vector<StepRecord> run_local_job(const TrainOptions& options,
                                      const Conditions& conditions = {});

}  // namespace backstay::train
