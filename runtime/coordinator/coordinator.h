#pragma once

#include <functional>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "base/error.h"
#include "runtime/coordinator/action.h"
#include "runtime/coordinator/bad_numbers.h"
#include "runtime/coordinator/disk_saves.h"
#include "runtime/coordinator/generation_tally.h"
#include "runtime/coordinator/history.h"
#include "runtime/coordinator/job_spec.h"
#include "runtime/coordinator/memory_saves.h"
#include "runtime/coordinator/office_doubt.h"
#include "runtime/coordinator/pacer.h"
#include "runtime/coordinator/recovery.h"
#include "runtime/coordinator/restart_budget.h"
#include "runtime/coordinator/roster.h"
#include "runtime/coordinator/stragglers.h"
#include "runtime/coordinator/watchdog.h"
#include "runtime/report/status.h"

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
  History history;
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
  Actions on_marked(const MarkInjected& order, Instant now);
  Actions on_recorded(const RollbackResult& result, Instant now);
  Actions on_confirmed(std::int64_t ticket, Instant now);
  // The caller has not run for long enough to have lost the lease.
  void on_pause(Instant now) { doubt_.note_pause(now); }
  // Call several times a second.
  Actions on_tick(Instant now);

  // As of the last input. The first leaves out the second, which is long for a large job.
  report::Status status() const;
  std::vector<report::AgentStatus> agents() const;

 private:
  // A rollback that the store is yet to record. No generation opens until it has.
  struct Reversal {
    RecordRollback order;
    // The operator who asked.
    std::optional<AgentId> asker;
    std::optional<Instant> retry_at;
    // The step whose loss caused it, if one did.
    Step spike;
    bool recorded = false;
  };

  // coordinator.cc: inputs, generations and the job's end.
  Actions decide(Instant now, const std::function<void()>& handler);
  void advance();
  bool may_choose_a_checkpoint() const;
  void dispatch(Member& member, const proto::Report& report);
  void dispatch_from_node(Member& member, const proto::Report& report);
  void on_progress(Node node, const proto::Progress& progress);
  void on_held(Node node, const proto::Held& held);
  void on_copied(Node node, const proto::Copied& copied);
  void open_generation(const Recovery::Outcome& outcome);
  void send_resume();
  void end_generation();
  void stop(const std::string& reason);
  void meet_deadline();
  void conclude_at(Step step);
  void conclude(ExitStatus status, const std::string& message);
  void broadcast(proto::Command command);
  void answer(AgentId agent, ExitStatus status, const std::string& message);
  std::optional<Seconds> time_between(int faults) const;

  // staffing.cc: who is which node, and how many there are.
  void admit(AgentId agent, const proto::Join& join);
  void take_over_from(const proto::Join& join);
  void fill_seats();
  const Member* choose_mover(const Member& holder, const Member& other) const;
  void brief_spares(const SlotPlan& plan);
  void drop_silent();
  void lose(AgentId agent, const std::string& reason, Seconds unseen,
            report::FaultKind kind = report::FaultKind::node_lost);
  void watch_office();
  bool may_have_rival() const;
  void vacate(Node node);
  void wait_for_nodes();
  void salvage();
  void review_size();
  void advance_relayout();
  void end_relayout();
  void resize(int nodes);

  // faults.cc: what counts as a fault, who is to blame, and what is done about it.
  void on_rank_fault(Node node, const proto::Fault& fault);
  void on_fault(report::Fault fault, Seconds unseen);
  void on_rejection(const proto::Rejection& rejection);
  void watch_progress();
  void on_whereabouts(const proto::Whereabouts& answer);
  void watch_stragglers();
  void watch_loss(double loss);
  std::optional<ckpt::CheckpointId> checkpoint_before_spike(Step step) const;
  void condemn(Rank rank, proto::Fault fault);

  // interventions.cc: operators' requests, injected faults and rollbacks.
  void on_request(AgentId asker, const proto::Request& request);
  void inject(std::vector<Injector::Shot> shots, std::optional<Generation> paused);
  void strike(const Injector::Shot& shot);
  void skip_batches(std::optional<ckpt::CheckpointId> parent, Step bad);
  void skip_spike(Step step);
  void roll_back(RecordRollback order, std::optional<AgentId> asker);
  void end_reversal();

  // scripts.cc: how a script's job pauses and ends.
  void on_exited();
  void wind_down();
  void let_script_go_on();
  void watch_script();
  void warn_if_nothing_is_saved();
  bool runs_unjoined() const;
  bool is_ending_ranks() const;

  // standing.cc
  report::JobState state() const;

  JobSpec spec_;
  Actions actions_;
  Roster roster_;
  Timeline timeline_;
  History history_;
  MemorySaves memory_;
  MemorySaves replicas_;
  DiskSaves disks_;
  Recovery recovery_;
  Pacer pacer_;
  Injector injector_;
  RestartBudget budget_;
  GenerationTally tally_;
  Watchdog watchdog_;
  Stragglers stragglers_;
  Remedies remedies_;
  SpikeWatch spikes_;
  OfficeDoubt doubt_{spec_.join_timeout};

  Instant began_;
  bool has_run_before_;
  int faults_ = 0;
  int node_losses_ = 0;
  Generation last_generation_;
  Step kept_;
  std::uint64_t state_bytes_ = 0;
  proto::Standby standby_;
  // When the fault that is being recovered from struck.
  std::optional<Instant> fault_at_;
  std::string blamed_host_;

  // The latest generation that a joining agent had been in, while taking over.
  Generation adopted_;
  std::optional<Instant> vacant_since_;
  bool said_waiting_ = false;
  // Until then, a donor that hung up may be back with its pieces.
  Instant donor_due_;
  // Agents that have gone silent since the generation opened.
  std::size_t cut_off_ = 0;
  std::optional<Instant> resize_at_;
  // Since when the state has been on its way to the persistent tier, to be loaded at another
  // layout.
  std::optional<Instant> relayout_since_;
  Instant relayout_retry_at_;

  int injections_marking_ = 0;
  std::optional<Reversal> reversal_;
  // Operators who wait for the job to stop.
  std::set<AgentId> stoppers_;
  std::optional<Instant> deadline_;
  bool stopping_ = false;
  // A script has left its training loop, so no step is to be expected.
  bool resting_ = false;
  Instant step_awaited_since_;
  bool script_has_exited_ = false;
  bool said_nothing_is_saved_ = false;
  std::optional<proto::Exit> exit_;
};

}  // namespace backstay::coordinator
