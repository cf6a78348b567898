#include "runtime/agent/agent.h"

#include <poll.h>

#include <csignal>
#include <thread>
#include <utility>

#include "ckpt/open_store.h"
#include "ckpt/wire.h"
#include "runtime/agent/election.h"
#include "runtime/agent/gpu_health.h"
#include "runtime/agent/tiers.h"
#include "runtime/coordinator/coordinator.h"
#include "runtime/coordinator/streams.h"
#include "runtime/rank/gpu_index.h"

namespace backstay::agent {
namespace {

using coordinator::CoordinatorStream;

constexpr int kTickMilliseconds = 100;
constexpr Seconds kHeartbeatPeriod{0.5};
// Some tools deliver one interrupt twice, to the process and to its group.
constexpr Seconds kSecondInterrupt{1};

// One thread owns all of the agent's state, and nothing that it does blocks. A second finds the
// coordinator and reads its commands.
class Agent {
 public:
  explicit Agent(const AgentOptions& options)
      : options_(options),
        signals_(listen_for_signals()),
        ranks_(options, reporter()),
        store_(ckpt::open_store(options.persistent_dir, options.storage_timeout)),
        secret_(coordinator::Office(*store_).secret()),
        tiers_(options, *store_, secret_, mailbox_, reporter()),
        node_(options.node),
        lost_node_(options.replaces),
        lost_at_(now()),
        election_(options, *store_, secret_),
        link_([this](const std::stop_token& stop) { keep_link(stop); }) {}

  Outcome run() {
    while (!outcome_) {
      wait();
      now_ = clock_.read();
      while (const auto number = signals_.next()) {
        on_signal(*number);
      }
      if (options_.deadline && now() >= *options_.deadline) {
        stop("--max-runtime is reached");
      }
      mailbox_.deliver();
      report_gpu_faults();
      ranks_.service(now_);
      answer_when_certain();
      keep_heartbeat();
    }
    stream_.reset();
    ranks_.kill_all();
    outcome_->as_spare = !node_ && outcome_->status == ExitStatus::requeue;
    return *outcome_;
  }

 private:
  Reporter reporter() {
    return [this](proto::Report report) { send(std::move(report)); };
  }

  void send(proto::Report report) {
    if (stream_) {
      stream_->send(std::move(report));
    }
  }

  void wait() {
    std::vector<pollfd> sources{{signals_.fd().get(), POLLIN, 0}, {mailbox_.fd().get(), POLLIN, 0}};
    for (const int socket : ranks_.sockets()) {
      sources.push_back({socket, POLLIN, 0});
    }
    poll(sources.data(), sources.size(), kTickMilliseconds);
  }

  // On the link's thread.
  void keep_link(const std::stop_token& stop) {
    try {
      while (const auto endpoint = election_.find(stop)) {
        const std::shared_ptr stream = CoordinatorStream::open(*endpoint, secret_);
        if (stream && !attend(stream, stop)) {
          return;
        }
      }
    } catch (const std::exception& error) {
      mailbox_.post(
          [this, outcome = Outcome{exit_status_of(error), error.what()}] { outcome_ = outcome; });
    }
  }

  // On the link's thread. Returns false if the job is over.
  bool attend(const std::shared_ptr<CoordinatorStream>& stream, const std::stop_token& stop) {
    const std::stop_callback hang_up(stop, [&] { stream->cancel(); });
    election_.note_joined();
    mailbox_.post([this, stream, hosts = election_.hosts_coordinator()] { join(stream, hosts); });
    while (auto command = stream->receive()) {
      const bool last = command->has_exit();
      mailbox_.post([this, command = std::move(*command)] { obey(command); });
      if (last) {
        stream->cancel();
        return false;
      }
    }
    mailbox_.post([this] { on_link_lost(); });
    return true;
  }

  void join(std::shared_ptr<CoordinatorStream> stream, bool hosts_coordinator) {
    stream_ = std::move(stream);
    last_heard_ = now_;
    proto::Report report;
    proto::Join& join = *report.mutable_join();
    join.set_host(host_name());
    join.set_pid(getpid());
    join.set_address(tiers_.address());
    join.set_hosts_coordinator(hosts_coordinator);
    const auto terms = coordinator::terms_of(options_.spec);
    join.mutable_terms()->insert(terms.begin(), terms.end());
    if (node_) {
      join.set_node(node_->value);
    }
    if (lineage_) {
      *join.mutable_lineage() = *lineage_;
      join.set_highest_step(ranks_.completed().value);
    }
    if (lost_node_) {
      join.set_lost_node(lost_node_->value);
      join.set_seconds_since_loss((now() - lost_at_).count());
    }
    tiers_.list_disk(*join.mutable_on_disk());
    send(std::move(report));
    send_stop();
  }

  // The ranks train on if they can. The next coordinator will open a new generation.
  void on_link_lost() {
    stream_.reset();
    unanswered_attempt_.reset();
    tiers_.cancel_all();
    if (coordinator_node_ && coordinator_node_ != node_) {
      lost_node_ = std::exchange(coordinator_node_, std::nullopt);
      const Seconds silence = now_ - last_heard_;
      lost_at_ = now() - (silence >= coordinator::kSilenceLimit ? silence : Seconds());
    }
  }

  void obey(const proto::Command& command) {
    last_heard_ = now_;
    switch (command.command_case()) {
      case proto::Command::kStandby:
        return become(std::nullopt);
      case proto::Command::kPrepare:
        return prepare(command.prepare());
      case proto::Command::kRestore:
        return restore(command.restore());
      case proto::Command::kResume:
        return resume(command.resume());
      case proto::Command::kExchanged: {
        const auto& values = command.exchanged().values();
        return ranks_.broadcast(rank::Exchanged{{values.begin(), values.end()}});
      }
      case proto::Command::kHold:
        return tiers_.holds().hold(command.hold());
      case proto::Command::kRelease:
        return tiers_.holds().release(command.release().lane());
      case proto::Command::kCopy:
        return tiers_.copy(command.copy());
      case proto::Command::kCancel:
        return tiers_.cancel(command.cancel().tier());
      case proto::Command::kCommit:
        return tiers_.commit(command.commit());
      case proto::Command::kInject:
        return inject(command.inject());
      case proto::Command::kPace:
        return ranks_.broadcast(
            rank::Pace{command.pace().stride(), Step(command.pace().next_review())});
      case proto::Command::kProceed:
        return ranks_.broadcast(rank::Proceed{});
      case proto::Command::kHalt:
        return ranks_.halt();
      case proto::Command::kExit:
        outcome_ = {static_cast<ExitStatus>(command.exit().status()), command.exit().message()};
        return;
      case proto::Command::kHeartbeat:
      case proto::Command::COMMAND_NOT_SET:
        return;
    }
  }

  // Another node's ranks and slots are of no use.
  void become(std::optional<Node> node) {
    if (std::exchange(node_, node) != node) {
      ranks_.stand_by();
      tiers_.forget();
      lineage_.reset();
    }
  }

  void prepare(const proto::Prepare& order) {
    become(Node(order.node()));
    tiers_.cancel_restore();
    ranks_.prepare(*node_, now_);
    unanswered_attempt_ = order.attempt();
  }

  void restore(const proto::Restore& order) {
    start_ =
        order.has_checkpoint() ? std::optional(ckpt::from_proto(order.checkpoint())) : std::nullopt;
    tiers_.restore(order, ranks_.declarations());
  }

  void resume(const proto::Resume& order) {
    lineage_ = order.lineage();
    lost_node_.reset();
    coordinator_node_ =
        order.has_coordinator_node() ? std::optional(Node(order.coordinator_node())) : std::nullopt;
    tiers_.resume(ckpt::from_proto(order.lineage()));
    ranks_.resume(order, start_, tiers_.own_slots(), now_);
  }

  // These cause the real fault, and leave its detection to the usual means.
  void inject(const proto::Inject& order) {
    const auto kind = static_cast<report::FaultKind>(order.kind());
    if (kind == report::FaultKind::node_lost) {
      tiers_.wipe_disk();
      ranks_.kill_all();
      kill(getpid(), SIGKILL);
    }
    ranks_.signal(Rank(order.rank()), kind == report::FaultKind::rank_hung ? SIGSTOP : SIGKILL);
  }

  void answer_when_certain() {
    for (proto::Held& held : tiers_.holds().answers(ranks_.completed(), ranks_.settled())) {
      proto::Report report;
      *report.mutable_held() = std::move(held);
      send(std::move(report));
    }
    if (unanswered_attempt_ && ranks_.all_parked() && !tiers_.restoring()) {
      proto::Report report;
      proto::Ready& ready = *report.mutable_ready();
      ready.set_attempt(*std::exchange(unanswered_attempt_, std::nullopt));
      ready.set_memory_budget(options_.memory_budget);
      for (const Declaration& rank : ranks_.declarations()) {
        ready.set_state_bytes(ready.state_bytes() + rank.layout->bytes);
        proto::Ready::Role& role = *ready.add_roles();
        role.set_piece(rank.piece.value);
        role.set_group(rank.group);
      }
      tiers_.list_memory(ready);
      tiers_.list_disk(*ready.mutable_on_disk());
      send(std::move(report));
    }
  }

  // Again on every turn, until a coordinator has heard it and dismissed this agent.
  void report_gpu_faults() {
    const coordinator::JobSpec& spec = options_.spec;
    for (int index = 0; gpus_ && node_ && index < spec.ranks_per_node; ++index) {
      const Rank rank = spec.first_rank_of(*node_) + index;
      if (auto fault =
              gpus_->fault(rank::gpu_index({rank, spec.ranks(), index, options_.address}))) {
        proto::Report report;
        report.mutable_fault()->set_kind(static_cast<int>(report::FaultKind::gpu_failed));
        report.mutable_fault()->set_reason(std::move(*fault));
        return send(std::move(report));
      }
    }
  }

  void keep_heartbeat() {
    if (stream_ && now_ - last_heard_ > coordinator::kSilenceLimit) {
      stream_->cancel();
    } else if (now_ - last_beat_ >= kHeartbeatPeriod) {
      last_beat_ = now_;
      proto::Report report;
      report.mutable_heartbeat();
      send(std::move(report));
    }
  }

  void on_signal(int number) {
    if (number == SIGCHLD) {
      return;
    }
    if (number == SIGINT && stop_reason_ && now_ - stop_asked_at_ >= kSecondInterrupt) {
      outcome_ = {ExitStatus::failed, "interrupted again, so the last steps were not saved"};
    } else {
      stop(signal_name(number));
    }
  }

  void stop(std::string reason) {
    if (!stream_ && !lineage_) {
      outcome_ = {ExitStatus::requeue};
    } else if (!stop_reason_) {
      stop_reason_ = std::move(reason);
      stop_asked_at_ = now_;
      send_stop();
    }
  }

  void send_stop() {
    if (stop_reason_) {
      proto::Report report;
      report.mutable_stop()->set_reason(*stop_reason_);
      send(std::move(report));
    }
  }

  const AgentOptions& options_;
  Signals signals_;
  Mailbox mailbox_;
  Ranks ranks_;
  std::unique_ptr<ckpt::Store> store_;
  ckpt::Secret secret_;
  Tiers tiers_;
  const std::unique_ptr<GpuHealth> gpus_ =
      options_.uses_gpus ? std::make_unique<GpuHealth>() : nullptr;
  WatchClock clock_;
  Instant now_;

  std::optional<Node> node_;
  // Set once this agent has been `node_` in a generation.
  std::optional<proto::Lineage> lineage_;
  std::optional<ckpt::CheckpointId> start_;
  std::optional<std::int64_t> unanswered_attempt_;
  std::optional<Node> coordinator_node_;
  std::optional<Node> lost_node_;
  Instant lost_at_;
  std::optional<std::string> stop_reason_;
  Instant stop_asked_at_;
  std::optional<Outcome> outcome_;

  std::shared_ptr<CoordinatorStream> stream_;
  Instant last_heard_;
  Instant last_beat_;
  Election election_;
  std::jthread link_;
};

}  // namespace

Signals listen_for_signals() {
  // Under nohup, a hang-up means nothing.
  struct sigaction hang_up {};
  sigaction(SIGHUP, nullptr, &hang_up);
  return Signals(
      {SIGCHLD, SIGINT, SIGTERM, SIGUSR1, hang_up.sa_handler == SIG_IGN ? SIGTERM : SIGHUP});
}

Outcome run_agent(const AgentOptions& options) {
  try {
    return Agent(options).run();
  } catch (const std::exception& error) {
    return {exit_status_of(error), error.what()};
  }
}

}  // namespace backstay::agent
