#include "tests/runtime/coordinator/model_job.h"

#include <utility>

namespace backstay::coordinator {

AgentId ModelJob::rejoin(Node node, ckpt::CheckpointId newest, std::optional<Node> lost) {
  proto::Join join;
  join.set_node(node.value);
  join.mutable_lineage()->set_generation(newest.generation.value);
  join.set_highest_step(newest.step.value);
  if (lost) {
    join.set_lost_node(lost->value);
  }
  return admit(join, {.node = node, .own = {newest}, .replicas = {newest}});
}

void ModelJob::train(int steps) {
  for (; steps > 0; --steps) {
    proto::Progress progress;
    progress.set_kept(step_.value + 1);
    complete_step(progress, true);
  }
}

void ModelJob::wait(Seconds time) {
  for (const Instant end = now_ + time; now_ < end;) {
    now_ += Seconds(0.25);
    beat();
  }
}

void ModelJob::release() {
  stalled_tier_.reset();
  for (const auto& [id, command] : std::exchange(stalled_, {})) {
    if (agents.contains(id)) {
      obey(id, command);
    }
  }
}

std::vector<std::int64_t> ModelJob::committed(ckpt::Tier tier) const {
  std::vector<std::int64_t> steps;
  for (const report::Committed& commit : events<report::Committed>()) {
    if (commit.tier == tier) {
      steps.push_back(commit.step.value);
    }
  }
  return steps;
}

void ModelJob::obey(AgentId id, const proto::Command& command) {
  if (command.has_copy() && command.copy().tier() == stalled_tier_) {
    stalled_.emplace_back(id, command);
  } else if (command.has_cancel()) {
    cancelled[id].insert(command.cancel().tier());
  } else {
    ModelCluster::obey(id, command);
  }
}

void ModelJob::answer(AgentId id, proto::Report& reply) {
  if (reply.has_loaded()) {
    reply.mutable_loaded()->set_whole(!damaged.contains(step_));
  } else if (reply.has_copied()) {
    reply.mutable_copied()->set_cpu_seconds(0.05);
    reply.mutable_copied()->set_error(unlucky.erase(id) > 0 ? "the copy failed" : "");
  }
  report(id, reply);
}

}  // namespace backstay::coordinator
