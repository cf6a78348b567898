#include "runtime/agent/starter.h"

#include <fcntl.h>

#include <cstdlib>
#include <utility>

#include "runtime/agent/script_starter.h"

namespace backstay::agent {
namespace {

// The trainer's processes build their model first, and then wait to be told their rank.
class Standbys final : public Starter {
 public:
  explicit Standbys(const AgentOptions& options) : options_(options) {}

  void refill(int nodes, bool for_all) override {
    if (std::exchange(nodes_, nodes) != nodes) {
      waiting_.clear();
    }
    while (std::ssize(waiting_) < (for_all ? options_.spec.ranks_per_node : 1)) {
      RankSocket socket;
      std::vector<std::string> settings = default_settings(options_);
      settings.push_back(socket.setting());
      waiting_.push_back(std::make_unique<RankProcess>(
          Process::spawn(options_.command(nodes), settings, socket.theirs),
          std::move(socket.ours)));
    }
  }

  std::unique_ptr<RankProcess> start(const rank::Placement& placement,
                                     const proto::Launch& /*launch*/) override {
    std::erase_if(waiting_,
                  [](const auto& each) { return each->has_ended() || each->is_stopped(); });
    refill(placement.ranks / options_.spec.ranks_per_node, false);
    auto process = std::move(waiting_.front());
    waiting_.erase(waiting_.begin());
    return process;
  }

 private:
  const AgentOptions& options_;
  // The size of job that they were started for.
  int nodes_ = 0;
  std::vector<std::unique_ptr<RankProcess>> waiting_;
};

// The one process that started this agent.
class Guest final : public Starter {
 public:
  explicit Guest(const Script& script)
      : process_(std::make_unique<RankProcess>(
            script.guest_pid, Fd(checked(fcntl(script.guest_socket, F_DUPFD_CLOEXEC, 0), "use",
                                         "the socket to the script")))) {}

  // It says nothing until it is assigned.
  void service() override {
    if (process_ && (process_->channel().receive() || process_->has_ended())) {
      throw Error("the script ended before its job began");
    }
  }

  std::unique_ptr<RankProcess> start(const rank::Placement& /*placement*/,
                                     const proto::Launch& /*launch*/) override {
    return std::move(process_);
  }

 private:
  std::unique_ptr<RankProcess> process_;
};

}  // namespace

std::unique_ptr<Starter> create_starter(const AgentOptions& options) {
  if (options.spec.program == coordinator::Program::guest) {
    return std::make_unique<Guest>(options.script);
  }
  return options.spec.runs_script() ? create_script_starter(options)
                                    : std::make_unique<Standbys>(options);
}

std::vector<std::string> default_settings(const AgentOptions& options) {
  std::vector<std::string> settings;
  for (const auto& [name, value] : options.environment) {
    if (std::getenv(name.c_str()) == nullptr) {
      settings.push_back(fmt::format("{}={}", name, value));
    }
  }
  return settings;
}

}  // namespace backstay::agent
