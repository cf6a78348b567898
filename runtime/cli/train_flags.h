#pragma once

#include "runtime/cli/starting_point.h"

namespace backstay::cli {

// All the flags of `backstay train`. The three must outlive the parsing.
void add_train_flags(CLI::App& app, JobFlags& job, train::TrainOptions& training, LoadFlags& load);

}  // namespace backstay::cli
