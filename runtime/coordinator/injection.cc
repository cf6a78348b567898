#include "runtime/coordinator/injection.h"

#include <algorithm>
#include <array>
#include <map>
#include <sstream>
#include <utility>

#include "base/checksum.h"
#include "base/error.h"
#include "runtime/coordinator/interval.h"

namespace backstay::coordinator {
namespace {

using report::FaultKind;
using Trigger = Injection::Trigger;

constexpr std::array kKinds = {
    FaultKind::rank_killed,        FaultKind::rank_hung,    FaultKind::rank_stuck,
    FaultKind::rank_slow,          FaultKind::node_lost,    FaultKind::node_frozen,
    FaultKind::coordinator_killed, FaultKind::preempt,      FaultKind::nan,
    FaultKind::bit_flip,           FaultKind::ckpt_corrupt, FaultKind::disk_full,
    FaultKind::storage_stalled};

bool strikes_a_rank(FaultKind kind) {
  return report::name_of(kind).starts_with("rank_") || kind == FaultKind::nan ||
         kind == FaultKind::bit_flip || kind == FaultKind::ckpt_corrupt;
}

std::optional<FaultKind> parse_kind(std::string_view name) {
  for (const FaultKind kind : kKinds) {
    if (name == report::name_of(kind)) {
      return kind;
    }
  }
  if (name != "random") {
    throw Error("the kinds are {}", Injection::names());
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
  if (const auto duration = parse_duration(value); duration && key == "for") {
    if (injection.kind != FaultKind::disk_full && injection.kind != FaultKind::storage_stalled) {
      throw Error("only disk_full and storage_stalled take ,for=SECONDS");
    }
    injection.duration = *duration;
    return;
  }
  const auto number = parse_count(value);
  if (!number || (key != "rank" && key != "node") || injection.rank || injection.node) {
    throw Error("at its end may come one of ,rank=R and ,node=K");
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

std::span<const FaultKind> Injection::kinds() {
  return kKinds;
}

std::string Injection::names() {
  std::string list;
  for (const FaultKind kind : kKinds) {
    list += fmt::format("{}, ", report::name_of(kind));
  }
  return list + "random";
}

Injection Injection::parse(const std::string& text, int nodes, int ranks_per_node, bool at_once) {
  try {
    if (at_once && text.find('@') != std::string::npos) {
      throw Error("it strikes at once, so give no @");
    }
    std::istringstream stream(text);
    std::string kind;
    std::getline(stream, kind, at_once ? ',' : '@');
    Injection injection{.kind = parse_kind(kind), .text = text};
    if (injection.kind == FaultKind::bit_flip && nodes * ranks_per_node == 1) {
      throw Error("a flipped bit shows only beside another rank's weights, and this job has one");
    }
    if (at_once) {
      injection.trigger = Trigger::now;
    } else {
      const auto [trigger, when] = next_setting(stream);
      parse_trigger(trigger, when, injection);
    }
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
      random_(seed) {
  // The same flag given twice is two injections.
  std::map<std::string, int> twins;
  for (const Injection& injection : injections_) {
    names_.push_back(
        fmt::format("{:08x}-{}", checksum(bytes_of(injection.text)), twins[injection.text]++));
  }
}

std::vector<Step> Injector::pauses() const {
  std::vector<Step> steps;
  for (std::size_t index = 0; index < injections_.size(); ++index) {
    if (injections_[index].trigger == Trigger::step && pending(index)) {
      steps.push_back(injections_[index].step);
    }
  }
  return steps;
}

void Injector::resume(int nodes, Instant now) {
  nodes_ = nodes;
  began_ = began_.value_or(now);
  armed_.resize(injections_.size());
  for (Armed& armed : armed_) {
    armed = {armed.restarts ? now : armed.since, false};
  }
}

std::vector<Injector::Shot> Injector::due_at(Step step) {
  // Twins fire one each time that the step is reached.
  std::set<std::string> texts;
  std::vector<Shot> shots;
  for (std::size_t index = 0; index < injections_.size(); ++index) {
    const Injection& injection = injections_[index];
    if (injection.trigger == Trigger::step && injection.step == step && pending(index) &&
        texts.insert(injection.text).second) {
      shots.push_back(fire(index));
    }
  }
  return shots;
}

std::vector<Injector::Shot> Injector::due_at(Instant now) {
  std::vector<Shot> shots;
  for (std::size_t index = 0; index < armed_.size(); ++index) {
    const Injection& injection = injections_[index];
    const auto since = injection.trigger == Trigger::every ? armed_[index].since : *began_;
    if (injection.trigger != Trigger::step && now - since >= injection.time && pending(index)) {
      shots.push_back(fire(index));
      // One that ends no generation comes again all the same.
      armed_[index] = {now, true};
    }
  }
  return shots;
}

Injector::Shot Injector::fire(std::size_t index) {
  Shot shot = aim(injections_[index]);
  if (injections_[index].trigger != Trigger::every) {
    shot.once = names_[index];
    fired_.insert(names_[index]);
  }
  return shot;
}

Injector::Shot Injector::aim(const Injection& injection) {
  // Unless one is named: the last rank, or for a repeating fault any rank.
  const auto pick = [&](int count) {
    const bool repeats = injection.trigger == Trigger::every;
    return repeats ? static_cast<std::int64_t>(random_() % count) : count - 1;
  };
  const int ranks = nodes_ * ranks_per_node_;
  const Rank named = injection.rank.value_or(
      Rank(injection.node ? injection.node->value * ranks_per_node_ + pick(ranks_per_node_)
                          : pick(ranks)));
  // The job may have shrunk.
  const Rank rank(named.value % ranks);
  const FaultKind kind =
      injection.kind.value_or(random_() % 2 == 0 ? FaultKind::rank_killed : FaultKind::rank_hung);
  Shot shot{.duration = injection.duration};
  shot.fault = {kind, Node(rank.value / ranks_per_node_)};
  if (strikes_a_rank(kind)) {
    shot.fault.rank = rank;
  }
  const bool is_aimed = injection.rank || injection.node;
  if (kind == FaultKind::coordinator_killed || (kind == FaultKind::storage_stalled && !is_aimed)) {
    shot.fault.node.reset();
  }
  return shot;
}

}  // namespace backstay::coordinator
