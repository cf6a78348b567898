#pragma once

#include <optional>
#include <vector>

#include "ckpt/lineage.h"
#include "ckpt/manifest.h"
#include "proto/coordinator.pb.h"
#include "runtime/report/event.h"

namespace backstay::coordinator {

// A job's rollbacks, and what they changed. Pure.
class History {
 public:
  History() = default;
  // Oldest first.
  explicit History(std::vector<proto::Rollback> rollbacks) : rollbacks_(std::move(rollbacks)) {}

  void add(proto::Rollback rollback) { rollbacks_.push_back(std::move(rollback)); }

  // `line`, unless a later rollback has replaced it.
  ckpt::Lineage latest(const ckpt::Lineage& line) const;
  // Those that apply to a job with this recipe.
  std::vector<proto::Amendment> amendments(const ckpt::Recipe& recipe) const;

  // An operator's rollback to any checkpoint, on the line or off it. It drops what earlier
  // rollbacks said of the steps after that one.
  proto::Rollback plan_return(Generation generation, const ckpt::ManifestHead& target,
                              proto::Amendment amendment) const;
  // One that goes back to `parent` on `line`, or to step 0, and on with the batch after `bad`'s.
  proto::Rollback plan_skip(Generation generation, const ckpt::Lineage& line,
                            std::optional<ckpt::CheckpointId> parent, Step bad) const;

 private:
  std::vector<proto::Rollback> rollbacks_;
};

report::RolledBack summary_of(const proto::Rollback& rollback);

}  // namespace backstay::coordinator
