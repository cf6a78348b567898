#include "bench/coordinator/mock_agent.h"

#include <fmt/format.h>

#include <utility>

#include "ckpt/wire.h"
#include "runtime/report/event.h"

namespace backstay::bench {

using ckpt::CheckpointId;

proto::Report MockAgent::join() const {
  proto::Report report;
  proto::Join& join = *report.mutable_join();
  join.set_host(fmt::format("host-{:05}.cluster.invalid", number_));
  join.set_pid(number_);
  // Nothing connects to it.
  join.set_address(fmt::format("127.100.{}.{}:40000", number_ / 256, number_ % 256));
  const auto terms = coordinator::terms_of(spec_);
  join.mutable_terms()->insert(terms.begin(), terms.end());
  if (number_ < spec_.nodes) {
    join.set_node(number_);
  }
  return report;
}

Reports MockAgent::obey(const proto::Command& command) {
  Reports reports;
  if (command.has_prepare()) {
    reports = prepare(command.prepare());
  } else if (command.has_restore()) {
    reports.push_back(restore(command.restore()));
  } else if (command.has_resume()) {
    generation_ = Generation(command.resume().lineage().generation());
    training_ = true;
  } else if (command.has_hold()) {
    unanswered_ = command.hold();
    answer_hold(reports);
  } else if (command.has_release() && command.release().lane() == proto::REPLICA_LANE) {
    unanswered_.reset();
    held_.reset();
  } else if (command.has_copy()) {
    reports.push_back(copy(command.copy()));
  } else if (command.has_commit()) {
    committed_ = ckpt::from_proto(command.commit().checkpoint());
    std::erase_if(replicas_, [this](const auto& entry) { return entry.first != committed_; });
  }
  return reports;
}

Reports MockAgent::complete_step() {
  if (!training_) {
    return {};
  }
  const Step step = (newest_ ? newest_->step : Step(0)) + 1;
  previous_ = std::exchange(newest_, CheckpointId{generation_, step});
  Reports reports(1);
  proto::Progress& progress = *reports[0].mutable_progress();
  progress.set_generation(generation_.value);
  progress.set_step(step.value);
  progress.set_kept(step.value);
  progress.set_seconds(1);
  progress.set_snapshot_seconds(1e-5);
  progress.set_loss(2.5);
  answer_hold(reports);
  return reports;
}

proto::Report MockAgent::lose_a_rank() {
  --ranks_alive_;
  proto::Report report;
  proto::Fault& fault = *report.mutable_fault();
  fault.set_kind(static_cast<int>(report::FaultKind::rank_killed));
  fault.set_rank(first_rank_.value + ranks_alive_);
  fault.set_reason("was killed by SIGKILL");
  return report;
}

Reports MockAgent::prepare(const proto::Prepare& order) {
  training_ = false;
  first_rank_ = spec_.first_rank_of(Node(order.node()));
  Reports reports;
  for (; ranks_alive_ < spec_.ranks_per_node; ++ranks_alive_) {
    reports.emplace_back().mutable_rank_started()->set_rank(first_rank_.value + ranks_alive_);
  }
  reports.push_back(ready(order.attempt()));
  return reports;
}

proto::Report MockAgent::ready(std::int64_t attempt) const {
  proto::Report report;
  proto::Ready& ready = *report.mutable_ready();
  ready.set_attempt(attempt);
  ready.set_state_bytes(std::uint64_t{4} << 30);
  ready.set_memory_budget(std::uint64_t{1} << 40);
  const auto list = [&](CheckpointId id, Rank rank, proto::Tier tier) {
    proto::Ready::InMemory& piece = *ready.add_in_memory();
    *piece.mutable_checkpoint() = ckpt::to_proto(id);
    piece.set_rank(rank.value);
    piece.set_tier(tier);
    piece.set_pieces(spec_.ranks());
  };
  const std::set<CheckpointId> own = own_checkpoints();
  for (Rank rank = first_rank_; rank < first_rank_ + spec_.ranks_per_node; rank = rank + 1) {
    proto::Ready::Role& role = *ready.add_roles();
    role.set_piece(rank.value);
    role.set_group(rank.value);
    for (const CheckpointId id : own) {
      list(id, rank, proto::MEMORY);
    }
  }
  for (const auto& [id, ranks] : replicas_) {
    for (const Rank rank : ranks) {
      list(id, rank, proto::REPLICA);
    }
  }
  return report;
}

proto::Report MockAgent::restore(const proto::Restore& order) {
  previous_.reset();
  newest_ =
      order.has_checkpoint() ? std::optional(ckpt::from_proto(order.checkpoint())) : std::nullopt;
  proto::Report report;
  proto::Loaded& loaded = *report.mutable_loaded();
  loaded.set_attempt(order.attempt());
  loaded.set_whole(true);
  for (const proto::Fetch& fetch : order.fetches()) {
    loaded.add_tiers(fetch.sources(0).tier());
  }
  return report;
}

proto::Report MockAgent::copy(const proto::Copy& order) {
  std::vector<Rank>& ranks = replicas_[ckpt::from_proto(order.head().checkpoint())] = {};
  for (const proto::Fetch& fetch : order.fetches()) {
    ranks.emplace_back(fetch.rank());
  }
  proto::Report report;
  report.mutable_copied()->set_tier(order.tier());
  report.mutable_copied()->set_round(order.round());
  report.mutable_copied()->set_cpu_seconds(0.01);
  return report;
}

void MockAgent::answer_hold(Reports& reports) {
  if (!unanswered_ || !newest_ || newest_->step.value < unanswered_->checkpoint().step()) {
    return;
  }
  const CheckpointId id = ckpt::from_proto(unanswered_->checkpoint());
  proto::Held& held = *reports.emplace_back().mutable_held();
  held.set_lane(unanswered_->lane());
  held.set_round(unanswered_->round());
  held.set_held(own_checkpoints().contains(id));
  if (held.held()) {
    held.mutable_fingerprints()->Resize(spec_.ranks_per_node, number_);
    held_ = id;
  }
  unanswered_.reset();
}

std::set<CheckpointId> MockAgent::own_checkpoints() const {
  std::set<CheckpointId> ids;
  for (const auto& id : {newest_, previous_, held_, committed_}) {
    if (id) {
      ids.insert(*id);
    }
  }
  return ids;
}

}  // namespace backstay::bench
