#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "proto/coordinator.pb.h"
#include "runtime/coordinator/job_spec.h"

namespace backstay::bench {

using Reports = std::vector<proto::Report>;

// Says what a real agent would, in messages as long, but has no ranks and copies no bytes. Pure.
class MockAgent {
 public:
  // It asks to be node `number`, unless that makes it a spare. `spec` must outlive it.
  MockAgent(const coordinator::JobSpec& spec, int number) : spec_(spec), number_(number) {}

  proto::Report join() const;
  Reports obey(const proto::Command& command);
  // Nothing unless it is training.
  Reports complete_step();
  proto::Report lose_a_rank();

 private:
  Reports prepare(const proto::Prepare& order);
  proto::Report ready(std::int64_t attempt) const;
  proto::Report restore(const proto::Restore& order);
  proto::Report copy(const proto::Copy& order);
  void answer_hold(Reports& reports);
  std::set<ckpt::CheckpointId> own_checkpoints() const;

  const coordinator::JobSpec& spec_;
  int number_;
  Rank first_rank_;
  int ranks_alive_ = 0;
  bool training_ = false;
  Generation generation_;
  // What its ranks' slots hold. All of its holds are those of the replica lane.
  std::optional<ckpt::CheckpointId> newest_;
  std::optional<ckpt::CheckpointId> previous_;
  std::optional<ckpt::CheckpointId> held_;
  std::optional<ckpt::CheckpointId> committed_;
  std::optional<proto::Hold> unanswered_;
  // The pieces that it has for other nodes.
  std::map<ckpt::CheckpointId, std::vector<Rank>> replicas_;
};

}  // namespace backstay::bench
