#include "runtime/cli/coordinator_command.h"

#include <csignal>
#include <thread>

#include "base/log.h"
#include "runtime/agent/candidacy.h"
#include "runtime/agent/job_folder.h"
#include "runtime/coordinator/job_code.h"
#include "runtime/coordinator/shell.h"

namespace backstay::cli {
namespace {

using coordinator::AgentStreams;
using coordinator::Epoch;
using coordinator::Office;

constexpr Seconds kPause{0.1};
constexpr Seconds kProbePatience{1};

Epoch take_office(Office& office, const Endpoint& address, const std::string& job) {
  for (agent::Candidacy candidacy;; std::this_thread::sleep_for(kPause)) {
    const Office::Lease lease = office.look();
    const bool is_dead = lease.holder && lease.holder->reachable_from_here() &&
                         probe(lease.holder->address, kProbePatience) == Probe::refused;
    if (candidacy.is_open(lease, now()) || is_dead) {
      if (const auto epoch = office.take(lease, address)) {
        return *epoch;
      }
    } else if (candidacy.seen_renewed()) {
      throw InputError("job {} has a coordinator already. Start this one before the nodes", job);
    }
  }
}

AgentStreams::Received await_first_node(Office& office, const Epoch& epoch, AgentStreams& streams) {
  while (office.is_held_by(epoch)) {
    office.renew(epoch);
    auto received = streams.next(coordinator::kLeaseRenewal);
    if (received && received->report && received->report->has_join()) {
      return std::move(*received);
    }
    if (received) {
      streams.disconnect(received->agent);
    }
  }
  throw Error("another coordinator has taken over");
}

}  // namespace

ExitStatus run_coordinator(JobFlags flags) {
  std::signal(SIGPIPE, SIG_IGN);
  // So that it listens where other machines can reach it.
  flags.nodes.emplace("2");
  const agent::AgentOptions options = resolve(flags, "");
  agent::prepare_job_folder(options);
  const auto store = ckpt::open_store(options.persistent_dir, options.storage_timeout);
  Office office(*store);
  auto streams = std::make_unique<AgentStreams>(Endpoint{options.address, 0}, office.secret());
  const Epoch epoch = take_office(office, streams->endpoint(), options.spec.name);
  log_note(fmt::format("coordinating job {} at {}", options.spec.name, epoch.address.text()));

  AgentStreams::Received first = await_first_node(office, epoch, *streams);
  const coordinator::Job job = coordinator::decode_job(first.report->join().job());
  const coordinator::Shell shell(job.spec, {*store, options.job_dir, job.billing}, epoch,
                                 std::move(streams), std::move(first));
  while (shell.in_office() && !shell.exit()) {
    std::this_thread::sleep_for(kPause);
  }
  const auto exit = shell.exit();
  if (!exit) {
    throw Error("this coordinator has lost its office; the job may go on under another");
  }
  if (!exit->message().empty()) {
    log_error(exit->message());
  }
  return ExitStatus{exit->status()};
}

}  // namespace backstay::cli
