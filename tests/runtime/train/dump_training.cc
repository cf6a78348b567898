// dump_training FOLDER RANKS FLAGS trains, and saves each step's batch, loss, gradients and state
// as raw arrays in FOLDER/STEP, for comparison with another implementation.

#include <fcntl.h>

#include "base/error.h"
#include "base/fd.h"
#include "base/log.h"
#include "tests/runtime/train/local_job.h"

namespace backstay::train {
namespace {

template <class Element>
void save(const std::filesystem::path& path, const std::vector<Element>& values) {
  std::filesystem::create_directories(path.parent_path());
  write_all(open_file(path, O_WRONLY | O_CREAT | O_TRUNC), std::as_bytes(std::span(values)),
            path.native());
}

void save_batch(const std::filesystem::path& folder, const TrainOptions& options,
                std::int64_t first_sample) {
  const auto dataset = data::open_dataset(options.data, options.sampling(), data::Split::training);
  const std::int64_t sequence = options.architecture.sequence;
  std::vector<std::int32_t> tokens(tokens_per_step(options));
  std::vector<std::int32_t> targets(tokens.size());
  for (std::int64_t row = 0; row < options.global_batch; ++row) {
    dataset->read(first_sample + row, std::span(tokens).subspan(row * sequence, sequence),
                  std::span(targets).subspan(row * sequence, sequence));
  }
  save(folder / "tokens", tokens);
  save(folder / "targets", targets);
}

void dump(const std::filesystem::path& root, const TrainOptions& options) {
  std::int64_t done = 0;
  for (const StepRecord& record : run_local_job(options)) {
    const std::filesystem::path folder = root / std::to_string(done + 1);
    save_batch(folder, options, done++ * options.global_batch);
    save(folder / "loss", std::vector{record.loss});
    for (const auto& [name, values] : record.gradients) {
      save(folder / "gradients" / name, values);
    }
    for (const auto& [name, values] : record.state) {
      save(folder / "state" / name, values);
    }
  }
}

}  // namespace
}  // namespace backstay::train

int main(int argc, char** argv) {
  try {
    if (argc != 4) {
      throw backstay::InputError("usage: dump_training FOLDER RANKS FLAGS");
    }
    backstay::train::dump(argv[1], backstay::train::parse_flags(argv[3], std::stoi(argv[2])));
    return 0;
  } catch (const std::exception& error) {
    backstay::log_error(error.what());
    return 1;
  }
}
