// The smallest client of the rank library: its state is the sum of the steps so far, which all
// ranks hold alike. Arguments: the last step, the seconds that a snapshot takes, and a step at
// which rank 1 miscounts.

#include <cstring>
#include <string>
#include <thread>

#include "base/checksum.h"
#include "runtime/rank/client.h"

namespace backstay {
namespace {

void count(rank::Client& client, const rank::Start& start, Step last, Seconds cost, Step slip) {
  std::int64_t sum = 0;
  if (!start.state.empty()) {
    std::memcpy(&sum, start.state.data(), sizeof sum);
  }
  for (Step step = start.step + 1; step <= last; step = step + 1) {
    client.exchange("a barrier");
    sum += step.value + (step == slip ? client.placement().rank.value : 0);
    const rank::Draft draft = client.acquire(step, step == last);
    if (!draft.checksums.empty()) {
      std::this_thread::sleep_for(cost);
      std::memcpy(draft.state.data(), &sum, sizeof sum);
      draft.checksums[0] = checksum(draft.state);
      client.publish(draft, cost);
    }
    client.end_step(step, static_cast<double>(sum));
  }
  client.finish(last);
}

void run(Step last, Seconds cost, Step slip) {
  rank::Client client;
  const ckpt::Layout layout{{ckpt::whole({"sum", DType::i64, {}}, 0)}, kBlockBytes};
  while (true) {
    const rank::Start start = client.join(layout, {.piece = Rank(0)});
    try {
      count(client, start, last, cost, slip);
    } catch (const rank::Interrupted&) {
      // The next generation says where to go on from.
    }
  }
}

}  // namespace
}  // namespace backstay

int main(int /*argc*/, char** argv) {
  using namespace backstay;
  run(Step(std::atoi(argv[1])), Seconds(std::atof(argv[2])), Step(std::atoi(argv[3])));
}
