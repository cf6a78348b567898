#pragma once

#include <fmt/format.h>

#include <compare>
#include <cstdint>

namespace backstay {

// A number that can't be mistaken for a number of another kind.
template <class Kind>
struct Id {
  std::int64_t value = 0;

  constexpr Id() = default;
  constexpr explicit Id(std::int64_t number) : value(number) {}

  friend constexpr auto operator<=>(const Id&, const Id&) = default;
  friend constexpr Id operator+(Id id, std::int64_t count) { return Id(id.value + count); }
  friend constexpr std::int64_t operator-(Id left, Id right) { return left.value - right.value; }
};

// Steps count from 1. Step 0 is the state before any training.
using Step = Id<struct StepKind>;
// Ranks and nodes count from 0.
using Rank = Id<struct RankKind>;
using Node = Id<struct NodeKind>;
// Each start or recovery opens a generation, with a higher number than any before it.
using Generation = Id<struct GenerationKind>;

}  // namespace backstay

template <class Kind>
struct fmt::formatter<backstay::Id<Kind>> : fmt::formatter<long long> {
  template <class Context>
  auto format(backstay::Id<Kind> id, Context& context) const {
    return fmt::formatter<long long>::format(id.value, context);
  }
};
