#pragma once

#include <cstdint>
#include <functional>

namespace backstay::kernels::cpu {

// Calls task(0) to task(count - 1) on the OpenMP threads, in any order, and rethrows what one of
// them threw. Inside a task, libraries see one thread and subnormal results are flushed to zero.
// Results are independent of the number of threads as long as the division into tasks is.
void parallel_for(std::int64_t count, const std::function<void(std::int64_t)>& task);

// Calls task(begin, end) for each run of `grain` indices below `count`; the last may be shorter.
void parallel_ranges(std::int64_t count, std::int64_t grain,
                     const std::function<void(std::int64_t, std::int64_t)>& task);

// Calls task(row) for each row, in runs long enough to be worth a thread's while.
void parallel_rows(std::int64_t rows, std::int64_t width,
                   const std::function<void(std::int64_t)>& task);

// The calling thread's working memory: aligned for vectors, with any contents, and valid until
// the thread asks again.
float* scratch(std::int64_t count);
// More of the same, for what the calling thread shares with its tasks, which may use scratch().
float* shared_scratch(std::int64_t count);

}  // namespace backstay::kernels::cpu
