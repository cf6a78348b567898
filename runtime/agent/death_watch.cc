#include "runtime/agent/death_watch.h"

#include <sys/eventfd.h>
#include <sys/wait.h>

#include <atomic>
#include <fstream>
#include <sstream>
#include <thread>

#include "runtime/rank/lifeline.h"

namespace backstay::agent {
namespace {

enum class Stage { waiting, looking, ended };

// The signal that is ending a process, or 0.
int fatal_signal_of(pid_t pid) {
  constexpr int kExitCodeField = 52;
  std::string line;
  std::getline(std::ifstream(fmt::format("/proc/{}/stat", pid)), line, '\0');
  // The second field is a name in brackets, which may hold anything.
  std::istringstream fields(line.substr(line.rfind(')') + 1));
  for (int field = 3; field < kExitCodeField; ++field) {
    fields >> line;
  }
  int status = 0;
  fields >> status;
  return WIFSIGNALED(status) ? WTERMSIG(status) : 0;
}

}  // namespace

struct DeathWatch::Shared {
  const Fd bell{checked(eventfd(0, EFD_CLOEXEC), "open", "an eventfd")};
  std::atomic<Stage> stage = Stage::waiting;
  std::atomic<int> signal = 0;
};

DeathWatch::DeathWatch(pid_t pid, std::shared_ptr<const Mapping> page)
    : shared_(std::make_shared<Shared>()) {
  // It ends with the rank. Nothing waits for it, since a rank can overwrite its lifeline.
  std::thread([pid, page = std::move(page), shared = shared_] {
    if (reinterpret_cast<rank::PulsePage*>(page->bytes().data())->lifeline.await_release()) {
      shared->stage = Stage::looking;
      shared->signal = fatal_signal_of(pid);
    }
    shared->stage = Stage::ended;
    eventfd_write(shared->bell.get(), 1);
  }).detach();
}

const Fd& DeathWatch::bell() const {
  return shared_->bell;
}

bool DeathWatch::has_ended() const {
  return shared_->stage == Stage::ended;
}

std::optional<ProcessEnd> DeathWatch::foreseen_end() const {
  const int signal = shared_->signal;
  return signal != 0 ? std::optional(ProcessEnd{signal}) : std::nullopt;
}

bool DeathWatch::is_looking() const {
  return shared_->stage == Stage::looking;
}

}  // namespace backstay::agent
