#include "runtime/agent/election.h"

#include <thread>
#include <utility>

#include "base/log.h"
#include "runtime/coordinator/shell.h"

namespace backstay::agent {
namespace {

using coordinator::Office;

constexpr Seconds kProbePatience{1};
constexpr Seconds kQuietSearch{2};
constexpr Seconds kShortestPause{0.005};
constexpr Seconds kLongestPause{0.25};

bool can_listen_on(const Endpoint& endpoint) {
  try {
    listen_on(endpoint);
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

Election::Election(const AgentOptions& options, ckpt::Store& store, ckpt::Secret secret)
    : options_(options), store_(store), office_(store), secret_(std::move(secret)) {}

Election::~Election() = default;

std::optional<Endpoint> Election::find(const std::stop_token& stop) {
  for (std::string problem = options_.endpoint && !has_joined_
                                 ? "node 0 is to start one at " + options_.endpoint->text()
                                 : "the last one doesn't answer";
       !stop.stop_requested();) {
    if (searching_since_) {
      const Seconds searched = now() - *searching_since_;
      if (searched > options_.spec.join_timeout) {
        throw Error("found no coordinator through {} within --join-timeout: {}",
                    store_.describe(""), problem);
      }
      if (searched > kQuietSearch && !std::exchange(said_searching_, true)) {
        log_note(fmt::format("waiting for a coordinator in {}: {}", store_.describe(""), problem));
      }
      std::this_thread::sleep_for(std::clamp(searched / 10, kShortestPause, kLongestPause));
    }
    searching_since_ = searching_since_.value_or(now());
    try {
      if (auto endpoint = look()) {
        return endpoint;
      }
    } catch (const InputError&) {
      throw;
    } catch (const Error& error) {
      problem = error.what();
    }
  }
  return std::nullopt;
}

void Election::note_joined() {
  has_joined_ = true;
  searching_since_.reset();
  said_searching_ = false;
  candidacy_.note_joined();
}

std::optional<Endpoint> Election::look() {
  if (shell_ && shell_->in_office()) {
    return shell_->epoch().address;
  }
  if (shell_ && shell_->has_abdicated()) {
    candidacy_.note_abdication(now());
  }
  shell_.reset();
  const Office::Lease lease = office_.look();
  if (candidacy_.is_open(lease, now())) {
    return stand(lease);
  }
  if (!lease.holder || !lease.holder->reachable_from_here()) {
    if (lease.holder && candidacy_.seen_renewed()) {
      throw InputError(
          "job {} is already running on another machine. Stop it, or use another --job-name",
          options_.spec.name);
    }
    return std::nullopt;
  }
  const Probe answer = probe(lease.holder->address, kProbePatience);
  if (answer == Probe::refused) {
    return stand(lease);
  }
  return answer == Probe::listening ? std::optional(lease.holder->address) : std::nullopt;
}

std::optional<Endpoint> Election::stand(const Office::Lease& lease) {
  const auto endpoint = candidacy_.may_stand(now()) ? where_to_listen() : std::nullopt;
  if (!endpoint) {
    return std::nullopt;
  }
  auto streams = std::make_unique<coordinator::AgentStreams>(*endpoint, secret_);
  auto epoch = office_.take(lease, streams->endpoint());
  if (!epoch) {
    return std::nullopt;
  }
  shell_ = std::make_unique<coordinator::Shell>(
      options_.spec, coordinator::Shell::Surroundings{store_, options_.job_dir, options_.billing},
      std::move(*epoch), std::move(streams));
  return shell_->epoch().address;
}

// The first coordinator listens where the user said, so only that host may stand.
std::optional<Endpoint> Election::where_to_listen() {
  if (has_joined_ || !options_.endpoint) {
    return Endpoint{options_.address, 0};
  }
  const Endpoint& given = *options_.endpoint;
  // Node 0 needn't own the address, which may be that of a service or of a NAT.
  const Endpoint own{options_.address, given.port};
  if (options_.node ? options_.node == Node(0) && can_listen_on(own) : can_listen_on(given)) {
    return own;
  }
  if (probe(given, kProbePatience) != Probe::listening) {
    stranger_since_.reset();
    return std::nullopt;
  }
  stranger_since_ = stranger_since_.value_or(now());
  if (now() - *stranger_since_ > coordinator::kLeaseLapse) {
    throw InputError(
        "something listens on {}, but {} has no record of it. All nodes must see one shared "
        "--persistent-ckpt-dir, and no other program may use that port",
        given.text(), store_.describe(""));
  }
  return std::nullopt;
}

}  // namespace backstay::agent
