#include "base/error.h"

#include <cerrno>
#include <system_error>

namespace backstay {

void throw_errno(std::string_view action, std::string_view thing) {
  throw Error("cannot {} {}: {}", action, thing, std::generic_category().message(errno));
}

ExitStatus exit_status_of(const std::exception& error) {
  const bool bad_input = dynamic_cast<const InputError*>(&error) != nullptr;
  return bad_input ? ExitStatus::bad_input : ExitStatus::failed;
}

}  // namespace backstay
