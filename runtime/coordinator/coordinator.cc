#include "runtime/coordinator/coordinator.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/units.h"
#include "ckpt/wire.h"

namespace backstay::coordinator {
namespace {

using report::FaultKind;

constexpr Seconds kQuietWait{2};
constexpr Seconds kGraceAtStart{1};

proto::Command exit_command(ExitStatus status, const std::string& message) {
  proto::Command command;
  command.mutable_exit()->set_status(static_cast<int>(status));
  command.mutable_exit()->set_message(message);
  return command;
}

// Why the agent can't be part of this job; empty if it can.
std::string refusal(const JobSpec& spec, const proto::Join& join) {
  const auto ours = terms_of(spec);
  std::map<std::string, std::string> theirs(join.terms().begin(), join.terms().end());
  if (theirs["--rdzv-id"] != spec.launch_id) {
    return fmt::format("job {} is already running. Stop it, or use another --job-name", spec.name);
  }
  const std::string differences = describe_differences(ours, theirs);
  return differences.empty() ? "" : "the job's other nodes have other flags: " + differences;
}

}  // namespace

Coordinator::Coordinator(JobSpec spec, Inheritance inheritance, Instant now)
    : spec_(std::move(spec)),
      // The nodes of a job that may still be running get as long as any silent node would.
      roster_(spec_.nodes, spec_.spares,
              inheritance.predecessor == Predecessor::vanished ? kSilenceLimit : kGraceAtStart),
      timeline_{spec_, roster_, now},
      memory_(ckpt::Tier::memory, timeline_, actions_),
      replicas_(ckpt::Tier::replica, timeline_, actions_),
      disks_(timeline_, actions_, inheritance.stored, inheritance.has_committed),
      recovery_(timeline_, roster_, disks_, actions_),
      pacer_(spec_.interval(ckpt::Tier::memory)),
      injector_(spec_.injections, spec_.nodes, spec_.ranks_per_node,
                std::move(inheritance.injected), inheritance.base.value),
      budget_(spec_.max_restarts),
      tally_(spec_.nodes),
      began_(now),
      has_run_before_(inheritance.predecessor != Predecessor::none),
      last_generation_(inheritance.base) {
  timeline_.imported = inheritance.imported;
  if (finished_at(spec_, inheritance.stored)) {
    exit_ = exit_command(ExitStatus::finished, "");
  }
}

template <class Handler>
Actions Coordinator::decide(Instant now, Handler handler) {
  timeline_.now = now;
  try {
    if (!exit_) {
      handler();
    }
    if (!exit_) {
      advance();
    }
  } catch (const Error& error) {
    conclude(exit_status_of(error), error.what());
  }
  return std::exchange(actions_, {});
}

Actions Coordinator::on_report(AgentId agent, const proto::Report& report, Instant now) {
  if (exit_ && report.has_join()) {
    return {Send{{agent}, *exit_}, Close{}};
  }
  return decide(now, [&] {
    if (Member* member = roster_.find(agent)) {
      member->last_heard = now;
      dispatch(*member, report);
    } else if (report.has_join()) {
      admit(agent, report.join());
    }
  });
}

Actions Coordinator::on_disconnect(AgentId agent, Instant now) {
  return decide(now, [&] { lose(agent, "closed its connection", {}); });
}

Actions Coordinator::on_manifest(ManifestResult result, Instant now) {
  return decide(now, [&] { disks_.on_manifest(std::move(result)); });
}

Actions Coordinator::on_discarded(Instant now) {
  return decide(now, [&] { disks_.on_discarded(); });
}

Actions Coordinator::on_tick(Instant now) {
  return decide(now, [&] {
    std::vector<AgentId> silent;
    for (const auto& [id, member] : roster_.members()) {
      if (now - member.last_heard > kSilenceLimit) {
        silent.push_back(id);
      }
    }
    for (const AgentId id : silent) {
      actions_.emplace_back(Disconnect{id});
      lose(id, "was silent for " + format_duration(kSilenceLimit), kSilenceLimit);
    }
    fill_seats();
    if (timeline_.training && !stopping_) {
      inject(injector_.due_at(now));
    }
    wait_for_nodes();
  });
}

void Coordinator::advance() {
  if (!disks_.closing_error().empty()) {
    throw Error("{}", disks_.closing_error());
  }
  if (const auto closed = disks_.closed()) {
    conclude_at(closed->step);
  } else if (stopping_ && budget_.highest() == Step(0) && !disks_.has_committed() &&
             !roster_.expects_more(timeline_.now)) {
    conclude_at(Step(0));
  } else if (timeline_.training) {
    memory_.advance(time_between(faults_));
    replicas_.advance(time_between(node_losses_));
    disks_.advance();
  } else {
    recovery_.advance();
  }
}

void Coordinator::admit(AgentId agent, const proto::Join& join) {
  if (const std::string reason = refusal(spec_, join); !reason.empty()) {
    actions_.emplace_back(Send{{agent}, exit_command(ExitStatus::bad_input, reason)});
    return;
  }
  roster_.add(agent, join, timeline_.now);
  last_generation_ = std::max(last_generation_, Generation(join.lineage().generation()));
  const bool taking_over = timeline_.lineage.generation == Generation();
  if (taking_over) {
    budget_.reached(Step(join.highest_step()));
    timeline_.newest = budget_.highest();
  }
  if (taking_over && join.has_lost_node() && roster_.note_lost(Node(join.lost_node()))) {
    on_fault({FaultKind::node_lost, "went, and the coordinator with it", Node(join.lost_node())},
             Seconds(join.seconds_since_loss()));
  }
  fill_seats();
}

void Coordinator::fill_seats() {
  for (const Member* member : roster_.seat(timeline_.now)) {
    if (!member->veteran() || member->node != Node(member->join.node()) || member->standing_by) {
      actions_.emplace_back(
          report::NodeStarted{*member->node, member->join.pid(), member->join.host()});
    }
    recovery_.invite(*member);
  }
  for (auto& [id, member] : roster_.members()) {
    if (roster_.settled() && !member.node && !std::exchange(member.standing_by, true)) {
      Send send{{id}};
      send.command.mutable_standby();
      actions_.emplace_back(std::move(send));
      actions_.emplace_back(report::SpareStarted{member.join.pid(), member.join.host()});
    }
  }
}

void Coordinator::dispatch(Member& member, const proto::Report& report) {
  if (report.has_heartbeat()) {
    Send send{{member.id}};
    send.command.mutable_heartbeat();
    actions_.emplace_back(std::move(send));
  } else if (report.has_stop() && member.node) {
    stop(report.stop().reason());
  } else if (report.has_stop()) {
    actions_.emplace_back(Send{{member.id}, exit_command(ExitStatus::requeue, "")});
    roster_.remove(member.id);
  } else if (report.fault().kind() == static_cast<int>(FaultKind::gpu_failed) && member.node) {
    const AgentId agent = member.id;
    const std::string& reason = report.fault().reason();
    const std::string message = fmt::format("node {} {}, and leaves the job", *member.node, reason);
    lose(agent, reason, {}, FaultKind::gpu_failed);
    actions_.emplace_back(Send{{agent}, exit_command(ExitStatus::requeue, message)});
  } else if (member.node) {
    dispatch_from_node(member, report);
  }
}

void Coordinator::dispatch_from_node(Member& member, const proto::Report& report) {
  const Node node = *member.node;
  const auto current = [this](const auto& message) {
    return Generation(message.generation()) == timeline_.lineage.generation;
  };
  if (report.has_progress() && current(report.progress())) {
    on_progress(report.progress());
  } else if (report.has_rank_started()) {
    const proto::RankStarted& started = report.rank_started();
    actions_.emplace_back(report::RankStarted{Rank(started.rank()), node, started.pid()});
  } else if (report.has_fault()) {
    const proto::Fault& fault = report.fault();
    on_fault({static_cast<FaultKind>(fault.kind()), fault.reason(), node, Rank(fault.rank())},
             Seconds(fault.seconds_unseen()));
  } else if (report.has_ready()) {
    recovery_.on_ready(member, report.ready());
  } else if (report.has_loaded()) {
    if (const auto outcome = recovery_.on_loaded(report.loaded())) {
      open_generation(*outcome);
    }
  } else if (report.has_offer() && current(report.offer()) && timeline_.training) {
    if (auto all = tally_.add(node.value, report.offer())) {
      proto::Command command;
      *command.mutable_exchanged() = std::move(*all);
      broadcast(std::move(command));
    }
  } else if (report.has_held() && timeline_.training) {
    on_held(node, report.held());
  } else if (report.has_copied() && report.copied().tier() == proto::REPLICA) {
    replicas_.on_copied(node, report.copied());
  } else if (report.has_copied()) {
    disks_.on_copied(node, report.copied());
  } else if (report.has_finished() && current(report.finished()) && timeline_.training) {
    if (const auto all = tally_.add(report.finished())) {
      disks_.close(timeline_.checkpoint_at(Step(all->step())));
    }
  } else if (report.has_abort()) {
    conclude(static_cast<ExitStatus>(report.abort().status()), report.abort().message());
  }
}

void Coordinator::on_progress(const proto::Progress& progress) {
  const auto all = tally_.add(progress);
  if (!all) {
    return;
  }
  timeline_.newest = Step(all->step());
  budget_.reached(timeline_.newest);
  actions_.emplace_back(
      report::StepDone{timeline_.newest, Seconds(all->seconds()), Seconds(all->snapshot_seconds()),
                       all->has_loss() ? std::optional(all->loss()) : std::nullopt});
  if (all->has_loss()) {
    timeline_.note_loss(timeline_.newest, all->loss());
  }
  if (Step(all->kept()) > kept_) {
    kept_ = Step(all->kept());
    actions_.emplace_back(report::Committed{kept_, ckpt::Tier::memory});
  }
  if (!timeline_.training) {
    return;
  }
  if (const auto pace = pacer_.on_step(*all, time_between(faults_))) {
    timeline_.stride = pace->stride();
    proto::Command command;
    *command.mutable_pace() = *pace;
    broadcast(std::move(command));
  }
  if (const auto shots = injector_.due_at(timeline_.newest); !shots.empty()) {
    inject(shots);
    proto::Command command;
    command.mutable_proceed();
    broadcast(std::move(command));
  }
}

void Coordinator::on_held(Node node, const proto::Held& held) {
  if (held.lane() == proto::DISK_LANE) {
    disks_.on_held(node, held);
  } else {
    (held.lane() == proto::MEMORY_LANE ? memory_ : replicas_).on_held(node, held);
  }
}

void Coordinator::lose(AgentId agent, const std::string& reason, Seconds unseen, FaultKind kind) {
  if (const auto node = roster_.remove(agent)) {
    memory_.node_lost();
    replicas_.node_lost();
    disks_.node_lost(*node);
    on_fault({kind, reason, node}, unseen);
    fill_seats();
  }
}

void Coordinator::on_fault(const report::Fault& fault, Seconds unseen) {
  actions_.emplace_back(fault);
  faults_ += fault_at_ ? 0 : 1;
  node_losses_ += fault.kind == FaultKind::node_lost ? 1 : 0;
  fault_at_ = fault_at_.value_or(timeline_.now - unseen);
  const std::string culprit =
      fault.rank ? fmt::format("rank {}", *fault.rank) : fmt::format("node {}", *fault.node);
  if (!budget_.spend(culprit, culprit + " " + fault.reason,
                     std::exchange(timeline_.training, false))) {
    throw Error("giving up after {} without progress (--max-restarts). The first fault: {}",
                format_count(spec_.max_restarts, "restart"), budget_.first_fault());
  }
  recovery_.restart();
}

void Coordinator::open_generation(const Recovery::Outcome& outcome) {
  const Step step = outcome.checkpoint ? outcome.checkpoint->step : Step(0);
  if (fault_at_ || outcome.checkpoint || has_run_before_) {
    actions_.emplace_back(report::Restored{
        step, outcome.sources, fault_at_ ? std::optional(timeline_.now - *fault_at_) : std::nullopt,
        std::max<std::int64_t>(0, timeline_.newest - step)});
  }
  fault_at_.reset();
  last_generation_ = std::max(last_generation_, outcome.lineage.generation) + 1;
  timeline_.lineage = outcome.lineage.branch(last_generation_, outcome.checkpoint);
  timeline_.start = outcome.checkpoint;
  timeline_.newest = step;
  timeline_.stride = pacer_.stride();
  timeline_.replicas = outcome.plan.replicas;
  timeline_.placement = outcome.placement;
  kept_ = step;
  budget_.reached(step);
  tally_ = GenerationTally(spec_.nodes);
  injector_.resume(timeline_.now);
  memory_.resume();
  replicas_.resume();
  disks_.resume();
  if (stopping_) {
    disks_.close(std::nullopt);
  }
  timeline_.training = true;
  // Before the ranks run, so that no first step that is due can be missed.
  advance();

  proto::Command command;
  proto::Resume& resume = *command.mutable_resume();
  *resume.mutable_lineage() = ckpt::to_proto(timeline_.lineage);
  resume.set_stride(timeline_.stride);
  if (const auto review = pacer_.resume(step)) {
    resume.set_review(review->value);
  }
  for (const Step pause : injector_.pauses()) {
    resume.add_pauses(pause.value);
  }
  for (const auto& [id, member] : roster_.members()) {
    if (member.node && member.join.hosts_coordinator()) {
      resume.set_coordinator_node(member.node->value);
    }
  }
  broadcast(std::move(command));
}

void Coordinator::inject(const std::vector<Injector::Shot>& shots) {
  for (const Injector::Shot& shot : shots) {
    actions_.emplace_back(shot.fault);
    if (shot.once) {
      actions_.emplace_back(MarkInjected{*shot.once});
    }
  }
  for (const Injector::Shot& shot : shots) {
    Send send{{roster_.at(shot.fault.node)->id}};
    send.command.mutable_inject()->set_kind(static_cast<int>(shot.fault.kind));
    send.command.mutable_inject()->set_rank(shot.fault.rank.value_or(Rank()).value);
    actions_.emplace_back(std::move(send));
  }
}

void Coordinator::stop(const std::string& reason) {
  if (!std::exchange(stopping_, true)) {
    actions_.emplace_back(report::Stopping{reason});
    disks_.close(std::nullopt);
  }
}

void Coordinator::wait_for_nodes() {
  const int missing = roster_.vacancies();
  if (missing == 0) {
    vacant_since_.reset();
    said_waiting_ = false;
    return;
  }
  vacant_since_ = vacant_since_.value_or(timeline_.now);
  const Seconds waited = timeline_.now - *vacant_since_;
  if (waited >= kQuietWait && !std::exchange(said_waiting_, true)) {
    actions_.emplace_back(report::Waiting{missing});
  }
  if (waited >= spec_.join_timeout) {
    stop(fmt::format("{} didn't join within --join-timeout", format_count(missing, "node")));
  }
  if (stopping_ && !roster_.expects_more(timeline_.now) && recovery_.all_seated_are_ready()) {
    if (const auto salvage = recovery_.plan_salvage()) {
      disks_.salvage(salvage->first, salvage->second);
    } else {
      conclude_at(Step(0));
    }
  }
}

void Coordinator::conclude_at(Step step) {
  if (step >= spec_.last_step) {
    actions_.emplace_back(report::Finished{step});
    conclude(ExitStatus::finished, "");
  } else {
    actions_.emplace_back(report::Stopped{step});
    conclude(ExitStatus::requeue, "");
  }
}

void Coordinator::conclude(ExitStatus status, const std::string& message) {
  if (!message.empty()) {
    actions_.emplace_back(report::Failed{message});
  }
  exit_ = exit_command(status, message);
  Send send{{}, *exit_};
  for (const auto& [id, member] : roster_.members()) {
    send.to.push_back(id);
  }
  actions_.emplace_back(std::move(send));
  actions_.emplace_back(Close{});
}

std::optional<Seconds> Coordinator::time_between(int faults) const {
  return faults > 0 ? std::optional((timeline_.now - began_) / faults) : std::nullopt;
}

void Coordinator::broadcast(proto::Command command) {
  actions_.emplace_back(Send{roster_.seated(), std::move(command)});
}

}  // namespace backstay::coordinator
