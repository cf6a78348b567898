#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace backstay::cli {

// A flag of Megatron's, NeMo's or a launch script's that the built-in trainer doesn't have.
struct ForeignFlag {
  enum class Takes { nothing, one, many };

  std::string name;
  Takes takes = Takes::nothing;
  // If there are any, other values are refused.
  std::vector<std::string> only;
  // It would change the result, and so can't be passed over.
  bool refused = false;
  // Why it is unneeded, or what Backstay lacks.
  std::string_view reason;

  // Throws InputError unless the flag, with these values, leaves the result as it is.
  void check(const std::vector<std::string>& values) const;
};

const std::vector<ForeignFlag>& foreign_flags();

// Null if there is none.
const ForeignFlag* find_foreign_flag(std::string_view name);

// All of them, by reason.
std::string describe_foreign_flags();

}  // namespace backstay::cli
