#include "runtime/cli/suggestion.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <vector>

namespace backstay::cli {
namespace {

constexpr std::size_t kLongestName = 100;
constexpr std::size_t kLettersPerSlip = 3;

std::string letters_of(std::string_view name) {
  std::string letters;
  for (const unsigned char each : name.substr(0, kLongestName)) {
    if (each != '-' && each != '_') {
      letters += static_cast<char>(std::tolower(each));
    }
  }
  return letters;
}

// The fewest insertions, deletions, changes and swaps of neighbours that make one the other.
std::size_t slips_between(std::string_view left, std::string_view right) {
  std::vector table(left.size() + 1, std::vector<std::size_t>(right.size() + 1));
  std::iota(table[0].begin(), table[0].end(), 0);
  for (std::size_t i = 1; i <= left.size(); ++i) {
    table[i][0] = i;
    for (std::size_t j = 1; j <= right.size(); ++j) {
      table[i][j] = std::min({table[i - 1][j] + 1, table[i][j - 1] + 1,
                              table[i - 1][j - 1] + (left[i - 1] == right[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && left[i - 1] == right[j - 2] && left[i - 2] == right[j - 1]) {
        table[i][j] = std::min(table[i][j], table[i - 2][j - 2] + 1);
      }
    }
  }
  return table.back().back();
}

}  // namespace

std::string suggest(std::string_view typed, std::span<const std::string> names,
                    std::string_view otherwise) {
  const std::string letters = letters_of(typed);
  const std::size_t most = std::max<std::size_t>(1, letters.size() / kLettersPerSlip);
  const std::string* best = nullptr;
  std::size_t fewest = std::string::npos;
  for (const std::string& name : names) {
    const std::string candidate = letters_of(name);
    const std::size_t slips = slips_between(letters, candidate);
    const bool is_part = letters.size() > kLettersPerSlip && candidate.find(letters) != name.npos;
    if ((slips <= most || is_part) && slips < fewest) {
      best = &name;
      fewest = slips;
    }
  }
  return best != nullptr ? fmt::format("Did you mean {}?", *best) : std::string(otherwise);
}

}  // namespace backstay::cli
