#pragma once

#include <functional>
#include <string>
#include <vector>

#include "runtime/train/options.h"

namespace backstay::train {

// One training flag, bound to its member of a TrainOptions. Parsing, checks, a rank's command line
// and the comparison on resume all read this one declaration.
struct Flag {
  // What a change of the flag means to a job that resumes.
  enum class Role { identity, setting, free };
  enum class Form { toggle, value, list };

  struct Binding {
    Form form = Form::value;
    // As --help shows it.
    std::string type;
    // Throws InputError, without the flag's name. It takes what text() gives for a member that is
    // not set, which objection() may not.
    std::function<void(const std::string&)> set;
    std::function<std::string()> text;
    // Why a user can't give this value, or nothing if they can.
    std::function<std::string(const std::string&)> objection;
  };

  std::string name;
  Binding binding;
  Role role = Role::free;
  std::string help;
  // Other names, with commas between.
  std::string aliases;
  std::string group;
};

// A switch that stands for other flags' values.
struct Shorthand {
  std::string name;
  FlagValues values;
  std::string help;
};

// Between the words of a list.
constexpr char kSeparator = '\0';
std::vector<std::string> words_of(const std::string& list);

// Those that make up an Architecture, and all of them.
std::vector<Flag> flags_of(Architecture& shape);
std::vector<Flag> flags_of(TrainOptions& options);
std::vector<Shorthand> shorthands();

// Sets those of `flags` that `values` has. Throws InputError.
void assign(const std::vector<Flag>& flags, const FlagValues& values);

}  // namespace backstay::train
