#include "runtime/coordinator/memory_saves.h"

#include <utility>

#include "ckpt/wire.h"

namespace backstay::coordinator {

using ckpt::Tier;

MemorySaves::MemorySaves(Tier tier, const Timeline& timeline, Actions& actions)
    : tier_(tier),
      timeline_(timeline),
      actions_(actions),
      cadence_(tier, timeline.spec.interval(tier)),
      hold_(tier == Tier::memory ? proto::MEMORY_LANE : proto::REPLICA_LANE, timeline.roster,
            actions),
      copy_(tier, timeline.roster, timeline.now, actions) {}

void MemorySaves::resume(std::optional<ckpt::CheckpointId> whole) {
  if (!enabled()) {
    return;
  }
  cadence_.resume(timeline_.newest, timeline_.now);
  if (copy_.busy() && timeline_.lineage.contains(copy_.head().checkpoint)) {
    return;
  }
  copy_.cancel();
  // The last commit may have reached only some nodes, and the others have it in their next hold.
  if (is_exposed() && whole) {
    hold_.propose(*whole);
    send_commit(*whole);
  }
  if (is_exposed()) {
    hold_.propose(*timeline_.start);
  } else {
    hold_.release();
  }
}

void MemorySaves::node_lost() {
  committed_.reset();
  copy_.cancel();
}

bool MemorySaves::is_exposed() const {
  return enabled() && timeline_.start && !(committed_ && timeline_.lineage.contains(*committed_));
}

void MemorySaves::advance(std::optional<Seconds> time_between_faults) {
  cadence_.expect_faults(time_between_faults);
  if (!enabled() || hold_.checkpoint()) {
    return;
  }
  if (const auto step = cadence_.next(timeline_.earliest_hold(hold_), timeline_.now)) {
    hold_.propose(timeline_.checkpoint_at(*step));
  }
}

void MemorySaves::on_held(Node node, const proto::Held& held) {
  const auto id = hold_.checkpoint();
  const HoldRound::Answer answer = hold_.answer(node, held, timeline_.placement.pieces_of(node));
  if (answer == HoldRound::Answer::missed) {
    cadence_.passed(id->step);
  } else if (answer == HoldRound::Answer::held) {
    cadence_.began(id->step, timeline_.now);
    if (tier_ == Tier::memory) {
      commit(*id, {});
    } else {
      copy_.start(timeline_.head_for(*id), timeline_.placement.replica_copies());
    }
  }
}

std::optional<ckpt::CheckpointId> MemorySaves::on_copied(Node node, const proto::Copied& copied) {
  if (!copy_.answer(node, copied)) {
    return std::nullopt;
  }
  const ckpt::CheckpointId id = copy_.head().checkpoint;
  if (!copied.error().empty()) {
    actions_.emplace_back(report::Warning{fmt::format(
        "node {} could not take its replica of step {}: {}", node, id.step, copied.error())});
    cadence_.failed(timeline_.now);
    copy_.cancel();
    hold_.release();
  } else if (copy_.all_copied()) {
    copy_.end();
    commit(id, copy_.cost());
    return id;
  }
  return std::nullopt;
}

bool MemorySaves::enabled() const {
  return tier_ == Tier::memory ? timeline_.spec.interval(tier_).kind == Interval::Kind::time
                               : timeline_.replicas > 0;
}

void MemorySaves::send_commit(ckpt::CheckpointId id) {
  Send send{timeline_.roster.seated()};
  send.command.mutable_commit()->set_tier(static_cast<proto::Tier>(tier_));
  *send.command.mutable_commit()->mutable_checkpoint() = ckpt::to_proto(id);
  actions_.emplace_back(std::move(send));
}

void MemorySaves::commit(ckpt::CheckpointId id, Seconds cost) {
  send_commit(id);
  const auto times = tier_ == Tier::replica ? std::optional(copy_.times()) : std::nullopt;
  actions_.emplace_back(
      report::Committed{id.step, tier_, cadence_.committed(id.step, cost), times});
  hold_.hand_over();
  committed_ = id;
}

}  // namespace backstay::coordinator
