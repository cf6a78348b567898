#pragma once

#include <optional>
#include <random>
#include <set>
#include <string>
#include <vector>

#include "runtime/report/event.h"

namespace backstay::coordinator {

// A fault that the user asked for.
struct Injection {
  enum class Trigger { step, time, every };

  // Nothing for `random`: a rank is killed or hung.
  std::optional<report::FaultKind> kind;
  Trigger trigger = Trigger::step;
  Step step;
  Seconds time{};
  std::optional<Rank> rank;
  std::optional<Node> node;
  std::string text;

  // Reads KIND@step=N, KIND@time=S or KIND@every=S, then ,rank=R or ,node=K. Throws InputError.
  static Injection parse(const std::string& text, int nodes, int ranks_per_node);
};

// Decides when each injection fires, and at whom. Pure.
class Injector {
 public:
  struct Shot {
    report::FaultInjected fault;
    // The name under which to record that it has fired, for one that fires once in a job's life.
    std::optional<std::string> once;
  };

  Injector(std::vector<Injection> injections, int nodes, int ranks_per_node,
           std::set<std::string> fired, std::uint64_t seed);

  // The steps at whose end ranks should wait, so that the fault lands just there.
  std::vector<Step> pauses() const;
  // Call as each generation opens. `time` counts from the first, and `every` from the latest.
  void resume(Instant now);

  std::vector<Shot> due_at(Step step);
  std::vector<Shot> due_at(Instant now);

 private:
  std::string name_of(std::size_t index) const;
  bool pending(std::size_t index) const { return !fired_.contains(name_of(index)); }
  Shot fire(std::size_t index);

  std::vector<Injection> injections_;
  int nodes_;
  int ranks_per_node_;
  std::set<std::string> fired_;
  std::mt19937_64 random_;
  std::optional<Instant> began_;
  // When each `every` was armed; nothing once it has fired in this generation.
  std::vector<std::optional<Instant>> armed_;
};

}  // namespace backstay::coordinator
