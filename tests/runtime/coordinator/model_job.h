#pragma once

#include <optional>
#include <set>
#include <vector>

#include "runtime/forecast/model_cluster.h"

namespace backstay::coordinator {

// A model cluster that a test drives step by step, and whose copies and restores it can spoil.
class ModelJob : public forecast::ModelCluster {
 public:
  explicit ModelJob(JobSpec spec, Inheritance inheritance = {Generation(100)})
      : ModelCluster(std::move(spec), std::move(inheritance)) {}

  // An agent that has trained to `newest` under an earlier coordinator, which went with `lost`.
  AgentId rejoin(Node node, ckpt::CheckpointId newest, std::optional<Node> lost);
  void train(int steps);
  // Time passes, with heartbeats from all but the silent.
  void wait(Seconds time);
  // Copies to this tier get no answer until it is released.
  void stall(ckpt::Tier tier) { stalled_tier_ = static_cast<proto::Tier>(tier); }
  void release();
  // Answers the Discard that was asked for last.
  void finish_discard() { ModelCluster::discard(); }

  template <class Kind>
  std::vector<Kind> events() const {
    std::vector<Kind> found;
    for (const report::Event& event : events_) {
      if (const auto* each = std::get_if<Kind>(&event)) {
        found.push_back(*each);
      }
    }
    return found;
  }
  std::vector<std::int64_t> committed(ckpt::Tier tier) const;
  report::Status status() const { return coordinator_.status(); }

  // Restores of these steps fail.
  std::set<Step> damaged;
  // The next copy of each of these fails.
  std::set<AgentId> unlucky;
  // The tiers whose copies each was told to call off.
  std::map<AgentId, std::set<proto::Tier>> cancelled;

 private:
  void on_event(const report::Event& event) override { events_.push_back(event); }
  void obey(AgentId id, const proto::Command& command) override;
  void answer(AgentId id, proto::Report& reply) override;
  void discard() override {}

  std::vector<report::Event> events_;
  std::optional<proto::Tier> stalled_tier_;
  std::vector<std::pair<AgentId, proto::Command>> stalled_;
};

}  // namespace backstay::coordinator
