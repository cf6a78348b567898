#include "tests/simulation/agent.h"

namespace backstay::simulation {
namespace {

agent::AgentOptions options_for(const Scenario& scenario, const Host& host,
                                std::optional<Node> node) {
  agent::AgentOptions options;
  options.spec = scenario.spec;
  options.host = host.name;
  options.node = node;
  return options;
}

}  // namespace

Agent::Agent(World& world, Host& host, std::optional<Node> node, std::function<void()> on_exit)
    : world_(world),
      process_{host},
      on_exit_(std::move(on_exit)),
      options_(options_for(world.scenario, host, node)),
      tiers_(world, process_, [this](proto::Report report) { send(std::move(report)); }),
      ranks_(
          world, host, tiers_, [this](proto::Report report) { send(std::move(report)); },
          [this](const auto& work) { turn(work); }),
      steward_(options_, ranks_, tiers_,
               {[this](proto::Report report) { send(std::move(report)); },
                [this] { stream_->cancel_from_client(); }},
               clock_.read(world.loop.now())),
      election_(world, process_) {
  world.loop.trace(host, "starts an agent");
  world.loop.spawn(attend());
  world.loop.after(process_, kTick, [this] { tick(); });
}

void Agent::turn(const std::function<void(Instant)>& work) {
  const Instant now = clock_.read(world_.loop.now());
  work(now);
  if (gpu_failed_ && steward_.post()) {
    proto::Report report;
    report.mutable_fault()->set_kind(static_cast<int>(report::FaultKind::gpu_failed));
    report.mutable_fault()->set_reason("lost a GPU");
    send(std::move(report));
  }
  ranks_.service(now);
  steward_.advance(now);
  if (steward_.outcome()) {
    exit();
  }
}

void Agent::tick() {
  turn([](Instant) {});
  world_.loop.after(process_, kTick, [this] { tick(); });
}

void Agent::send(proto::Report report) {
  if (report.has_heartbeat()) {
    report.mutable_heartbeat()->set_sent_at(world_.loop.now().time_since_epoch().count());
  }
  if (stream_ != nullptr) {
    stream_->reports.send(std::move(report));
  }
}

Task<> Agent::attend() {
  const Instant began = world_.loop.now();
  stream_ = co_await election_.connect();
  if (stream_ == nullptr) {
    world_.referee.on_no_coordinator(process_.host, began);
    exit();
    co_return;
  }
  stream_->commands.on_message = [this](std::optional<proto::Command> command) {
    if (command) {
      return turn([this, &command](Instant now) { obey(*command, now); });
    }
    world_.loop.trace(process_.host, "loses its stream");
    stream_ = nullptr;
    turn([this](Instant now) { steward_.on_link_lost(now); });
    world_.loop.spawn(attend());
  };
  proto::Join join;
  join.set_hosts_coordinator(election_.shell() != nullptr);
  turn([&](Instant now) { steward_.on_link(join, now); });
}

void Agent::obey(const proto::Command& command, Instant now) {
  if (command.has_heartbeat()) {
    tiers_.extend_tenure(Instant(Seconds(command.heartbeat().sent_at())) +
                         coordinator::kSilenceLimit);
  } else if (command.has_inject()) {
    ranks_.afflict(command.inject().rank(), Ranks::Ailment::killed, now);
  }
  steward_.on_command(command, now);
}

void Agent::exit() {
  world_.loop.trace(process_.host, "exits");
  end_process();
  if (Shell* shell = election_.shell()) {
    world_.loop.spawn(shell->leave());
  }
  on_exit_();
}

void Agent::kill() {
  const bool vanishes = !process_.host.powered;
  if (Shell* shell = election_.shell(); shell != nullptr && shell->process().alive) {
    shell->process().vanished = vanishes;
    shell->kill();
  }
  if (process_.alive && vanishes) {
    process_.vanished = true;
    ranks_.vanish();
  }
  if (process_.alive) {
    end_process();
  }
}

void Agent::end_process() {
  process_.alive = false;
  ranks_.stand_by();
  world_.referee.on_death(process_.host);
  if (stream_ != nullptr) {
    stream_->cancel_from_client();
  }
}

void Agent::stop() {
  world_.loop.after(process_, {}, [this] { turn([this](Instant) { steward_.stop("SIGTERM"); }); });
}

void Agent::afflict_rank(std::int64_t rank, Ranks::Ailment ailment) {
  world_.loop.after(process_, {}, [this, rank, ailment] {
    turn([&](Instant now) { ranks_.afflict(rank, ailment, now); });
  });
}

void Agent::break_stream() {
  if (stream_ != nullptr) {
    stream_->reports.abort();
    stream_->commands.abort();
  }
}

void Agent::stall_stream(Instant until) {
  if (stream_ != nullptr && world_.loop.random.chance(0.5)) {
    stream_->reports.stall(until);
  } else if (stream_ != nullptr) {
    stream_->commands.stall(until);
  }
}

}  // namespace backstay::simulation
