#include "runtime/cli/dry_run.h"

#include <fmt/format.h>

#include <limits>

#include "base/units.h"
#include "runtime/coordinator/placement.h"
#include "runtime/coordinator/slot_plan.h"
#include "runtime/train/footprint.h"

namespace backstay::cli {
namespace {

using coordinator::JobSpec;
using train::Footprint;

std::string bytes(double count) {
  return format_bytes(static_cast<std::uint64_t>(std::min(count, 1e19)));
}

coordinator::Placement placement_of(const JobSpec& spec, const train::ParallelLayout& layout) {
  std::vector<coordinator::NodeRoles> nodes(spec.nodes);
  for (Rank rank; rank.value < spec.ranks(); rank = rank + 1) {
    coordinator::NodeRoles& node = nodes[spec.node_of(rank).value];
    node.host = node.address = std::to_string(spec.node_of(rank).value);
    node.pieces.push_back(layout.piece_of(rank));
    node.groups.insert(layout.group_of(rank));
  }
  return {std::move(nodes), spec.wanted_replicas()};
}

std::string describe_replicas(const JobSpec& spec, const coordinator::Placement& placement) {
  constexpr std::size_t kMostNamed = 4;
  if (!placement.sends_any()) {
    return spec.wanted_replicas() == 0 ? "none"
                                       : "none are sent: other nodes hold each piece alike";
  }
  std::set<std::pair<int, int>> links;
  for (const auto& [receiver, fetches] : placement.replica_copies()) {
    for (const proto::Fetch& fetch : fetches) {
      links.emplace(std::stoi(fetch.sources(0).address()), receiver.value);
    }
  }
  std::vector<std::string> named;
  for (const auto& [sender, receiver] : links) {
    if (named.size() < kMostNamed) {
      named.push_back(fmt::format("node {} to node {}", sender, receiver));
    }
  }
  const std::size_t rest = links.size() - named.size();
  return fmt::format("{}{}", fmt::join(named, ", "),
                     rest > 0 ? fmt::format(", and {} more", rest) : "");
}

// The stages differ, and the ranks of one stage hardly do.
Footprint largest_footprint(const train::TrainOptions& training) {
  const train::ParallelLayout& layout = training.layout;
  Footprint largest;
  for (const std::int64_t stage :
       std::set<std::int64_t>{0, layout.pipeline / 2, layout.pipeline - 1}) {
    const Footprint each = footprint_of(training, Rank(stage * layout.ranks / layout.pipeline));
    largest = each.total() > largest.total() ? each : largest;
  }
  return largest;
}

}  // namespace

std::string describe_plan(const agent::AgentOptions& job, const train::TrainOptions& training) {
  const JobSpec& spec = job.spec;
  const train::Architecture& shape = training.architecture;
  const coordinator::Placement placement = placement_of(spec, training.layout);
  const Footprint rank = largest_footprint(training);
  const bool in_slots = training.device == "cpu" || training.offload_optimizer;
  const double node_state = rank.state * spec.ranks_per_node;
  const coordinator::SlotPlan slots =
      plan_slots(spec, 1, std::numeric_limits<std::uint64_t>::max(), placement.sends_any());
  const int copies = slots.slots + slots.replica_slots;
  const double on_host = training.device == "cpu" ? rank.weights + rank.activations : 0;
  const double parameters = train::parameter_count(shape);

  std::string text = job.billing.title + "\n";
  const auto add = [&](const char* name, const std::string& value) {
    text += fmt::format("  {:<16} {}\n", name, value);
  };
  add("job", fmt::format("{}, to step {}", spec.name, training.max_steps));
  add("parameters", fmt::format("{:.0f}", parameters));
  add("shape", fmt::format("hidden {}, {} of {} in {}, FFN {}, vocabulary {}", shape.hidden,
                           format_count(shape.heads, "head"), shape.head_size,
                           format_count(shape.query_groups, "group"), shape.ffn, shape.vocabulary));
  add("layout", describe(training.layout));
  add("batch", fmt::format("{} x {} in each of {}", training.micro_batches(), training.micro_batch,
                           format_count(training.layout.data(), "data-parallel group")));
  add("memory per rank",
      fmt::format("{}: {} of weights and gradients, {} of activations, {} of optimizer state{}",
                  bytes(rank.total()), bytes(rank.weights), bytes(rank.activations),
                  bytes(rank.state), in_slots ? " in the snapshot slots" : ""));
  add("memory per node", fmt::format("{} on the host, with {} snapshot slots of {}",
                                     bytes(on_host * spec.ranks_per_node + copies * node_state),
                                     copies, bytes(node_state)));
  add("checkpoint",
      fmt::format("{} before compression, in {}",
                  bytes(parameters * (sizeof(float) + 2.0 * size_of(training.moments()))),
                  format_count(placement.pieces(), "piece")));
  add("replicas", describe_replicas(spec, placement));
  return text;
}

}  // namespace backstay::cli
