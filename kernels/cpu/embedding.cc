#include "kernels/cpu/parallel.h"
#include "kernels/cpu/run.h"

namespace backstay::kernels::cpu {

void run(const Embed& op) {
  parallel_rows(op.rows, op.width, [&](std::int64_t row) {
    copy(op.table + op.tokens[row] * op.width, op.out + row * op.width, op.width);
  });
}

// Tokens repeat, so tasks divide the columns and each adds the rows in order.
void run(const EmbedBackward& op) {
  constexpr std::int64_t kColumns = 128;
  const Embed& forward = op.forward;
  parallel_ranges(forward.width, kColumns, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t row = 0; row < forward.rows; ++row) {
      add(op.out_gradient + (row * forward.width + begin),
          op.table_gradient + (forward.tokens[row] * forward.width + begin), end - begin);
    }
  });
}

}  // namespace backstay::kernels::cpu
