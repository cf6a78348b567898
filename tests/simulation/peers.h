#pragma once

#include <optional>
#include <vector>

#include "base/ids.h"
#include "tests/simulation/loop.h"

namespace backstay::simulation {

// One generation's communicator. Each step has one collective, which ends when all have entered it.
struct Peers {
  struct Member {
    const Host& host;
    Bell& bell;
  };
  // What goes wrong with a step's numbers.
  enum class Flaw { none, at_once, later };

  void enter(Step step, int ranks) {
    if (++entered == ranks) {
      entered = 0;
      completed = step;
      flaw = std::exchange(next_flaw, Flaw::none);
      wake_all();
    }
  }
  void abort() {
    broken = true;
    wake_all();
  }
  void wake_all() {
    for (const Member& member : members) {
      member.bell.ring();
    }
  }

  std::vector<Member> members;
  int entered = 0;
  Step completed;
  bool broken = false;
  // Of `completed`.
  Flaw flaw = Flaw::none;
  Flaw next_flaw = Flaw::none;
};

}  // namespace backstay::simulation
