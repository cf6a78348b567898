// A client of the rank library that stands for a user's script. It has no state to speak of, its
// steps take 20 ms, and its arguments say what else it does:
//   slow-start     takes a second before it connects
//   evaluate       has rank 0 spend two seconds in a phase after steps 3 and 6
//   exit-hook      has rank 1 fail at step 5, once, and then never exit
//   raise          has rank 1 fail at step 5 every time
//   descendants    has a child and a grandchild that ignore SIGTERM, and lists them in $DESCENDANTS

#include <fmt/core.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <set>
#include <string>
#include <thread>

#include "base/checksum.h"
#include "runtime/rank/client.h"

namespace backstay {
namespace {

using namespace std::chrono_literals;
using Script = std::set<std::string>;

constexpr Step kLast(20);

void leave_descendants() {
  if (fork() == 0) {
    std::signal(SIGTERM, SIG_IGN);
    fork();
    std::ofstream(std::getenv("DESCENDANTS"), std::ios::app) << fmt::format("{}\n", getpid());
    while (true) {
      pause();
    }
  }
}

void train(rank::Client& client, Step start, const Script& script, bool is_first_process) {
  const Rank rank = client.placement().rank;
  for (Step step = start + 1; step <= kLast; step = step + 1) {
    client.mark(rank::Activity::computing);
    std::this_thread::sleep_for(20ms);
    const bool fails =
        script.contains("raise") || (script.contains("exit-hook") && is_first_process);
    if (fails && rank == Rank(1) && step == Step(5)) {
      throw Error("no such key at try {}", getpid());
    }
    if (script.contains("evaluate") && rank == Rank(0) && (step == Step(4) || step == Step(7))) {
      client.enter_phase("eval");
      std::this_thread::sleep_for(2s);
      client.leave_phase();
    }
    client.exchange("a barrier");
    const rank::Draft draft = client.acquire(step, step == kLast);
    draft.checksums[0] = checksum(draft.state);
    client.publish(draft);
    client.end_step(step, std::nullopt);
  }
  client.finish(kLast);
}

int run(const Script& script) {
  if (script.contains("slow-start")) {
    std::this_thread::sleep_for(1s);
  }
  if (script.contains("descendants")) {
    leave_descendants();
  }
  rank::Client client;
  const ckpt::Layout layout{{ckpt::whole({"zero", DType::i64, {}}, 0)}, kBlockBytes};
  std::optional<Step> born_at;
  while (true) {
    const rank::Start start = client.join(layout, {.piece = Rank(0)});
    born_at = born_at.value_or(start.step);
    try {
      train(client, start.step, script, born_at == Step(0));
    } catch (const rank::Interrupted&) {
      // The next generation says where to go on from.
    } catch (const Error& error) {
      client.fail(error);
      while (script.contains("exit-hook")) {
        pause();
      }
      return 1;
    }
  }
}

}  // namespace
}  // namespace backstay

int main(int argc, char** argv) {
  return backstay::run({argv + 1, argv + argc});
}
