#include "runtime/report/status.h"

#include "base/error.h"
#include "base/json.h"

namespace backstay::report {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RankStatus, rank, pid, phase)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(AgentStatus, node, host, pid, hosts_coordinator, silent_for,
                                   ranks)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Status, state, step, last_step, loss, step_time, newest,
                                   outlives_node, nodes, nodes_missing, spares, agents)

std::array<Exposure, 4> exposure_of(const Status& status) {
  const auto expose = [&](std::string_view fault, ckpt::Tier nearest) {
    Exposure exposure{fault};
    for (auto tier = static_cast<std::size_t>(nearest); tier < status.newest.size(); ++tier) {
      if (status.newest[tier] > exposure.step) {
        exposure.source = static_cast<ckpt::Tier>(tier);
        exposure.step = *status.newest[tier];
      }
    }
    exposure.lost_steps = std::max<std::int64_t>(0, status.step - exposure.step);
    exposure.lost_time = status.step_time * exposure.lost_steps;
    return exposure;
  };
  return {expose("rank_killed", ckpt::Tier::memory), expose("node_lost", status.outlives_node),
          expose("all_killed", ckpt::Tier::local), expose("all_lost", ckpt::Tier::persistent)};
}

std::string encode(const Status& status) {
  return to_msgpack(status);
}

Status decode_status(const std::string& bytes) try {
  return nlohmann::json::from_msgpack(bytes).get<Status>();
} catch (const nlohmann::json::exception& error) {
  throw Error("the job's coordinator is of another version than this command: {}", error.what());
}

}  // namespace backstay::report
