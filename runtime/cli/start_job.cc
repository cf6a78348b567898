#include "runtime/cli/start_job.h"

#include <unistd.h>

#include <cstdlib>

#include "base/log.h"
#include "runtime/agent/agent.h"
#include "runtime/agent/checkup.h"
#include "runtime/agent/preflight.h"
#include "runtime/agent/simulation.h"
#include "runtime/cli/slurm.h"

namespace backstay::cli {

std::string installed_file(const char* relative_path) {
  const auto path = (std::filesystem::read_symlink("/proc/self/exe").parent_path() / relative_path)
                        .lexically_normal();
  checked(access(path.c_str(), R_OK), "find", path.native());
  return path;
}

agent::AgentOptions fitted_to_host(const JobFlags& flags, agent::AgentOptions options) {
  fit_to_slurm(flags, options);
  if (const char* name = std::getenv("BACKSTAY_HOST"); name != nullptr && *name != '\0') {
    options.host = name;
  }
  return options;
}

ExitStatus start_job(const JobFlags& flags, const agent::AgentOptions& resolved) {
  const agent::AgentOptions options = fitted_to_host(flags, resolved);
  if (const auto step = agent::preflight(options)) {
    fmt::print("job {} finished at step {}; a higher --max-steps trains on\n", options.spec.name,
               *step);
    return ExitStatus::finished;
  }
  agent::warn_of_findings(options);
  const agent::Outcome outcome =
      flags.simulated_nodes ? agent::simulate_nodes(options, *flags.simulated_nodes + flags.spares,
                                                    !flags.no_replace_nodes)
                            : agent::run_agent(options);
  if (!outcome.message.empty()) {
    log_error(outcome.message);
  }
  return outcome.status;
}

}  // namespace backstay::cli
