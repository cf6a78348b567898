#include "runtime/coordinator/injection.h"

#include <algorithm>
#include <sstream>
#include <utility>

#include "base/checksum.h"
#include "base/error.h"
#include "runtime/coordinator/interval.h"

namespace backstay::coordinator {
namespace {

using report::FaultKind;
using Trigger = Injection::Trigger;

std::optional<FaultKind> parse_kind(std::string_view name) {
  for (const auto kind : {FaultKind::rank_killed, FaultKind::rank_hung, FaultKind::node_lost}) {
    if (name == report::name_of(kind)) {
      return kind;
    }
  }
  if (name != "random") {
    throw Error("the kinds are rank_killed, rank_hung, random and node_lost");
  }
  return std::nullopt;
}

void parse_trigger(std::string_view key, std::string_view value, Injection& injection) {
  if (const auto step = parse_count(value); key == "step" && step > 0) {
    injection.step = Step(*step);
  } else if (const auto time = parse_duration(value); time && (key == "time" || key == "every")) {
    injection.trigger = key == "time" ? Trigger::time : Trigger::every;
    injection.time = *time;
  } else {
    throw Error(
        "write KIND@step=N, KIND@time=SECONDS or KIND@every=SECONDS, with a number above 0");
  }
}

void parse_target(std::string_view key, std::string_view value, int nodes, int ranks,
                  Injection& injection) {
  const auto number = parse_count(value);
  if (!number || (key != "rank" && key != "node") || injection.rank || injection.node) {
    throw Error("after the trigger comes one of ,rank=R and ,node=K");
  }
  const int count = key == "rank" ? ranks : nodes;
  if (*number >= count) {
    throw Error("this job's {}s are 0 to {}", key, count - 1);
  }
  if (key == "rank") {
    injection.rank = Rank(*number);
  } else {
    injection.node = Node(*number);
  }
}

std::pair<std::string, std::string> next_setting(std::istream& stream) {
  std::string setting;
  std::getline(stream, setting, ',');
  const std::size_t equals = std::min(setting.find('='), setting.size());
  return {setting.substr(0, equals), setting.substr(std::min(equals + 1, setting.size()))};
}

}  // namespace

Injection Injection::parse(const std::string& text, int nodes, int ranks_per_node) {
  try {
    std::istringstream stream(text);
    std::string kind;
    std::getline(stream, kind, '@');
    Injection injection{.kind = parse_kind(kind), .text = text};
    const auto [trigger, when] = next_setting(stream);
    parse_trigger(trigger, when, injection);
    while (stream.good()) {
      const auto [key, value] = next_setting(stream);
      parse_target(key, value, nodes, nodes * ranks_per_node, injection);
    }
    return injection;
  } catch (const Error& error) {
    throw InputError("cannot inject \"{}\": {}", text, error.what());
  }
}

Injector::Injector(std::vector<Injection> injections, int nodes, int ranks_per_node,
                   std::set<std::string> fired, std::uint64_t seed)
    : injections_(std::move(injections)),
      nodes_(nodes),
      ranks_per_node_(ranks_per_node),
      fired_(std::move(fired)),
      random_(seed) {}

std::vector<Step> Injector::pauses() const {
  std::vector<Step> steps;
  for (std::size_t index = 0; index < injections_.size(); ++index) {
    if (injections_[index].trigger == Trigger::step && pending(index)) {
      steps.push_back(injections_[index].step);
    }
  }
  return steps;
}

void Injector::resume(Instant now) {
  began_ = began_.value_or(now);
  armed_.resize(injections_.size());
  for (std::optional<Instant>& since : armed_) {
    since = since.value_or(now);
  }
}

std::vector<Injector::Shot> Injector::due_at(Step step) {
  std::vector<Shot> shots;
  for (std::size_t index = 0; index < injections_.size(); ++index) {
    const Injection& injection = injections_[index];
    if (injection.trigger == Trigger::step && injection.step == step && pending(index)) {
      shots.push_back(fire(index));
    }
  }
  return shots;
}

std::vector<Injector::Shot> Injector::due_at(Instant now) {
  std::vector<Shot> shots;
  for (std::size_t index = 0; index < armed_.size(); ++index) {
    const Injection& injection = injections_[index];
    const auto since = injection.trigger == Trigger::every ? armed_[index] : began_;
    if (injection.trigger != Trigger::step && since && now - *since >= injection.time &&
        pending(index)) {
      shots.push_back(fire(index));
      armed_[index].reset();
    }
  }
  return shots;
}

// The same flag given twice is two injections.
std::string Injector::name_of(std::size_t index) const {
  const std::string& text = injections_[index].text;
  const auto twins = std::count_if(injections_.begin(), injections_.begin() + index,
                                   [&](const Injection& other) { return other.text == text; });
  return fmt::format("{:08x}-{}", checksum(bytes_of(text)), twins);
}

Injector::Shot Injector::fire(std::size_t index) {
  const Injection& injection = injections_[index];
  const bool repeats = injection.trigger == Trigger::every;
  // Unless one is named: the last rank, or for a repeating fault any rank.
  const auto pick = [&](int count) {
    return repeats ? static_cast<std::int64_t>(random_() % count) : count - 1;
  };
  const Rank rank = injection.rank.value_or(
      Rank(injection.node ? injection.node->value * ranks_per_node_ + pick(ranks_per_node_)
                          : pick(nodes_ * ranks_per_node_)));
  const FaultKind kind =
      injection.kind.value_or(random_() % 2 == 0 ? FaultKind::rank_killed : FaultKind::rank_hung);
  Shot shot{{kind, Node(rank.value / ranks_per_node_)}};
  if (kind != FaultKind::node_lost) {
    shot.fault.rank = rank;
  }
  if (!repeats) {
    shot.once = name_of(index);
    fired_.insert(*shot.once);
  }
  return shot;
}

}  // namespace backstay::coordinator
