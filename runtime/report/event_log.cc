#include "runtime/report/event_log.h"

#include <fcntl.h>
#include <unistd.h>

#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "base/log.h"

namespace backstay::report {
namespace {

using Json = nlohmann::ordered_json;

Json fields(const CoordinatorStarted& e) {
  return {
      {"event", "coordinator_started"}, {"pid", e.pid}, {"host", e.host}, {"launched", e.launched}};
}

Json fields(const NodeStarted& e) {
  return {{"event", "node_started"}, {"node", e.node.value}, {"pid", e.pid}, {"host", e.host}};
}

Json fields(const SpareStarted& e) {
  return {{"event", "spare_started"}, {"pid", e.pid}, {"host", e.host}};
}

Json fields(const RankStarted& e) {
  return {
      {"event", "rank_started"}, {"rank", e.rank.value}, {"node", e.node.value}, {"pid", e.pid}};
}

Json fields(const Waiting& e) {
  return {{"event", "waiting"}, {"nodes_missing", e.nodes_missing}};
}

Json fields(const Planned& e) {
  return {{"event", "planned"},
          {"slots", e.slots},
          {"replica_slots", e.replica_slots},
          {"state_bytes", e.state_bytes}};
}

Json fields(const StepDone& e) {
  Json json = {{"event", "step"}, {"step", e.step.value}, {"seconds", e.duration.count()}};
  if (e.loss) {
    json["loss"] = *e.loss;
  }
  json["snapshot_seconds"] = e.snapshot_time.count();
  for (const auto& [name, time] : e.phases) {
    json["phases"][name] = time.count();
  }
  if (!e.values.empty()) {
    json["values"] = e.values;
  }
  return json;
}

Json fields(const Committed& e) {
  Json json = {{"event", "committed"}, {"step", e.step.value}, {"tier", name_of(e.tier)}};
  if (e.skipped > 0) {
    json["skipped"] = e.skipped;
  }
  if (e.times) {
    json["seconds"] = (e.times->copy + e.times->commit).count();
  }
  return json;
}

Json with_culprit(Json json, std::optional<Node> node, std::optional<Rank> rank) {
  if (node) {
    json["node"] = node->value;
  }
  if (rank) {
    json["rank"] = rank->value;
  }
  return json;
}

Json fields(const FaultInjected& e) {
  return with_culprit({{"event", "fault_injected"}, {"kind", name_of(e.kind)}}, e.node, e.rank);
}

Json fields(const Fault& e) {
  Json json = with_culprit({{"event", "fault"}, {"kind", name_of(e.kind)}, {"reason", e.reason}},
                           e.node, e.rank);
  if (!e.host.empty()) {
    json["host"] = e.host;
  }
  for (const Rank rank : e.waiting) {
    json["waiting"].push_back(rank.value);
  }
  if (!e.stack.empty()) {
    json["stack"] = e.stack;
  }
  if (e.unseen) {
    json["unseen_seconds"] = e.unseen->count();
  }
  return json;
}

Json fields(const Excluded& e) {
  return {{"event", "excluded"}, {"host", e.host}};
}

Json fields(const Resized& e) {
  return {{"event", "resized"}, {"nodes", e.nodes}};
}

Json fields(const RolledBack& e) {
  Json json = {
      {"event", "rolled_back"}, {"step", e.step.value}, {"skipped_steps", e.skipped_steps}};
  if (e.lr) {
    json["lr"] = *e.lr;
  }
  return json;
}

Json fields(const Restored& e) {
  Json json = {{"event", "restored"}, {"step", e.step.value}, {"sources", Json::array()}};
  for (const ckpt::Tier tier : e.sources) {
    json["sources"].push_back(name_of(tier));
  }
  if (e.downtime) {
    json["seconds"] = e.downtime->count();
    json["redone_steps"] = e.redone_steps;
  }
  return json;
}

Json fields(const Warning& e) {
  return {{"event", "warning"}, {"message", e.message}};
}

Json fields(const Stopping& e) {
  return {{"event", "stopping"}, {"reason", e.reason}};
}

Json fields(const Stopped& e) {
  return {{"event", "stopped"}, {"step", e.step.value}};
}

Json fields(const Failed& e) {
  return {{"event", "failed"}, {"reason", e.reason}};
}

Json fields(const Finished& e) {
  return {{"event", "finished"}, {"step", e.step.value}};
}

}  // namespace

std::string job_name_of(const std::filesystem::path& log) {
  return as_utf8(absolute(log).lexically_normal().parent_path().filename());
}

std::string as_utf8(const std::string& text) {
  return Json::parse(Json(text).dump(-1, ' ', false, Json::error_handler_t::replace));
}

std::string to_json_line(const Event& event, double unix_time) {
  Json line = {{"time", unix_time}};
  line.update(std::visit([](const auto& each) { return fields(each); }, event));
  return line.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

void EventLog::append(const Event& event, double unix_time) {
  try {
    if (!file_) {
      open();
    }
    write_all(file_, bytes_of(to_json_line(event, unix_time)), path_.native());
    failing_ = false;
  } catch (const Error& error) {
    file_ = Fd();
    if (!std::exchange(failing_, true)) {
      log_warning(fmt::format("events are being lost: {}", error.what()));
    }
  }
}

void EventLog::open() {
  file_ = open_file(path_, O_RDWR | O_CREAT | O_APPEND);
  // A line that a crash tore must not swallow the next one.
  const auto size = static_cast<off_t>(file_size(file_, path_.native()));
  char last = '\n';
  if (size > 0 && pread(file_.get(), &last, 1, size - 1) == 1 && last != '\n') {
    write_all(file_, bytes_of("\n"), path_.native());
  }
}

}  // namespace backstay::report
