// Runs one measurement for `python -m bench` in the working folder, and prints its figures as JSON.

#include <fmt/format.h>

#include <csignal>
#include <vector>

#include "base/error.h"
#include "base/log.h"
#include "bench/ckpt/measures.h"

namespace backstay::bench {
namespace {

Figures measure(const std::vector<std::string>& words) {
  const std::string what = words.empty() ? "" : words[0];
  if (what == "disk" && words.size() == 3) {
    return measure_disk("saved", std::stoull(words[1]), std::stoll(words[2]));
  }
  if (what == "transfer" && words.size() == 3) {
    return measure_transfer(std::stoull(words[1]), std::stoi(words[2]));
  }
  if (what == "codec" && words.size() == 2) {
    return measure_codec(words[1]);
  }
  if (what == "manifest" && words.size() == 3) {
    return measure_manifest("saved", std::stoll(words[1]), words[2]);
  }
  throw InputError(
      "give disk BYTES TENSORS, transfer BYTES STREAMS, codec DIR or manifest RANKS fsdp|3d");
}

}  // namespace
}  // namespace backstay::bench

int main(int argc, char** argv) {
  std::signal(SIGPIPE, SIG_IGN);
  try {
    std::vector<std::string> fields;
    for (const auto& [name, value] : backstay::bench::measure({argv + 1, argv + argc})) {
      fields.push_back(fmt::format("\"{}\": {}", name, value));
    }
    fmt::print("{{{}}}\n", fmt::join(fields, ", "));
    return 0;
  } catch (const std::exception& error) {
    backstay::log_error(error.what());
    return static_cast<int>(backstay::exit_status_of(error));
  }
}
