#include "runtime/coordinator/history.h"

#include "ckpt/wire.h"

namespace backstay::coordinator {

ckpt::Lineage History::latest(const ckpt::Lineage& line) const {
  const bool replaced =
      !rollbacks_.empty() && Generation(rollbacks_.back().lineage().generation()) > line.generation;
  return replaced ? ckpt::from_proto(rollbacks_.back().lineage()) : line;
}

std::vector<proto::Amendment> History::amendments(const ckpt::Recipe& recipe) const {
  if (rollbacks_.empty()) {
    return {};
  }
  const auto& recorded = rollbacks_.back().amendments();
  std::vector<proto::Amendment> amendments(recorded.begin(), recorded.end());
  const auto lr = recipe.settings.find("--lr");
  for (proto::Amendment& amendment : amendments) {
    if (!amendment.replaced_lr().empty() &&
        (lr == recipe.settings.end() || lr->second != amendment.replaced_lr())) {
      amendment.clear_lr();
    }
  }
  return amendments;
}

proto::Rollback History::plan_return(Generation generation, const ckpt::ManifestHead& target,
                                     proto::Amendment amendment) const {
  proto::Rollback rollback;
  *rollback.mutable_lineage() =
      ckpt::to_proto(target.lineage.branch(generation, target.checkpoint));
  for (const proto::Rollback& earlier : rollbacks_) {
    if (Generation(earlier.lineage().generation()) > target.checkpoint.generation) {
      break;
    }
    rollback.clear_amendments();
    for (const proto::Amendment& each : earlier.amendments()) {
      if (Step(each.after()) < target.checkpoint.step) {
        *rollback.add_amendments() = each;
      }
    }
  }
  amendment.set_after(target.checkpoint.step.value);
  *rollback.add_amendments() = std::move(amendment);
  return rollback;
}

proto::Rollback History::plan_skip(Generation generation, const ckpt::Lineage& line,
                                   std::optional<ckpt::CheckpointId> parent, Step bad) const {
  const Step after = parent ? parent->step : Step(0);
  proto::Rollback rollback;
  *rollback.mutable_lineage() = ckpt::to_proto(line.branch(generation, parent));
  std::int64_t skipped = bad - after;
  const proto::Rollback none;
  for (const proto::Amendment& each :
       (rollbacks_.empty() ? none : rollbacks_.back()).amendments()) {
    if (Step(each.after()) <= after) {
      *rollback.add_amendments() = each;
    } else if (Step(each.after()) < bad) {
      skipped += each.skipped();
    }
  }
  proto::Amendment& skip = *rollback.add_amendments();
  skip.set_after(after.value);
  skip.set_skipped(skipped);
  return rollback;
}

report::RolledBack summary_of(const proto::Rollback& rollback) {
  const proto::Amendment& own = *rollback.amendments().rbegin();
  return {Step(own.after()), own.skipped(), own.has_lr() ? std::optional(own.lr()) : std::nullopt};
}

}  // namespace backstay::coordinator
