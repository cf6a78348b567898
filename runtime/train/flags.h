#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "runtime/train/options.h"

namespace backstay::train {

// One training flag, bound to its member of a TrainOptions. Parsing, checks, JSON and the
// comparison on resume all read this one declaration.
struct Flag {
  // What a change of the flag means to a job that resumes.
  enum class Role { identity, setting, free };

  std::string name;
  std::variant<std::int64_t*, double*, bool*, std::string*> value;
  Role role = Role::free;
  std::string help;
  // The range of a number, inclusive.
  double least = 0;
  double most = 0;
  std::string alias;

  std::string text() const;
  // Why `number` is no value for this flag, or nothing if it is one.
  std::string objection(double number) const;
};

std::vector<Flag> flags_of(TrainOptions& options);

}  // namespace backstay::train
