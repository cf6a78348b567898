#pragma once

#include <array>
#include <map>
#include <set>
#include <vector>

#include "runtime/coordinator/action.h"
#include "tests/simulation/genealogy.h"
#include "tests/simulation/network.h"
#include "tests/simulation/ruling.h"
#include "tests/simulation/scenario.h"
#include "tests/simulation/store.h"

namespace backstay::simulation {

// Sees everything, and checks the design's invariants. A coordinator is named by its epoch.
class Referee {
 public:
  Referee(const Scenario& scenario, Loop& loop, const Store& store)
      : scenario_(scenario), loop_(loop), store_(store) {}

  // True once the job is over, or an invariant is broken.
  bool has_ruled() const { return has_ruled_; }
  const Ruling& ruling() const { return ruling_; }
  template <class... Args>
  void fail(Invariant invariant, fmt::format_string<Args...> format, Args&&... args) {
    rule_against(invariant, fmt::format(format, std::forward<Args>(args)...));
  }

  // From the storm and the hosts.
  void on_harm() { harmed_ = true; }
  void on_storage_trouble() { storage_failed_ = true; }
  // The host may be late for a recovery, or be given up for lost.
  void on_trouble(const Host& host) { hosts_.at(host.number).troubled = true; }
  void on_death(const Host& host) {
    ++hosts_.at(host.number).deaths;
    on_memory_lost(host);
  }
  void on_memory_lost(const Host& host) { ++hosts_.at(host.number).memory; }
  void on_disk_lost(const Host& host) { ++hosts_.at(host.number).disk; }
  // Its agent has been told to restore, so its memory and disk are those of the next generation.
  void on_restore(const Process& agent) { enlisted_[&agent] = hosts_.at(agent.host.number); }
  void on_host_added() { ++agent_hosts_; }
  void on_source_unreachable() { unreachable_at_ = loop_.now(); }
  void on_no_coordinator(const Host& host, Instant searching_since);
  void on_backlog(const Host& host, std::size_t tasks);

  // From ranks.
  void on_rank_start(Generation generation, Rank rank, Step step, const Piece& piece,
                     std::int64_t pieces);
  void on_rank_step(ckpt::CheckpointId id, const State& state);

  // From coordinators.
  void on_office_taken(std::int64_t epoch, const Process& process);
  void on_inheritance(std::int64_t epoch);
  void on_report(std::int64_t epoch, coordinator::AgentId agent, const Process& process,
                 const proto::Report& report);
  void on_dropped(std::int64_t epoch, coordinator::AgentId agent);
  void on_gone(std::int64_t epoch, coordinator::AgentId agent);
  void on_send(std::int64_t epoch, const coordinator::Send& send);
  void on_event(std::int64_t epoch, const report::Event& event);
  void on_close(std::int64_t epoch, const proto::Exit& exit);

  // From the store, and from operators.
  void on_manifest(std::int64_t epoch, ckpt::CheckpointId id);
  // A whole checkpoint has just been removed or torn.
  void on_stored_lost(const Host& host, ckpt::CheckpointId id);
  // A coordinator was deposed between its look at the lease and this removal. A rollback since
  // then may have counted on the checkpoint.
  void on_late_removal(ckpt::CheckpointId id);
  void on_rollback_recorded(std::int64_t epoch, const coordinator::RecordRollback& order);
  void on_rollback_acknowledged(ckpt::CheckpointId target, double lr);

 private:
  using Start = Genealogy::Start;
  using Amendments = google::protobuf::RepeatedPtrField<proto::Amendment>;

  struct HostRecord {
    bool troubled = false;
    // How often its agent has died, and each of these has been lost.
    int deaths = 0;
    int memory = 0;
    int disk = 0;
  };
  struct Member {
    const Process* process;
    // The latest of which it brought a trace.
    Generation generation;
    bool ready = false;
  };
  // What a coordinator has been told, and has done.
  struct Term {
    void note_restorers() {
      restorers.clear();
      for (const auto& [agent, member] : members) {
        restorers.push_back(member);
      }
    }

    const Process* process = nullptr;
    std::optional<Instant> deposed_at;
    std::map<coordinator::AgentId, Member> members;
    // Those that it dropped for their silence, and hasn't seen since.
    std::set<const Process*> absentees;
    // The latest that it opened, recorded or found in the store.
    Generation known;
    bool knows_of_commit = false;
    // Its members as it ordered the latest restore or salvage.
    std::vector<Member> restorers;
    Start restored;
    // The latest that it opened, and that one's agents.
    Generation generation;
    std::vector<const Process*> nodes;
    Instant opened_at;
    bool said_restored = false;
    // It has ordered a salvage since.
    bool salvaged = false;
    // It has chosen a step for the ranks to stop at.
    bool halted = false;
    bool has_resized = false;
    bool training = false;
    // Its ranks keep the restored step, which is a commit once they have all shown that they run.
    bool keeps_start = false;
    int rejections = 0;
    // The latest rejection may send it back to an older checkpoint.
    bool may_go_back = false;
  };
  // A tier's commit, and the hosts that it rests on, as they were.
  struct Promise {
    ckpt::Tier tier;
    ckpt::CheckpointId id;
    std::map<int, HostRecord> holders;
    // How many of them it can lose.
    int losses = 0;
  };
  struct RollbackRecord {
    Start target;
    Amendments amendments;
  };

  void rule_against(Invariant invariant, const std::string& how);
  void count(Tally::Count what) { ++ruling_.tally.counts[what]; }
  void on_step(std::int64_t epoch);
  void on_fault(Term& term, const report::Fault& fault);
  void on_finish(Term& term);
  void on_failure(Term& term, const std::string& message);

  // history_checks.cc
  void open_generation(std::int64_t epoch, const coordinator::Send& send);
  Generation line_of(const Term& term) const;
  void check_rollbacks(Generation generation);
  void check_alone(std::int64_t epoch);

  // tier_checks.cc
  void promise(std::int64_t epoch, const report::Committed& commit);
  bool stands(const Promise& promise, const Term& term) const;
  void check_promises(const Term& term, Start start, ckpt::Tier last = ckpt::Tier::persistent);
  void check_closing_save(Term& term);
  void check_start_from_nothing(const Term& term);

  const Scenario& scenario_;
  Loop& loop_;
  const Store& store_;
  bool has_ruled_ = false;
  Ruling ruling_;

  bool harmed_ = false;
  bool storage_failed_ = false;
  std::optional<Instant> unreachable_at_;
  std::array<HostRecord, kMostHosts> hosts_;
  std::map<const Process*, HostRecord> enlisted_;
  int agent_hosts_ = 0;

  std::map<std::int64_t, Term> terms_;
  Genealogy genealogy_;
  std::map<Generation, Amendments> amendments_;
  std::map<Generation, RollbackRecord> rollbacks_;
  // The latest that an operator was told is done.
  Generation acknowledged_;
  // A coordinator was deposed between its look at the lease and its write of one of these.
  bool has_late_rollback_ = false;
  bool has_late_last_step_ = false;
  std::vector<Promise> promises_;
};

}  // namespace backstay::simulation
