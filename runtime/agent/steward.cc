#include "runtime/agent/steward.h"

#include <utility>

#include "ckpt/wire.h"
#include "runtime/coordinator/coordinator.h"

namespace backstay::agent {
namespace {

constexpr Seconds kHeartbeatPeriod{0.5};

}  // namespace

Steward::Steward(const AgentOptions& options, RankControl& ranks, TierControl& tiers, Link link,
                 Instant now)
    : options_(options),
      ranks_(ranks),
      tiers_(tiers),
      link_(std::move(link)),
      claim_(options.node),
      lost_node_(options.replaces),
      lost_at_(now) {}

void Steward::on_link(proto::Join join, Instant now) {
  linked_ = true;
  last_heard_ = now;
  join.set_host(options_.host);
  join.set_address(tiers_.address());
  const auto terms = coordinator::terms_of(options_.spec);
  join.mutable_terms()->insert(terms.begin(), terms.end());
  if (claim_) {
    join.set_node(claim_->value);
  }
  if (lineage_) {
    *join.mutable_lineage() = *lineage_;
    join.set_highest_step(ranks_.completed().value);
    join.set_nodes(post_->nodes);
  }
  if (lost_node_) {
    join.set_lost_node(lost_node_->value);
  }
  if (streak_) {
    const bool progressed = ranks_.completed() > Step(streak_->highest_step());
    join.set_fruitless_restarts(progressed ? 1 : streak_->restarts() + 1);
  }
  join.set_launches(launches_);
  join.set_lost_coordinator(lost_coordinator_);
  join.set_seconds_since_loss((now - lost_at_).count());
  tiers_.list_disk(*join.mutable_on_disk());
  proto::Report report;
  *report.mutable_join() = std::move(join);
  link_.send(std::move(report));
  beat(now);
  send_stop();
}

void Steward::on_link_lost(Instant now) {
  linked_ = false;
  unanswered_attempt_.reset();
  tiers_.cancel_restore();
  for (const proto::Tier tier : {proto::REPLICA, proto::LOCAL, proto::PERSISTENT}) {
    tiers_.cancel(tier);
  }
  tiers_.holds().orphan();
  if (std::exchange(resumed_by_link_, false)) {
    lost_coordinator_ = !coordinator_node_;
    lost_node_ = coordinator_node_ != claim_ ? coordinator_node_ : std::nullopt;
    lost_at_ = now - last_heard_ >= coordinator::kSilenceLimit ? last_heard_ : now;
  }
}

template <class Order>
void Steward::note_coordinator(const Order& order) {
  resumed_by_link_ = true;
  streak_ = order.streak();
  lost_node_.reset();
  lost_coordinator_ = false;
  coordinator_node_ =
      order.has_coordinator_node() ? std::optional(Node(order.coordinator_node())) : std::nullopt;
}

void Steward::on_command(const proto::Command& command, Instant now) {
  last_heard_ = now;
  switch (command.command_case()) {
    case proto::Command::kStandby:
      // This coordinator has heard of the loss, and no later order will come to say so.
      lost_node_.reset();
      lost_coordinator_ = false;
      return become(std::nullopt);
    case proto::Command::kPrepare:
      return prepare(command.prepare(), now);
    case proto::Command::kLaunch:
      note_coordinator(command.launch());
      launches_ = command.launch().restarts() + 1;
      unanswered_attempt_ = command.launch().attempt();
      return ranks_.pass_on(command, now);
    case proto::Command::kRestore: {
      const proto::Restore& order = command.restore();
      start_ = order.has_checkpoint() ? std::optional(ckpt::from_proto(order.checkpoint()))
                                      : std::nullopt;
      return tiers_.restore(order, ranks_.declarations());
    }
    case proto::Command::kResume:
      return resume(command.resume(), now);
    case proto::Command::kHold:
      return tiers_.holds().hold(command.hold());
    case proto::Command::kRelease:
      return tiers_.holds().release(command.release().lane());
    case proto::Command::kCopy:
      return tiers_.copy(command.copy());
    case proto::Command::kCancel:
      return tiers_.cancel(command.cancel().tier());
    case proto::Command::kCommit:
      return tiers_.commit(command.commit());
    case proto::Command::kExchanged:
    case proto::Command::kPace:
    case proto::Command::kProceed:
    case proto::Command::kCondemn:
      return ranks_.pass_on(command, now);
    case proto::Command::kInquire: {
      proto::Report report;
      *report.mutable_whereabouts() = ranks_.whereabouts();
      report.mutable_whereabouts()->set_round(command.inquire().round());
      return link_.send(std::move(report));
    }
    case proto::Command::kHalt:
      return ranks_.halt();
    case proto::Command::kStop:
      stop_reason_ = command.stop().reason();
      return;
    case proto::Command::kExit:
      return end({static_cast<ExitStatus>(command.exit().status()), command.exit().message()});
    // An injected fault is no decision.
    case proto::Command::kInject:
    case proto::Command::kHeartbeat:
    case proto::Command::COMMAND_NOT_SET:
      return;
  }
}

// Another post's ranks and slots are of no use.
void Steward::become(std::optional<Post> post) {
  claim_ = post ? std::optional(post->node) : std::nullopt;
  if (const auto before = std::exchange(post_, post); before && before != post) {
    unanswered_attempt_.reset();
    resumed_by_link_ = false;
    ranks_.stand_by();
    tiers_.forget();
    lineage_.reset();
    streak_.reset();
  }
}

void Steward::prepare(const proto::Prepare& order, Instant now) {
  tiers_.cancel_restore();
  if (order.donor()) {
    ranks_.stand_by();
  } else {
    become(Post{Node(order.node()), static_cast<int>(order.nodes())});
    ranks_.prepare(*post_, now);
    first_prepared_ = first_prepared_.value_or(now);
  }
  resumed_.reset();
  unanswered_attempt_ = order.attempt();
}

void Steward::resume(const proto::Resume& order, Instant now) {
  lineage_ = order.lineage();
  resumed_ = now;
  note_coordinator(order);
  tiers_.resume(ckpt::from_proto(order.lineage()));
  ranks_.resume(order, start_, tiers_.own_slots(), now);
}

void Steward::advance(Instant now) {
  if (!first_step_ && resumed_ && ranks_.completed() > (start_ ? start_->step : Step(0))) {
    first_step_ = now - *resumed_;
  }
  for (proto::Held& held : tiers_.holds().answers(ranks_.completed(), ranks_.settled())) {
    proto::Report report;
    *report.mutable_held() = std::move(held);
    link_.send(std::move(report));
  }
  if (unanswered_attempt_ && ranks_.all_parked() && !tiers_.restoring()) {
    answer_ready(now);
  }
  if (linked_ && now - last_heard_ > coordinator::kSilenceLimit) {
    link_.hang_up();
  } else if (linked_ && now - last_beat_ >= kHeartbeatPeriod) {
    beat(now);
  }
}

void Steward::answer_ready(Instant now) {
  constexpr Seconds kShortest{0.001};
  const std::vector<Declaration> declarations = ranks_.declarations();
  if (!declarations.empty() || !options_.spec.runs_script()) {
    start_up_ = start_up_.value_or(std::max(kShortest, now - first_prepared_.value_or(now)));
  }
  proto::Report report;
  proto::Ready& ready = *report.mutable_ready();
  ready.set_attempt(*std::exchange(unanswered_attempt_, std::nullopt));
  ready.set_memory_budget(options_.memory_budget);
  ready.set_start_up_seconds(start_up_.value_or(Seconds()).count());
  *ready.mutable_rendezvous() = ranks_.rendezvous();
  ready.set_first_step_seconds(first_step_.value_or(Seconds()).count());
  for (const Declaration& rank : declarations) {
    ready.set_state_bytes(ready.state_bytes() + rank.layout->bytes);
    proto::Ready::Role& role = *ready.add_roles();
    role.set_piece(rank.piece.value);
    role.set_group(rank.group);
  }
  tiers_.list_memory(ready);
  tiers_.list_disk(*ready.mutable_on_disk());
  link_.send(std::move(report));
}

void Steward::beat(Instant now) {
  last_beat_ = now;
  proto::Report report;
  report.mutable_heartbeat()->set_seconds_unheard((now - last_heard_).count());
  link_.send(std::move(report));
}

void Steward::stop(std::string reason) {
  if (!linked_ && !lineage_) {
    end({ExitStatus::requeue});
  } else if (!stop_reason_) {
    stop_reason_ = std::move(reason);
    send_stop();
  }
}

void Steward::send_stop() {
  if (stop_reason_) {
    proto::Report report;
    report.mutable_stop()->set_reason(*stop_reason_);
    link_.send(std::move(report));
  }
}

void Steward::end(Outcome outcome) {
  outcome.as_spare = !claim_ && outcome.status == ExitStatus::requeue;
  outcome_ = std::move(outcome);
}

}  // namespace backstay::agent
