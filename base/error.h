#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string_view>
#include <utility>

namespace backstay {

// The one way to report an error. The message names the thing, the cause and, where there is
// one, the next thing to do.
class Error : public std::runtime_error {
 public:
  template <class... Args>
  explicit Error(fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

// The user's flags or files are at fault, so trying again won't help. Ends in exit status 2.
class InputError : public Error {
 public:
  using Error::Error;
};

// Throws "cannot <action> <thing>: <errno's text>".
[[noreturn]] void throw_errno(std::string_view action, std::string_view thing);

// Returns the result of a system call, or throws as above if it is negative.
template <class Result>
Result checked(Result result, std::string_view action, std::string_view thing) {
  if (result < 0) {
    throw_errno(action, thing);
  }
  return result;
}

// How a command ends.
enum class ExitStatus { finished = 0, failed = 1, bad_input = 2, requeue = 75 };

ExitStatus exit_status_of(const std::exception& error);

}  // namespace backstay
