#include "runtime/agent/agent.h"

#include <poll.h>

#include <csignal>
#include <thread>
#include <utility>

#include "ckpt/open_store.h"
#include "ckpt/timed_store.h"
#include "runtime/agent/election.h"
#include "runtime/agent/gpu_health.h"
#include "runtime/agent/ranks.h"
#include "runtime/agent/sabotage.h"
#include "runtime/agent/steward.h"
#include "runtime/agent/tiers.h"
#include "runtime/coordinator/coordinator.h"
#include "runtime/coordinator/job_code.h"
#include "runtime/coordinator/streams.h"
#include "runtime/rank/gpu_index.h"

namespace backstay::agent {
namespace {

using coordinator::CoordinatorStream;

constexpr int kTickMilliseconds = 100;
// Some tools deliver one interrupt twice, to the process and to its group.
constexpr Seconds kSecondInterrupt{1};

// The threads, signals and sockets around a Steward. One thread owns all of the agent's state, and
// nothing that it does blocks. A second finds the coordinator and reads its commands.
class Agent {
 public:
  explicit Agent(const AgentOptions& options)
      : options_(options),
        signals_(listen_for_signals()),
        ranks_(options, reporter()),
        store_(ckpt::with_timeout(
            sabotage_.expose(ckpt::open_store(options.persistent_dir), ckpt::Tier::persistent),
            options.storage_timeout)),
        secret_(coordinator::Office(*store_).secret()),
        tiers_(options, *store_, secret_, sabotage_, mailbox_, reporter()),
        steward_(options, ranks_, tiers_, {reporter(), [this] { stream_->cancel(); }},
                 clock_.read()),
        election_(options, *store_, secret_),
        link_([this](const std::stop_token& stop) { keep_link(stop); }) {}

  Outcome run() {
    while (!failure_ && !steward_.outcome()) {
      wait();
      now_ = clock_.read();
      while (const auto number = signals_.next()) {
        on_signal(*number);
      }
      if (options_.deadline && now() >= *options_.deadline) {
        steward_.stop("--max-runtime is reached");
      }
      mailbox_.deliver();
      report_gpu_faults();
      ranks_.service(now_);
      if (const auto& reason = ranks_.stop_request()) {
        steward_.stop(*reason);
      }
      steward_.advance(now_);
    }
    stream_.reset();
    if (!failure_ && options_.spec.program == coordinator::Program::script) {
      await_scripts();
    }
    ranks_.signal_all(SIGKILL);
    return failure_ ? *failure_ : *steward_.outcome();
  }

 private:
  // A script that never joined may have its own way to save.
  void await_scripts() {
    const Instant deadline = now() + options_.script.shutdown_timeout;
    ranks_.ask_to_exit(stop_signal_);
    while (ranks_.any_is_exiting(now_) && now() < deadline && !failure_) {
      pollfd signalled{signals_.fd().get(), POLLIN, 0};
      poll(&signalled, 1, kTickMilliseconds);
      now_ = clock_.read();
      while (const auto number = signals_.next()) {
        on_signal(*number);
      }
    }
  }

  Reporter reporter() {
    return [this](proto::Report report) { send(std::move(report)); };
  }

  void send(proto::Report report) {
    if (report.has_heartbeat()) {
      report.mutable_heartbeat()->set_sent_at(now().time_since_epoch().count());
      *report.mutable_heartbeat()->mutable_whereabouts() = ranks_.whereabouts();
    }
    if (stream_) {
      stream_->send(std::move(report));
    }
  }

  void wait() {
    std::vector<pollfd> sources{{signals_.fd().get(), POLLIN, 0}, {mailbox_.fd().get(), POLLIN, 0}};
    for (const int socket : ranks_.sockets()) {
      sources.push_back({socket, POLLIN, 0});
    }
    poll(sources.data(), sources.size(),
         ranks_.is_pressed() ? kTickMilliseconds / 20 : kTickMilliseconds);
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
          [this, outcome = Outcome{exit_status_of(error), error.what()}] { failure_ = outcome; });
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
    mailbox_.post([this] {
      stream_.reset();
      steward_.on_link_lost(now_);
    });
    return true;
  }

  void join(std::shared_ptr<CoordinatorStream> stream, bool hosts_coordinator) {
    stream_ = std::move(stream);
    proto::Join join;
    join.set_pid(getpid());
    join.set_hosts_coordinator(hosts_coordinator);
    join.set_job(coordinator::encode_job({options_.spec, options_.billing}));
    if (options_.deadline) {
      join.set_seconds_left((*options_.deadline - now()).count());
    }
    steward_.on_link(std::move(join), now_);
  }

  void obey(const proto::Command& command) {
    if (command.has_heartbeat()) {
      // The coordinator heard this beat, and so won't miss the node before then.
      tiers_.extend_tenure(Instant(Seconds(command.heartbeat().sent_at())) +
                           coordinator::kSilenceLimit);
    } else if (command.has_inject()) {
      sabotage_.strike(command.inject(), ranks_, tiers_);
    }
    steward_.on_command(command, now_);
    if (command.has_standby()) {
      tiers_.stand_by(command.standby());
    }
  }

  // Again on every turn, until a coordinator has heard it and dismissed this agent.
  void report_gpu_faults() {
    const int count = options_.spec.ranks_per_node;
    const std::optional<Post> post = steward_.post();
    for (int index = 0; gpus_ && post && index < count; ++index) {
      const Rank rank = options_.spec.first_rank_of(post->node) + index;
      if (auto fault =
              gpus_->fault(rank::gpu_index({rank, post->nodes * count, index, options_.address}))) {
        proto::Report report;
        report.mutable_fault()->set_kind(static_cast<int>(report::FaultKind::gpu_failed));
        report.mutable_fault()->set_reason(std::move(*fault));
        return send(std::move(report));
      }
    }
  }

  void on_signal(int number) {
    if (number == SIGINT) {
      interrupted_at_ = interrupted_at_.value_or(now_);
    }
    if (number == SIGINT && now_ - *interrupted_at_ >= kSecondInterrupt) {
      failure_ = {ExitStatus::failed, "interrupted again, so the last steps were not saved"};
    } else if (number != SIGCHLD) {
      stop_signal_ = number;
      steward_.stop(signal_name(number));
    }
  }

  const AgentOptions& options_;
  Signals signals_;
  Mailbox mailbox_;
  Ranks ranks_;
  Sabotage sabotage_;
  std::unique_ptr<ckpt::Store> store_;
  ckpt::Secret secret_;
  Tiers tiers_;
  const std::unique_ptr<GpuHealth> gpus_ =
      options_.uses_gpus ? std::make_unique<GpuHealth>() : nullptr;
  WatchClock clock_;
  Instant now_;
  Steward steward_;
  std::optional<Instant> interrupted_at_;
  int stop_signal_ = SIGTERM;
  std::optional<Outcome> failure_;
  std::shared_ptr<CoordinatorStream> stream_;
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
