#include "runtime/agent/script_starter.h"

#include <csignal>
#include <list>
#include <utility>

#include "base/log.h"
#include "base/visible_gpus.h"
#include "runtime/agent/log_relay.h"
#include "runtime/agent/warm_host.h"

namespace backstay::agent {
namespace {

// By then a launch's ranks are past their start, which forking or ending a copy would slow.
constexpr Seconds kRefillDelay{2};

// The `index`th of the GPUs that we can see.
std::string visible_gpu(int index) {
  const auto visible = visible_gpus();
  if (!visible) {
    return std::to_string(index);
  }
  return index < std::ssize(*visible) ? (*visible)[index] : "";
}

class ScriptStarter final : public Starter {
 public:
  explicit ScriptStarter(const AgentOptions& options)
      : options_(options), script_(options.script), relay_(options.script.logs, script_.role) {
    if (!script_.warm_host.empty()) {
      host_.emplace(script_.warm_host, default_settings(options));
    }
  }

  void service() override {
    old_stores_.remove_if([](OldStore& store) {
      if (now() - store.since >= kRefillDelay) {
        store.process.signal(SIGKILL);
      }
      return store.process.ended().has_value();
    });
    if (!host_) {
      return;
    }
    host_->service();
    if (!host_->refusal().empty()) {
      log_note("ranks start cold: " + host_->refusal());
      host_.reset();
    } else if (!started_at_ || now() - *started_at_ >= kRefillDelay) {
      host_->keep(copies_for_a_launch());
    }
  }

  std::vector<int> sockets() const override {
    return host_ ? host_->sockets() : std::vector<int>();
  }

  void refill(int /*nodes*/, bool for_all) override {
    if (for_all) {
      started_at_.reset();
      service();
    }
  }

  bool is_ready() const override { return !host_ || host_->available() >= copies_for_a_launch(); }

  proto::Rendezvous open_rendezvous() override {
    const Fd listener = listen_on({options_.address, 0});
    proto::Rendezvous rendezvous;
    rendezvous.set_host(options_.address);
    rendezvous.set_port(local_endpoint(listener).port);
    rendezvous.set_hosted(host_.has_value());
    if (host_) {
      store_.emplace(host_->take()).become_store(listener);
      started_at_ = now();
    }
    return rendezvous;
  }

  void close_rendezvous() override {
    if (store_) {
      store_->process.signal(SIGSTOP);
      old_stores_.push_back({std::move(store_->process), now()});
      store_.reset();
    }
  }

  std::unique_ptr<RankProcess> start(const rank::Placement& placement,
                                     const proto::Launch& launch) override {
    const int per_node = options_.spec.ranks_per_node;
    const Task task = script_.task.value_or(
        Task{0, 1, static_cast<int>(placement.rank.value / per_node), placement.ranks / per_node});
    const int local_rank = task.local_id * per_node + placement.local_rank;
    const auto folder = absolute(options_.job_dir) / fmt::format("attempt_{}", launch.restarts());
    const Outputs outputs = relay_.open(folder, placement.rank, local_rank);
    RankSocket socket;
    std::vector<std::string> settings = settings_for(placement, task, local_rank, launch);
    settings.push_back(socket.setting());
    settings.push_back(
        fmt::format("TORCHELASTIC_ERROR_FILE={}/{}/error.json", folder.native(), placement.rank));
    std::vector<std::string> leading;
    if (script_.local_rank_at) {
      leading.push_back(fmt::format("--local-rank={}", local_rank));
    }
    started_at_ = now();
    if (host_ && host_->available() > 0) {
      WarmHost::Copy copy = host_->take();
      copy.become_rank(settings, leading, socket.theirs, outputs);
      return std::make_unique<RankProcess>(std::move(copy.process), std::move(socket.ours),
                                           std::move(copy.channel));
    }
    std::vector<std::string> command = options_.command(placement.ranks / per_node);
    command.insert(command.begin() + script_.local_rank_at.value_or(0), leading.begin(),
                   leading.end());
    return std::make_unique<RankProcess>(
        Process::spawn(command, settings, socket.theirs, Process::Terminal::none, outputs),
        std::move(socket.ours));
  }

 private:
  // Stopped, and yet to be killed.
  struct OldStore {
    Process process;
    Instant since;
  };

  // One may have to be the store.
  int copies_for_a_launch() const { return options_.spec.ranks_per_node + 1; }

  std::vector<std::string> settings_for(const rank::Placement& placement, const Task& task,
                                        int local_rank, const proto::Launch& launch) const {
    std::vector<std::string> settings = default_settings(options_);
    const auto set = [&](const char* name, const auto& value) {
      settings.push_back(fmt::format("{}={}", name, value));
    };
    set("RANK", placement.rank);
    set("ROLE_RANK", placement.rank);
    set("LOCAL_RANK", script_.virtual_local_rank ? 0 : local_rank);
    set("GROUP_RANK", task.host);
    set("ROLE_NAME", script_.role);
    set("WORLD_SIZE", placement.ranks);
    set("ROLE_WORLD_SIZE", placement.ranks);
    set("LOCAL_WORLD_SIZE", task.on_host * options_.spec.ranks_per_node);
    set("GROUP_WORLD_SIZE", task.hosts);
    set("MASTER_ADDR", launch.rendezvous().host());
    set("MASTER_PORT", launch.rendezvous().port());
    set("TORCHELASTIC_USE_AGENT_STORE", launch.rendezvous().hosted() ? "True" : "False");
    set("TORCHELASTIC_RESTART_COUNT", launch.restarts());
    set("TORCHELASTIC_MAX_RESTARTS", options_.spec.max_restarts);
    set("TORCHELASTIC_RUN_ID", script_.run_id);
    if (script_.virtual_local_rank) {
      set(kVisibleGpusVariable, visible_gpu(local_rank));
    }
    return settings;
  }

  const AgentOptions& options_;
  const Script& script_;
  LogRelay relay_;
  std::optional<WarmHost> host_;
  std::optional<WarmHost::Copy> store_;
  std::list<OldStore> old_stores_;
  std::optional<Instant> started_at_;
};

}  // namespace

std::unique_ptr<Starter> create_script_starter(const AgentOptions& options) {
  return std::make_unique<ScriptStarter>(options);
}

}  // namespace backstay::agent
