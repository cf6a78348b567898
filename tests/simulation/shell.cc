#include "tests/simulation/shell.h"

#include "base/overloaded.h"
#include "tests/simulation/trace.h"

namespace backstay::simulation {
namespace {

using coordinator::Actions;
using coordinator::AgentId;

constexpr Seconds kFarewell{2};

std::optional<Moment> moment_of(const proto::Command& command) {
  switch (command.command_case()) {
    case proto::Command::kPrepare:
      return Moment::preparing;
    case proto::Command::kRestore:
      return Moment::restoring;
    case proto::Command::kResume:
      return Moment::resuming;
    case proto::Command::kCommit:
    case proto::Command::kHalt:
      return Moment::committing;
    default:
      return std::nullopt;
  }
}

}  // namespace

Shell::Shell(World& world, Host& host)
    : world_(world),
      process_{host},
      lease_(world.loop, process_),
      store_work_(world.loop, process_) {}

Task<bool> Shell::take_office(Store::Lease seen) {
  using coordinator::Predecessor;
  Store& store = world_.store;
  bool goes_on = co_await store.reach(process_);
  goes_on = goes_on && store.take(seen.epoch, {&process_, this});
  epoch_ = seen.epoch + 1;
  if (goes_on) {
    world_.referee.on_office_taken(epoch_, process_);
    world_.on_moment(Moment::joining, process_.host);
    goes_on = co_await holds_office();
  }
  if (!goes_on) {
    kill();
    co_return false;
  }
  const std::vector<ckpt::Entry> entries = store.disk.list();
  stored_ = ckpt::heads_of(entries);
  marked_committed_ = store.marked_committed = store.marked_committed || !stored_.empty();
  const auto in_order = epoch_ > 1 ? Predecessor::concluded : Predecessor::none;
  coordinator_.emplace(
      world_.scenario.spec,
      coordinator::Inheritance{Store::base_of(epoch_), entries, marked_committed_, store.injected,
                               seen.vacant() ? in_order : Predecessor::vanished, Generation(),
                               store.history()},
      time());
  world_.referee.on_inheritance(epoch_);
  renewed_at_ = world_.loop.now();
  attend();
  tick();
  co_return true;
}

Stream& Shell::accept(const Process& client) {
  Stream& stream = world_.streams.emplace_back(world_.network, client, process_);
  last_agent_ = last_agent_ + 1;
  streams_[last_agent_] = &stream;
  stream.reports.on_message = [this, agent = last_agent_](std::optional<proto::Report> report) {
    hear(agent, std::move(report));
  };
  return stream;
}

Task<> Shell::leave() {
  Loop& loop = world_.loop;
  leaving_ = true;
  for (const Instant end = loop.now() + kFarewell;
       closed_ && !streams_.empty() && loop.now() < end;) {
    co_await loop.sleep(process_, kTick);
  }
  for (const auto& [agent, stream] : streams_) {
    stream->commands.close();
  }
  depose();
  while (store_work_.backlog() > 0) {
    co_await loop.sleep(process_, kTick);
  }
  if (closed_) {
    const bool reached = co_await world_.store.reach(process_);
    if (reached) {
      world_.store.resign(epoch_);
    }
  }
  kill();
}

void Shell::kill() {
  process_.alive = false;
  depose();
}

void Shell::depose() {
  deposed_ = true;
  for (const auto& [agent, stream] : std::exchange(streams_, {})) {
    stream->cancel_from_server();
  }
}

void Shell::tick() {
  if (deposed_ || leaving_) {
    return;
  }
  if (lease_.backlog() == 0 && world_.loop.now() - renewed_at_ >= coordinator::kLeaseRenewal) {
    lease_.post(renew_lease(false));
  }
  if (is_attentive()) {
    carry_out(coordinator_->on_tick(time()));
  }
  world_.loop.after(process_, kTick, [this] { tick(); });
}

void Shell::hear(AgentId agent, std::optional<proto::Report> report) {
  if (deposed_) {
    return;
  }
  if (!is_attentive()) {
    inputs_.emplace_back([this, agent, report](Instant) {
      hear(agent, report);
      return Actions();
    });
    return;
  }
  if (!report) {
    world_.referee.on_gone(epoch_, agent);
    streams_.erase(agent);
    return carry_out(coordinator_->on_disconnect(agent, time()));
  }
  if (!report->has_heartbeat() && streams_.contains(agent)) {
    const Process& client = streams_.at(agent)->client;
    if (world_.loop.tracing()) {
      world_.loop.trace(process_.host, "  <- {}: {}", client.host.name, describe(*report));
    }
    world_.referee.on_report(epoch_, agent, client, *report);
  }
  carry_out(coordinator_->on_report(agent, *report, time()));
}

void Shell::give(Input input) {
  if (is_attentive()) {
    carry_out(input(time()));
  } else {
    inputs_.push_back(std::move(input));
  }
}

// After a pause, it looks at the lease before it decides anything.
bool Shell::is_attentive() {
  Loop& loop = world_.loop;
  if (!looking_ && loop.now() - last_awake_ > coordinator::kLeaseLapse / 2) {
    looking_ = true;
    coordinator_->on_pause(time());
    lease_.post(renew_lease(true));
    loop.after(process_, kFarewell, [this] { attend(); });
  }
  last_awake_ = loop.now();
  return !looking_ && !deposed_;
}

void Shell::attend() {
  looking_ = false;
  last_awake_ = world_.loop.now();
  for (Input& input : std::exchange(inputs_, {})) {
    give(std::move(input));
  }
}

void Shell::carry_out(Actions actions) {
  const Overloaded act{
      [this](const coordinator::Send& order) { send(order); },
      [this](const coordinator::Disconnect& order) {
        world_.referee.on_dropped(epoch_, order.agent);
        if (streams_.contains(order.agent)) {
          streams_.at(order.agent)->cancel_from_server();
        }
      },
      [this](const report::Event& event) { announce(event); },
      [this](coordinator::WriteManifest& order) { in_store(commit(std::move(order))); },
      [this](const coordinator::Discard& order) { in_store(discard(order.checkpoint)); },
      [this](const coordinator::MarkInjected& order) { in_store(mark_injected(order)); },
      [this](const coordinator::RecordRollback& order) {
        world_.on_moment(Moment::rolling_back, process_.host);
        in_store(record(order));
      },
      [this](const coordinator::ConfirmOffice& order) {
        ticket_ = order.ticket;
        if (lease_.backlog() < 2) {
          lease_.post(renew_lease(false));
        }
      },
      [this](coordinator::Abdicate) {
        abdicated_ = true;
        depose();
      },
      [this](coordinator::Die) { world_.kill(process_.host); },
      [this](const coordinator::Close& order) {
        if (!std::exchange(closed_, true)) {
          world_.referee.on_close(epoch_, order.exit);
        }
      },
  };
  for (coordinator::Action& action : actions) {
    if (!deposed_) {
      std::visit(act, action);
    }
  }
}

void Shell::send(const coordinator::Send& order) {
  std::vector<std::string> names;
  for (const AgentId agent : order.to) {
    if (const auto stream = streams_.find(agent); stream != streams_.end()) {
      stream->second->commands.send(order.command);
      if (world_.loop.tracing()) {
        names.push_back(stream->second->client.host.name);
      }
    }
  }
  if (order.command.has_heartbeat()) {
    return;
  }
  if (world_.loop.tracing()) {
    world_.loop.trace(process_.host, "  -> {}: {}", fmt::join(names, " "), describe(order.command));
  }
  world_.referee.on_send(epoch_, order);
  if (const auto moment = moment_of(order.command)) {
    world_.on_moment(*moment, process_.host);
  }
}

void Shell::announce(const report::Event& event) {
  if (world_.loop.tracing()) {
    world_.loop.trace(process_.host, "{}", describe(event));
  }
  world_.referee.on_event(epoch_, event);
  const auto* commit = std::get_if<report::Committed>(&event);
  if (commit != nullptr && commit->tier == ckpt::Tier::local && !marked_committed_ &&
      !std::exchange(marking_, true)) {
    in_store(mark_committed());
  }
}

}  // namespace backstay::simulation
