#pragma once

#include <memory>
#include <set>
#include <string>
#include <vector>

#include "base/error.h"
#include "runtime/coordinator/action.h"
#include "runtime/coordinator/disk_saves.h"
#include "runtime/coordinator/generation_tally.h"
#include "runtime/coordinator/job_spec.h"
#include "runtime/coordinator/memory_saves.h"
#include "runtime/coordinator/pacer.h"
#include "runtime/coordinator/recovery.h"
#include "runtime/coordinator/restart_budget.h"
#include "runtime/coordinator/roster.h"

namespace backstay::coordinator {

// An agent or a coordinator that says nothing for this long is taken for lost.
constexpr Seconds kSilenceLimit{5};

// How the coordinator before this one ended.
enum class Predecessor { none, concluded, vanished };

// What a coordinator knows as it takes office. The rest it learns from the agents.
struct Inheritance {
  // Its generations are numbered above this.
  Generation base;
  // The persistent tier's checkpoints, oldest first.
  std::vector<ckpt::Entry> stored;
  bool has_committed = false;
  std::set<std::string> injected;
  Predecessor predecessor = Predecessor::none;
  // Of the import that the job began with. Anything older is an earlier job's.
  Generation imported;
};

// All of a job's decisions, as a pure state machine: reports and time go in, actions come out.
// It reads no clock and does no I/O. `now` must not count time in which the caller wasn't running.
class Coordinator {
 public:
  Coordinator(JobSpec spec, Inheritance inheritance, Instant now);

  Actions on_report(AgentId agent, const proto::Report& report, Instant now);
  Actions on_disconnect(AgentId agent, Instant now);
  Actions on_manifest(ManifestResult result, Instant now);
  Actions on_discarded(Instant now);
  // Call several times a second.
  Actions on_tick(Instant now);

 private:
  template <class Handler>
  Actions decide(Instant now, Handler handler);
  void advance();

  void admit(AgentId agent, const proto::Join& join);
  void fill_seats();
  void dispatch(Member& member, const proto::Report& report);
  void dispatch_from_node(Member& member, const proto::Report& report);
  void on_progress(const proto::Progress& progress);
  void on_held(Node node, const proto::Held& held);
  void lose(AgentId agent, const std::string& reason, Seconds unseen,
            report::FaultKind kind = report::FaultKind::node_lost);
  void on_fault(const report::Fault& fault, Seconds unseen);
  void open_generation(const Recovery::Outcome& outcome);
  void inject(const std::vector<Injector::Shot>& shots);
  void stop(const std::string& reason);
  void wait_for_nodes();
  void conclude_at(Step step);
  void conclude(ExitStatus status, const std::string& message);
  void broadcast(proto::Command command);
  std::optional<Seconds> time_between(int faults) const;

  JobSpec spec_;
  Actions actions_;
  Roster roster_;
  Timeline timeline_;
  MemorySaves memory_;
  MemorySaves replicas_;
  DiskSaves disks_;
  Recovery recovery_;
  Pacer pacer_;
  Injector injector_;
  RestartBudget budget_;
  GenerationTally tally_;

  Instant began_;
  bool has_run_before_;
  int faults_ = 0;
  int node_losses_ = 0;
  Generation last_generation_;
  Step kept_;
  // When the fault that is being recovered from struck.
  std::optional<Instant> fault_at_;
  std::optional<Instant> vacant_since_;
  bool said_waiting_ = false;
  bool stopping_ = false;
  std::optional<proto::Command> exit_;
};

}  // namespace backstay::coordinator
