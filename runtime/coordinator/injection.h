#pragma once

#include <optional>
#include <random>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "runtime/report/event.h"

namespace backstay::coordinator {

// A fault that the user asked for.
struct Injection {
  enum class Trigger { step, time, every, now };

  // Nothing for `random`: a rank is killed or hung.
  std::optional<report::FaultKind> kind;
  Trigger trigger = Trigger::step;
  Step step;
  Seconds time{};
  std::optional<Rank> rank;
  std::optional<Node> node;
  // Of a fault of storage.
  Seconds duration{5};
  std::string text;

  // Reads KIND@step=N, KIND@time=S or KIND@every=S, then ,rank=R or ,node=K, and ,for=S. With
  // `at_once`, it reads KIND and the rest. Throws InputError.
  static Injection parse(const std::string& text, int nodes, int ranks_per_node,
                         bool at_once = false);
  // All that may be injected, apart from `random`.
  static std::span<const report::FaultKind> kinds();
  // Of those and `random`, as a list.
  static std::string names();
};

// Decides when each injection fires, and at whom. Pure.
class Injector {
 public:
  struct Shot {
    report::FaultInjected fault;
    // The name under which to record that it has fired, for one that fires once in a job's life.
    std::optional<std::string> once;
    Seconds duration{};
  };

  Injector(std::vector<Injection> injections, int nodes, int ranks_per_node,
           std::set<std::string> fired, std::uint64_t seed);

  // The steps at whose end ranks should wait, so that the fault lands just there.
  std::vector<Step> pauses() const;
  // Call as each generation opens. `time` counts from the first, and `every` from the latest.
  void resume(int nodes, Instant now);

  std::vector<Shot> due_at(Step step);
  std::vector<Shot> due_at(Instant now);
  Shot aim(const Injection& injection);

 private:
  bool pending(std::size_t index) const { return !fired_.contains(names_[index]); }
  Shot fire(std::size_t index);

  std::vector<Injection> injections_;
  std::vector<std::string> names_;
  int nodes_;
  int ranks_per_node_;
  std::set<std::string> fired_;
  std::mt19937_64 random_;
  std::optional<Instant> began_;
  struct Armed {
    Instant since;
    // It counts anew from the next generation's start.
    bool restarts = true;
  };
  std::vector<Armed> armed_;
};

}  // namespace backstay::coordinator
