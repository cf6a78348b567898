#include "runtime/report/event_reader.h"

#include <simdjson.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <fstream>
#include <unordered_map>

#include "base/error.h"

namespace backstay::report {
namespace {

// Within these, no sum of steps or of times overflows.
constexpr double kLargestCount = 1e15;
constexpr double kLatestTime = 1e11;

// One line's fields. One that is missing, or is of another type, has no value.
class Fields {
 public:
  explicit Fields(simdjson::dom::object object) : object_(object) {}

  template <class Value>
  std::optional<Value> get(std::string_view name) const {
    Value value;
    return object_[name].get(value) == simdjson::SUCCESS ? std::optional(value) : std::nullopt;
  }
  std::optional<double> within(std::string_view name, double most) const {
    const auto number = get<double>(name);
    return number >= 0 && number <= most ? number : std::nullopt;
  }
  std::int64_t count(std::string_view name) const {
    return std::llround(within(name, kLargestCount).value_or(0));
  }
  template <class Number>
  std::optional<Number> id(std::string_view name) const {
    return within(name, kLargestCount) ? std::optional(Number(count(name))) : std::nullopt;
  }
  std::optional<Seconds> time(std::string_view name) const {
    const auto number = within(name, kLatestTime);
    return number ? std::optional(Seconds(*number)) : std::nullopt;
  }
  std::string text(std::string_view name) const {
    return std::string(get<std::string_view>(name).value_or(""));
  }
  template <class Value>
  std::map<std::string, Value> numbers(std::string_view name) const {
    std::map<std::string, Value> numbers;
    if (const auto object = get<simdjson::dom::object>(name)) {
      for (const auto [key, element] : *object) {
        if (double number = 0; element.get(number) == simdjson::SUCCESS) {
          numbers.emplace(key, number);
        }
      }
    }
    return numbers;
  }

 private:
  simdjson::dom::object object_;
};

template <class Enum>
std::optional<Enum> named(std::string_view name, Enum last) {
  for (int number = 0; number <= static_cast<int>(last); ++number) {
    if (name_of(static_cast<Enum>(number)) == name) {
      return static_cast<Enum>(number);
    }
  }
  return std::nullopt;
}

using Parsed = std::optional<Event>;

Parsed parse_step(const Fields& f) {
  const auto step = f.id<Step>("step");
  if (!step) {
    return std::nullopt;
  }
  auto phases = f.numbers<Seconds>("phases");
  std::erase_if(phases, [](const auto& phase) {
    return phase.second < Seconds() || phase.second > Seconds(kLatestTime);
  });
  return StepDone{*step,
                  f.time("seconds").value_or(Seconds()),
                  f.time("snapshot_seconds").value_or(Seconds()),
                  f.get<double>("loss"),
                  std::move(phases),
                  f.numbers<double>("values")};
}

Parsed parse_commit(const Fields& f) {
  const auto step = f.id<Step>("step");
  const auto tier = named(f.text("tier"), ckpt::Tier::persistent);
  return step && tier ? Parsed(Committed{*step, *tier, f.count("skipped")}) : std::nullopt;
}

Parsed parse_injection(const Fields& f) {
  const auto kind = named(f.text("kind"), FaultKind::storage_stalled);
  return kind ? Parsed(FaultInjected{*kind, f.id<Node>("node"), f.id<Rank>("rank")}) : std::nullopt;
}

// A kind from a later version is a fault all the same.
Parsed parse_fault(const Fields& f) {
  const auto kind = named(f.text("kind"), FaultKind::storage_stalled);
  return Fault{.kind = kind.value_or(FaultKind::rank_failed),
               .reason = (kind ? "" : f.text("kind") + ": ") + f.text("reason"),
               .node = f.id<Node>("node"),
               .rank = f.id<Rank>("rank"),
               .host = f.text("host"),
               .unseen = f.time("unseen_seconds")};
}

Parsed parse_restore(const Fields& f) {
  Restored restored{Step(f.count("step")), {}, f.time("seconds"), f.count("redone_steps")};
  if (const auto sources = f.get<simdjson::dom::array>("sources")) {
    for (const simdjson::dom::element source : *sources) {
      if (std::string_view name; source.get(name) == simdjson::SUCCESS) {
        if (const auto tier = named(name, ckpt::Tier::persistent)) {
          restored.sources.insert(*tier);
        }
      }
    }
  }
  return restored;
}

// Only the fields that a reader has a use for.
const std::unordered_map<std::string_view, std::function<Parsed(const Fields&)>> kParsers = {
    {"step", parse_step},
    {"committed", parse_commit},
    {"fault_injected", parse_injection},
    {"fault", parse_fault},
    {"restored", parse_restore},
    {"coordinator_started",
     [](const Fields& f) {
       return CoordinatorStarted{f.count("pid"), f.text("host"),
                                 f.within("launched", kLatestTime).value_or(kLatestTime)};
     }},
    {"node_started",
     [](const Fields& f) {
       return NodeStarted{Node(f.count("node")), f.count("pid"), f.text("host")};
     }},
    {"rank_started",
     [](const Fields& f) {
       return RankStarted{Rank(f.count("rank")), Node(f.count("node")), f.count("pid")};
     }},
    {"spare_started",
     [](const Fields& f) {
       return SpareStarted{f.count("pid"), f.text("host")};
     }},
    {"waiting",
     [](const Fields& f) { return Waiting{static_cast<int>(f.count("nodes_missing"))}; }},
    {"excluded", [](const Fields& f) { return Excluded{f.text("host")}; }},
    {"resized", [](const Fields& f) { return Resized{static_cast<int>(f.count("nodes"))}; }},
    {"rolled_back",
     [](const Fields& f) {
       return RolledBack{Step(f.count("step")), f.count("skipped_steps"), f.get<double>("lr")};
     }},
    {"warning", [](const Fields& f) { return Warning{f.text("message")}; }},
    {"stopping", [](const Fields& f) { return Stopping{f.text("reason")}; }},
    {"stopped", [](const Fields& f) { return Stopped{Step(f.count("step"))}; }},
    {"failed", [](const Fields& f) { return Failed{f.text("reason")}; }},
    {"finished", [](const Fields& f) { return Finished{Step(f.count("step"))}; }}};

}  // namespace

std::int64_t read_events(const std::filesystem::path& path,
                         const std::function<void(const Event&, double)>& take) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  std::ifstream file(path, std::ios::binary);
  simdjson::dom::parser parser;
  std::int64_t unreadable = 0;
  for (std::string line; std::getline(file, line);) {
    line.erase(0, line.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0);
    line.reserve(line.size() + simdjson::SIMDJSON_PADDING);
    simdjson::dom::object object;
    if (parser.parse(line).get(object) != simdjson::SUCCESS) {
      unreadable += line.find_first_not_of(" \t\r") == std::string::npos ? 0 : 1;
      continue;
    }
    const Fields fields(object);
    const auto time = fields.within("time", kLatestTime);
    const auto name = fields.get<std::string_view>("event");
    const auto known = kParsers.find(name.value_or(""));
    if (time && name && known == kParsers.end()) {
      continue;
    }
    if (const Parsed event = time && name ? known->second(fields) : std::nullopt) {
      take(*event, *time);
    } else {
      ++unreadable;
    }
  }
  if (!file.eof()) {
    throw InputError("cannot read {}: {}", path.native(), std::strerror(errno));
  }
  return unreadable;
}

}  // namespace backstay::report
