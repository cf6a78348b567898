#include "runtime/coordinator/slot_plan.h"

#include "base/error.h"
#include "base/units.h"

namespace backstay::coordinator {
namespace {

SlotPlan plan_with(const JobSpec& spec, int replicas, bool sent) {
  constexpr int kForTraining = 2;
  constexpr int kForDisks = 1;
  // The step that is committed, and the one that is on its way.
  constexpr int kForReplication = 2;
  const bool timed = spec.interval(ckpt::Tier::memory).kind == Interval::Kind::time;
  return {kForTraining + (timed ? 1 : 0) + kForDisks + (replicas > 0 ? kForReplication : 0),
          replicas, sent ? 2 * replicas : 0};
}

}  // namespace

SlotPlan plan_slots(const JobSpec& spec, std::uint64_t state_bytes, std::uint64_t budget,
                    bool sent) {
  const auto bytes = [&](const SlotPlan& plan) {
    return state_bytes * (plan.slots + plan.replica_slots);
  };
  const SlotPlan wanted = plan_with(spec, spec.wanted_replicas(), sent);
  SlotPlan plan = wanted;
  while (bytes(plan) > budget && plan.replicas > 0) {
    plan = plan_with(spec, plan.replicas - 1, sent);
  }
  if (bytes(plan) > budget) {
    throw InputError(
        "a node has {} of memory for snapshots, but {} slots of its state need {}: use more nodes "
        "or a smaller model",
        format_bytes(budget), plan.slots, format_bytes(bytes(plan)));
  }
  if (plan.replicas < wanted.replicas) {
    plan.concession =
        fmt::format("keeping {} instead of {}: the slots would need {}, and a node has {}",
                    format_count(plan.replicas, "replica"), wanted.replicas,
                    format_bytes(bytes(wanted)), format_bytes(budget));
  }
  return plan;
}

}  // namespace backstay::coordinator
