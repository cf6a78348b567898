#pragma once

#include <future>
#include <vector>

namespace backstay {

// The results of `work(0)` to `work(count - 1)`, the first on this thread and each other on its
// own. If any throws, all have ended before this does.
template <class Work>
auto in_parallel(int count, Work work) {
  using Result = decltype(work(0));
  std::vector<std::future<Result>> futures;
  futures.reserve(count);
  for (int index = 0; index < count; ++index) {
    futures.push_back(
        std::async(index == 0 ? std::launch::deferred : std::launch::async, work, index));
  }
  std::vector<Result> results;
  results.reserve(count);
  for (auto& future : futures) {
    results.push_back(future.get());
  }
  return results;
}

}  // namespace backstay
