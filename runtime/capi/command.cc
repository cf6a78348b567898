#include "runtime/capi/command.h"

#include <dlfcn.h>

#include <filesystem>

#include "base/process.h"
#include "runtime/rank/channel.h"

namespace backstay::capi {
namespace {

// Found as the library loads, since the program may change its folder.
const std::filesystem::path kProgram = [] {
  Dl_info library{};
  dladdr(reinterpret_cast<void*>(&start_command), &library);
  return std::filesystem::weakly_canonical(library.dli_fname).parent_path() / "../bin/backstay";
}();

}  // namespace

Fd start_command(const std::string& command, const std::vector<std::string>& arguments) {
  auto [ours, theirs] = rank::socket_pair();
  std::vector<std::string> all{kProgram, command, fmt::format("--socket={}", theirs.get())};
  all.insert(all.end(), arguments.begin(), arguments.end());
  Process::detach(all, theirs);
  return std::move(ours);
}

}  // namespace backstay::capi
