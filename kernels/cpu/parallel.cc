#include "kernels/cpu/parallel.h"

#include <omp.h>

#include <algorithm>
#include <exception>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

#include "base/mapping.h"

namespace backstay::kernels::cpu {
namespace {

// The moments of rarely used weights decay to subnormals, which many x86 cores take a hundred
// times longer over.
class FlushToZero {
#if defined(__x86_64__)
 public:
  FlushToZero() { _mm_setcsr(saved_ | _MM_FLUSH_ZERO_ON); }
  ~FlushToZero() { _mm_setcsr(saved_); }

 private:
  unsigned saved_ = _mm_getcsr();
#endif
};

float* at_least(Mapping& memory, std::int64_t count) {
  if (memory.bytes().size() < count * sizeof(float)) {
    memory = Mapping::anonymous(round_up(count * sizeof(float), 2 * kMiB));
  }
  return reinterpret_cast<float*>(memory.bytes().data());
}

}  // namespace

void parallel_for(std::int64_t count, const std::function<void(std::int64_t)>& task) {
  std::exception_ptr failure;
#pragma omp parallel if (count > 1)
  {
    [[maybe_unused]] const FlushToZero flush;
    omp_set_num_threads(1);  // Lasts until the end of this region.
#pragma omp for schedule(guided) nowait
    for (std::int64_t index = 0; index < count; ++index) {
      try {
        task(index);
      } catch (...) {
#pragma omp critical
        failure = std::current_exception();
      }
    }
  }
  if (failure) {
    std::rethrow_exception(failure);
  }
}

void parallel_ranges(std::int64_t count, std::int64_t grain,
                     const std::function<void(std::int64_t, std::int64_t)>& task) {
  parallel_for(divide_up(count, grain), [&](std::int64_t index) {
    task(index * grain, std::min(count, (index + 1) * grain));
  });
}

void parallel_rows(std::int64_t rows, std::int64_t width,
                   const std::function<void(std::int64_t)>& task) {
  constexpr std::int64_t kElements = 8192;
  parallel_ranges(rows, divide_up(kElements, width), [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t row = begin; row < end; ++row) {
      task(row);
    }
  });
}

float* scratch(std::int64_t count) {
  thread_local Mapping memory;
  return at_least(memory, count);
}

float* shared_scratch(std::int64_t count) {
  thread_local Mapping memory;
  return at_least(memory, count);
}

}  // namespace backstay::kernels::cpu
