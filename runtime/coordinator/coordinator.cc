#include "runtime/coordinator/coordinator.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "ckpt/wire.h"

namespace backstay::coordinator {
namespace {

using report::FaultKind;

constexpr Seconds kGraceAtStart{1};

report::StepDone event_of(const proto::Progress& all) {
  report::StepDone step{Step(all.step()), Seconds(all.seconds()), Seconds(all.snapshot_seconds()),
                        all.has_loss() ? std::optional(all.loss()) : std::nullopt};
  for (const proto::PhaseTime& phase : all.phases()) {
    step.phases[phase.name()] = Seconds(phase.seconds());
  }
  for (const proto::Value& value : all.values()) {
    step.values[value.name()] = value.value();
  }
  step.duration = std::max(Seconds(), step.duration - step.evaluation());
  return step;
}

}  // namespace

Coordinator::Coordinator(JobSpec spec, Inheritance inheritance, Instant now)
    : spec_(std::move(spec)),
      // The nodes of a job that may still be running get as long as any silent node would.
      roster_(spec_,
              inheritance.predecessor == Predecessor::vanished ? kSilenceLimit : kGraceAtStart),
      timeline_{spec_, roster_, now},
      history_(std::move(inheritance.history)),
      memory_(ckpt::Tier::memory, timeline_, actions_),
      replicas_(ckpt::Tier::replica, timeline_, actions_),
      disks_(timeline_, actions_, inheritance.stored, inheritance.has_committed),
      recovery_(timeline_, roster_, disks_, history_, actions_),
      pacer_(spec_.interval(ckpt::Tier::memory)),
      injector_(spec_.injections, spec_.nodes, spec_.ranks_per_node,
                std::move(inheritance.injected), inheritance.base.value),
      budget_(spec_.max_restarts),
      tally_(spec_.nodes),
      watchdog_(spec_),
      began_(now),
      has_run_before_(inheritance.predecessor != Predecessor::none),
      last_generation_(inheritance.base) {
  timeline_.imported = inheritance.imported;
  for (const ckpt::ManifestHead& head : ckpt::heads_of(inheritance.stored)) {
    roster_.note_saved(head.checkpoint.generation);
  }
  if (finished_at(spec_, inheritance.stored, history_)) {
    exit_.emplace();
  }
}

Actions Coordinator::decide(Instant now, const std::function<void()>& handler) {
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
  // The job's next launch has come early. It finds the office free in a moment.
  if (report.has_join() && (exit_ || stopping_) && is_of_another_launch(spec_, report.join())) {
    return {Disconnect{agent}};
  }
  if (exit_ && (report.has_join() || report.has_request())) {
    answer(agent, report.has_join() ? ExitStatus{exit_->status()} : ExitStatus::requeue,
           report.has_join() ? exit_->message() : "the job has ended");
    actions_.emplace_back(Close{*exit_});
  }
  return decide(now, [&] {
    if (Member* member = roster_.find(agent)) {
      member->last_heard = now;
      dispatch(*member, report);
    } else if (report.has_join()) {
      admit(agent, report.join());
    } else if (report.has_request()) {
      on_request(agent, report.request());
    }
  });
}

Actions Coordinator::on_disconnect(AgentId agent, Instant now) {
  return decide(now, [&] {
    stoppers_.erase(agent);
    lose(agent, "closed its connection", {});
  });
}

Actions Coordinator::on_manifest(ManifestResult result, Instant now) {
  return decide(now, [&] {
    if (const auto id = disks_.on_manifest(std::move(result)); id && !timeline_.training) {
      recovery_.on_saved(*id);
    }
  });
}

Actions Coordinator::on_discarded(Instant now) {
  return decide(now, [&] { disks_.on_discarded(); });
}

Actions Coordinator::on_confirmed(std::int64_t ticket, Instant now) {
  return decide(now, [&] {
    doubt_.on_confirmed(ticket);
    if (reversal_ && reversal_->recorded && doubt_.is_settled()) {
      end_reversal();
    }
  });
}

Actions Coordinator::on_tick(Instant now) {
  return decide(now, [&] {
    drop_silent();
    watch_office();
    fill_seats();
    if ((timeline_.training || runs_unjoined()) && !stopping_ && !disks_.halted()) {
      inject(injector_.due_at(now), std::nullopt);
    }
    if (reversal_ && reversal_->retry_at && now >= *reversal_->retry_at) {
      reversal_->retry_at.reset();
      actions_.emplace_back(reversal_->order);
    }
    watch_progress();
    watch_script();
    meet_deadline();
    review_size();
    wait_for_nodes();
  });
}

void Coordinator::advance() {
  if (relayout_since_ && !stopping_) {
    advance_relayout();
  }
  if (!disks_.closing_error().empty()) {
    throw Error("{}", disks_.closing_error());
  }
  const auto closed = disks_.closed();
  if (closed && spec_.runs_script() && !stopping_) {
    let_script_go_on();
  } else if (closed) {
    conclude_at(closed->step);
  } else if (stopping_ && budget_.highest() == Step(0) && !disks_.has_committed() &&
             !roster_.expects_more(timeline_.now)) {
    conclude_at(Step(0));
  } else if (timeline_.training) {
    memory_.advance(time_between(faults_));
    replicas_.advance(time_between(node_losses_));
    disks_.advance();
  } else if (stopping_ && (relayout_since_ || spec_.runs_script())) {
    salvage();
  } else if (!relayout_since_ && may_choose_a_checkpoint()) {
    const bool was_running = runs_unjoined();
    if (!recovery_.advance(budget_.streak())) {
      relayout_since_ = timeline_.now;
    } else if (!was_running && runs_unjoined()) {
      injector_.resume(spec_.nodes, timeline_.now);
    }
  }
}

bool Coordinator::may_choose_a_checkpoint() const {
  return !reversal_ && !disks_.salvaging() && doubt_.is_settled() && !may_have_rival() &&
         timeline_.now >= donor_due_;
}

void Coordinator::dispatch(Member& member, const proto::Report& report) {
  const AgentId agent = member.id;
  if (report.has_heartbeat()) {
    member.unheard = Seconds(report.heartbeat().seconds_unheard());
    member.whereabouts = report.heartbeat().whereabouts();
    Send send{{agent}};
    // The echo lets the agent upload, and a successor's agents may be writing the same files.
    send.command.mutable_heartbeat()->set_sent_at(report.heartbeat().sent_at() -
                                                  doubt_.age(timeline_.now).count());
    actions_.emplace_back(std::move(send));
  } else if (report.has_stop() && (member.node || (member.donor && !timeline_.training))) {
    stop(report.stop().reason());
  } else if (report.has_stop()) {
    answer(agent, ExitStatus::requeue, "");
    roster_.remove(agent);
  } else if (report.fault().kind() == static_cast<int>(FaultKind::gpu_failed) && member.node) {
    const std::string& reason = report.fault().reason();
    const std::string message = fmt::format("node {} {}, and leaves the job", *member.node, reason);
    lose(agent, reason, {}, FaultKind::gpu_failed);
    answer(agent, ExitStatus::requeue, message);
  } else if (report.has_ready()) {
    watchdog_.learn(report.ready());
    recovery_.on_ready(member, report.ready());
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
    on_progress(node, report.progress());
  } else if (report.has_rank_started()) {
    const proto::RankStarted& started = report.rank_started();
    stragglers_.forget(Rank(started.rank()));
    actions_.emplace_back(report::RankStarted{Rank(started.rank()), node, started.pid()});
  } else if (report.has_fault() && !is_ending_ranks()) {
    on_rank_fault(node, report.fault());
  } else if (report.has_exited()) {
    on_exited();
  } else if (report.has_rejection() && current(report.rejection()) && timeline_.training) {
    on_rejection(report.rejection());
  } else if (report.has_whereabouts()) {
    on_whereabouts(report.whereabouts());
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
  } else if (report.has_copied()) {
    on_copied(node, report.copied());
  } else if (report.has_finished() && current(report.finished()) && timeline_.training) {
    if (const auto all = tally_.add(report.finished())) {
      resting_ = spec_.runs_script();
      if (all->step() > 0) {
        disks_.close(timeline_.checkpoint_at(Step(all->step())));
      }
    }
  } else if (report.has_abort()) {
    conclude(static_cast<ExitStatus>(report.abort().status()), report.abort().message());
  }
}

void Coordinator::on_progress(Node node, const proto::Progress& progress) {
  stragglers_.note(spec_.first_rank_of(node), progress);
  const auto all = tally_.add(progress);
  if (!all) {
    return;
  }
  resting_ = false;
  step_awaited_since_ = timeline_.now;
  timeline_.newest = Step(all->step());
  budget_.reached(timeline_.newest);
  actions_.emplace_back(event_of(*all));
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
  // A step's state is judged as it is published, which on a GPU is during the next.
  remedies_.reached(std::max(kept_, timeline_.newest + -1));
  timeline_.trusted = remedies_.cured();
  watchdog_.on_step(*all, timeline_.now);
  watch_stragglers();
  if (const auto pace = pacer_.on_step(*all, time_between(faults_))) {
    timeline_.stride = pace->stride();
    proto::Command command;
    *command.mutable_pace() = *pace;
    broadcast(std::move(command));
  }
  if (all->has_loss()) {
    watch_loss(all->loss());
  }
  if (timeline_.training) {
    inject(injector_.due_at(timeline_.newest), timeline_.lineage.generation);
  }
}

void Coordinator::on_held(Node node, const proto::Held& held) {
  if (held.lane() == proto::DISK_LANE) {
    disks_.on_held(node, held);
  } else {
    (held.lane() == proto::MEMORY_LANE ? memory_ : replicas_).on_held(node, held);
  }
}

void Coordinator::on_copied(Node node, const proto::Copied& copied) {
  const auto whole = copied.tier() == proto::REPLICA ? replicas_.on_copied(node, copied)
                                                     : disks_.on_copied(node, copied);
  if (whole && !timeline_.training) {
    recovery_.on_saved(*whole);
  }
}

void Coordinator::open_generation(const Recovery::Outcome& outcome) {
  const Step step = outcome.checkpoint ? outcome.checkpoint->step : Step(0);
  const bool is_first = timeline_.lineage.generation == Generation();
  if (fault_at_ || outcome.checkpoint || has_run_before_ || !is_first) {
    actions_.emplace_back(report::Restored{
        step, outcome.sources, fault_at_ ? std::optional(timeline_.now - *fault_at_) : std::nullopt,
        std::max<std::int64_t>(0, timeline_.newest - step)});
  }
  fault_at_.reset();
  cut_off_ = 0;
  last_generation_ = std::max(last_generation_, outcome.lineage.generation) + 1;
  timeline_.lineage = outcome.lineage.branch(last_generation_, outcome.checkpoint);
  timeline_.start = outcome.checkpoint;
  timeline_.newest = step;
  timeline_.stride = pacer_.stride();
  timeline_.replicas = outcome.plan.replicas;
  timeline_.placement = outcome.placement;
  kept_ = step;
  state_bytes_ = outcome.state_bytes;
  budget_.reached(step);
  const Step on_probation = is_first && outcome.checkpoint ? step + Remedies::kProbation : step;
  timeline_.proven = std::max(budget_.highest(), on_probation);
  tally_ = GenerationTally(spec_.nodes);
  injector_.resume(spec_.nodes, timeline_.now);
  stragglers_.resize(spec_.ranks());
  watchdog_.begin(Watchdog::Stage::first_step, step, timeline_.now);
  memory_.resume(std::nullopt);
  replicas_.resume(outcome.replicated);
  disks_.resume(outcome.on_local_disks);
  if (stopping_) {
    disks_.close(std::nullopt);
  }
  timeline_.training = true;
  // Before the ranks run, so that no first step that is due can be missed.
  advance();
  send_resume();
  brief_spares(outcome.plan);
  for (auto& [id, member] : roster_.members()) {
    member.generation = member.node ? last_generation_ : member.generation;
  }
  fill_seats();
}

void Coordinator::send_resume() {
  proto::Command command;
  proto::Resume& resume = *command.mutable_resume();
  *resume.mutable_lineage() = ckpt::to_proto(timeline_.lineage);
  *resume.mutable_streak() = budget_.streak();
  resume.set_stride(timeline_.stride);
  if (const auto review = pacer_.resume(timeline_.newest)) {
    resume.set_review(review->value);
  }
  for (const Step pause : injector_.pauses()) {
    resume.add_pauses(pause.value);
  }
  for (proto::Amendment& amendment : history_.amendments(spec_.recipe)) {
    *resume.add_amendments() = std::move(amendment);
  }
  if (const auto node = roster_.coordinator_node()) {
    resume.set_coordinator_node(node->value);
  }
  deadline_.reset();
  for (const auto& [id, member] : roster_.members()) {
    if (member.node && member.deadline) {
      deadline_ = std::min(*member.deadline, deadline_.value_or(*member.deadline));
    }
  }
  broadcast(std::move(command));
}

void Coordinator::end_generation() {
  // Nobody could start a guest's next one.
  stopping_ = stopping_ || (spec_.program == Program::guest && recovery_.launched());
  resting_ = false;
  timeline_.training = false;
  watchdog_.begin(Watchdog::Stage::start_up, timeline_.newest, timeline_.now);
  recovery_.restart();
}

void Coordinator::stop(const std::string& reason) {
  if (!std::exchange(stopping_, true)) {
    actions_.emplace_back(report::Stopping{reason});
    step_awaited_since_ = timeline_.now;
    disks_.close(std::nullopt);
    proto::Command command;
    command.mutable_stop()->set_reason(reason);
    broadcast(std::move(command));
    if (spec_.runs_script() && (resting_ || !timeline_.training)) {
      wind_down();
    }
  }
}

void Coordinator::meet_deadline() {
  // For agreeing on a step, reaching it, and the processes' exit.
  const Seconds to_stop = 3 * watchdog_.step_time() + Seconds(0.25);
  const Seconds to_save = 1.5 * disks_.time_to_upload(state_bytes_);
  const bool has_trained = timeline_.training && timeline_.newest > Step(0);
  if (deadline_ && has_trained && timeline_.now + to_stop + to_save >= *deadline_) {
    stop("--max-runtime is near");
  }
}

void Coordinator::conclude_at(Step step) {
  for (const AgentId stopper : std::exchange(stoppers_, {})) {
    answer(
        stopper, ExitStatus::finished,
        step == Step(0) ? "stopped with no step to save" : fmt::format("stopped at step {}", step));
  }
  if (step >= spec_.last_step || script_has_exited_) {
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
  exit_.emplace();
  exit_->set_status(static_cast<int>(status));
  exit_->set_message(message);
  Send send{{}};
  *send.command.mutable_exit() = *exit_;
  for (const auto& [id, member] : roster_.members()) {
    send.to.push_back(id);
  }
  actions_.emplace_back(std::move(send));
  for (const AgentId stopper : stoppers_) {
    answer(stopper, ExitStatus::failed, message);
  }
  actions_.emplace_back(Close{*exit_});
}

void Coordinator::answer(AgentId agent, ExitStatus status, const std::string& message) {
  Send send{{agent}};
  send.command.mutable_exit()->set_status(static_cast<int>(status));
  send.command.mutable_exit()->set_message(message);
  actions_.emplace_back(std::move(send));
}

std::optional<Seconds> Coordinator::time_between(int faults) const {
  return faults > 0 ? std::optional((timeline_.now - began_) / faults) : std::nullopt;
}

void Coordinator::broadcast(proto::Command command) {
  actions_.emplace_back(Send{roster_.seated(), std::move(command)});
}

}  // namespace backstay::coordinator
