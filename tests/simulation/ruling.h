#pragma once

#include <fmt/format.h>

#include <array>
#include <string>

namespace backstay::simulation {

enum class Invariant {
  exact,
  one_step_for_all,
  one_history,
  keep_the_old,
  durable,
  never_start_over,
  never_kill_healthy,
  bounded,
  finishes
};

constexpr const char* name_of(Invariant invariant) {
  constexpr const char* kNames[] = {"exact",
                                    "one step for all",
                                    "one history",
                                    "keep the old",
                                    "committed means durable",
                                    "never start over",
                                    "never kill a healthy job",
                                    "bounded",
                                    "the job finishes"};
  return kNames[static_cast<int>(invariant)];
}

// How much happened, which shows that runs reach what they are meant to.
struct Tally {
  enum Count { faults, generations, epochs, resizes, exclusions, rollbacks, finished, gave_up };

  Tally& operator+=(const Tally& other) {
    for (std::size_t index = 0; index < counts.size(); ++index) {
      counts[index] += other.counts[index];
    }
    return *this;
  }

  std::string describe() const {
    return fmt::format(
        "{} faults, {} generations, {} epochs, {} resizes, {} exclusions, {} rollbacks; {} jobs "
        "finished, and {} had cause to fail",
        counts[faults], counts[generations], counts[epochs], counts[resizes], counts[exclusions],
        counts[rollbacks], counts[finished], counts[gave_up]);
  }

  std::array<std::int64_t, gave_up + 1> counts{};
};

// How one seed's run ended.
struct Ruling {
  // The invariant that was broken first, and how. Empty if none was.
  std::string violation;
  Tally tally;
};

}  // namespace backstay::simulation
