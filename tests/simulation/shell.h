#pragma once

#include <deque>
#include <functional>
#include <map>
#include <optional>

#include "runtime/coordinator/coordinator.h"
#include "tests/simulation/world.h"

namespace backstay::simulation {

// Stands for coordinator::Shell and its streams, around a real Coordinator.
class Shell {
 public:
  Shell(World& world, Host& host);

  // Takes the epoch after `seen`, and reads the store. If that fails, it is dead.
  Task<bool> take_office(Store::Lease seen);
  Stream& accept(const Process& client);
  // As the real one's destructor does.
  Task<> leave();
  void kill();

  Process& process() { return process_; }
  bool in_office() const { return !deposed_; }
  bool has_abdicated() const { return abdicated_; }
  bool has_closed() const { return closed_; }

 private:
  using Input = std::function<coordinator::Actions(Instant)>;

  void tick();
  void hear(coordinator::AgentId agent, std::optional<proto::Report> report);
  void give(Input input);
  bool is_attentive();
  void attend();
  void carry_out(coordinator::Actions actions);
  void send(const coordinator::Send& order);
  void announce(const report::Event& event);
  void depose();
  Instant time() { return clock_.read(world_.loop.now()); }

  // office.cc
  void in_store(Task<> task);
  Task<bool> holds_office();
  Task<> renew_lease(bool ends_pause);
  Task<> commit(coordinator::WriteManifest order);
  Task<bool> write_manifest(coordinator::WriteManifest order);
  Task<> prune(ckpt::ManifestHead committed);
  Task<> discard(ckpt::CheckpointId id);
  Task<> mark_committed();
  Task<> mark_injected(coordinator::MarkInjected order);
  Task<> record(coordinator::RecordRollback order);
  void remove(ckpt::CheckpointId id);

  World& world_;
  Process process_;
  std::int64_t epoch_ = 0;
  WatchClock clock_;
  std::optional<coordinator::Coordinator> coordinator_;
  std::map<coordinator::AgentId, Stream*> streams_;
  coordinator::AgentId last_agent_;
  // While it waits for a look at the lease.
  bool looking_ = true;
  std::deque<Input> inputs_;
  Instant last_awake_;
  bool deposed_ = false;
  bool abdicated_ = false;
  bool closed_ = false;
  bool leaving_ = false;

  Worker lease_;
  Worker store_work_;
  Instant renewed_at_;
  std::int64_t ticket_ = 0;
  std::int64_t confirmed_ = 0;
  bool marked_committed_ = false;
  bool marking_ = false;
  std::vector<ckpt::ManifestHead> stored_;
};

}  // namespace backstay::simulation
