#include "tests/simulation/operator.h"

#include "ckpt/wire.h"
#include "tests/simulation/election.h"

namespace backstay::simulation {
namespace {

using Probe = Network::Probe;

constexpr Seconds kPatienceForAnswer{20};
constexpr Seconds kFailover{2};

enum class Answer { done, refused, not_running, later };

Task<Answer> send(World& world, Shell& shell, proto::Request request) {
  Stream& stream = shell.accept(world.nature);
  Bell bell(world.loop, world.nature);
  std::optional<Answer> answer;
  stream.commands.on_message = [&](std::optional<proto::Command> command) {
    const auto status = command ? ExitStatus{command->exit().status()} : ExitStatus::requeue;
    const Answer verdict = status == ExitStatus::finished ? Answer::done : Answer::refused;
    answer = answer.value_or(status == ExitStatus::requeue ? Answer::later : verdict);
    bell.ring();
  };
  proto::Report report;
  *report.mutable_request() = std::move(request);
  stream.reports.send(std::move(report));
  co_await bell;
  stream.commands.on_message = [](const auto&) {};
  stream.cancel_from_client();
  co_return *answer;
}

// `seen` is the epoch of its last look.
Task<Answer> ask(World& world, proto::Request request, std::int64_t& seen) {
  Loop& loop = world.loop;
  agent::Candidacy watch;
  std::optional<Instant> dead_since;
  for (const Instant deadline = loop.now() + kPatienceForAnswer; loop.now() < deadline;) {
    const Store::Lease lease = world.store.lease();
    const Store::Door door = world.store.door();
    seen = lease.epoch;
    Probe found = Probe::silent;
    if (door.process != nullptr) {
      found = co_await knock(world, world.nature, door);
    }
    dead_since =
        found == Probe::refused ? dead_since.value_or(loop.now()) : std::optional<Instant>();
    const bool is_open = watch.is_open(lease, loop.now());
    if (found == Probe::listening && !lease.vacant() && door.shell != nullptr &&
        door.shell->in_office()) {
      const Answer answer = co_await send(world, *door.shell, request);
      if (answer != Answer::later) {
        co_return answer;
      }
    } else if (is_open || (dead_since && loop.now() - *dead_since >= kFailover)) {
      co_return Answer::not_running;
    }
    co_await loop.sleep(world.nature, kTick);
  }
  co_return Answer::refused;
}

Task<Answer> roll_back_at_rest(World& world, proto::Request::RollBack request, std::int64_t seen) {
  Store& store = world.store;
  Process& process = world.commands.emplace_back(Process{world.outside});
  // The operator runs on through a pause of the job's hosts, and may take a live job for dead.
  if (const Process* holder = store.door().process; holder != nullptr && holder->alive) {
    world.referee.on_harm();
    world.referee.on_trouble(holder->host);
  }
  if (!store.take(seen, {&process})) {
    co_return Answer::later;
  }
  const std::int64_t epoch = seen + 1;
  world.referee.on_office_taken(epoch, process);
  co_await store.reach(process);
  const ckpt::ManifestHead target = ckpt::from_proto(request.target());
  const coordinator::RecordRollback order{
      store.history().plan_return(Store::base_of(epoch) + 1, target, request.amendment()),
      target.checkpoint, true};
  const bool recorded = store.record(order);
  if (recorded) {
    world.referee.on_rollback_recorded(epoch, order);
    store.resign(epoch);
  }
  process.alive = false;
  if (!store.is_held_by(epoch)) {
    co_return Answer::later;
  }
  co_return recorded ? Answer::done : Answer::refused;
}

}  // namespace

Task<> stop_job(World& world) {
  proto::Request request;
  request.mutable_stop()->set_reason("backstay stop");
  std::int64_t seen = 0;
  co_await ask(world, request, seen);
}

Task<> roll_back_job(World& world) {
  Random& random = world.loop.random;
  const std::vector<ckpt::ManifestHead> heads = ckpt::heads_of(world.store.disk.list());
  if (heads.empty()) {
    co_return;
  }
  const ckpt::ManifestHead& target = heads[random.between(0, static_cast<int>(heads.size()) - 1)];
  proto::Request request;
  proto::Request::RollBack& order = *request.mutable_roll_back();
  *order.mutable_target() = ckpt::to_proto(target);
  order.mutable_amendment()->set_skipped(random.between(0, 2));
  // The rate tells this request from every other.
  order.mutable_amendment()->set_lr(world.loop.now().time_since_epoch().count());
  Answer answer = Answer::later;
  while (answer == Answer::later) {
    std::int64_t seen = 0;
    answer = co_await ask(world, request, seen);
    if (answer == Answer::not_running) {
      answer = co_await roll_back_at_rest(world, order, seen);
    }
  }
  if (answer == Answer::done) {
    world.referee.on_rollback_acknowledged(target.checkpoint, order.amendment().lr());
  }
}

}  // namespace backstay::simulation
