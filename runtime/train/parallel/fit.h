#pragma once

#include <string>

#include "runtime/train/options.h"

// Whether a parallel layout fits a job.
namespace backstay::train {

// Gives the job its layout's virtual stages, and its batch sizes where they are 0. Returns why the
// ranks can't share out the model and the batch that way, or nothing if they can.
std::string fit(TrainOptions& options);

// The flags of the few layouts that fit and are most like this one, which fit() has not yet seen.
// Empty if there is none.
std::string nearest_layouts(const TrainOptions& options);

}  // namespace backstay::train
