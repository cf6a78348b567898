#include "runtime/cli/operator_commands.h"

#include <algorithm>
#include <set>
#include <thread>

#include "ckpt/catalog.h"
#include "ckpt/open_store.h"
#include "ckpt/wire.h"
#include "runtime/agent/candidacy.h"
#include "runtime/agent/job_folder.h"
#include "runtime/coordinator/streams.h"
#include "runtime/report/event_log.h"

namespace backstay::cli {
namespace {

using coordinator::Office;

constexpr Seconds kPatience{60};
constexpr Seconds kProbePatience{1};
constexpr int kMostRefusals = 30;
constexpr Seconds kPause{0.1};
// In which a dead coordinator's agents elect the next.
constexpr Seconds kFailover{2};

class RemoteJob {
 public:
  explicit RemoteJob(const std::string& job_dir)
      : job_dir_(job_dir),
        store_(ckpt::open_store(agent::store_location_of(job_dir))),
        office_(*store_) {}

  ckpt::Store& store() { return *store_; }
  Office& office() { return office_; }
  // As ask() last saw it.
  const Office::Lease& lease() const { return lease_; }

  // The coordinator's answer, or nothing if the job is not running. Throws if it is a refusal.
  std::optional<std::string> ask(const proto::Request& request) {
    agent::Candidacy watch;
    std::optional<Instant> dead_since;
    std::string problem = "its coordinator doesn't answer";
    for (const Instant deadline = now() + kPatience; now() < deadline;
         std::this_thread::sleep_for(kPause)) {
      lease_ = office_.look();
      const bool reachable = lease_.holder && lease_.holder->reachable_from_here();
      const Probe found = reachable ? probe(lease_.holder->address, kProbePatience) : Probe::silent;
      dead_since = found == Probe::refused ? dead_since.value_or(now()) : std::optional<Instant>();
      const bool is_open = watch.is_open(lease_, now());
      if (const auto answer =
              found == Probe::listening && !lease_.vacant() ? send(request) : std::nullopt) {
        if (ExitStatus{answer->status()} != ExitStatus::requeue) {
          return accept(*answer);
        }
        problem = answer->message();
      } else if (is_open || (dead_since && now() - *dead_since >= kFailover)) {
        return std::nullopt;
      } else if (lease_.holder && !reachable && watch.seen_renewed()) {
        throw InputError("{} runs on one machine, so give this command there", job_dir_);
      }
    }
    throw Error("cannot reach the job in {}: {}", job_dir_, problem);
  }

 private:
  std::optional<proto::Exit> send(const proto::Request& request) {
    const Instant began = now();
    const auto stream =
        coordinator::CoordinatorStream::open(lease_.holder->address, office_.secret(false));
    // One that is frozen takes longer, and one that is ending soon stops listening.
    refusals_ = !stream && now() - began < kProbePatience ? refusals_ + 1 : 0;
    if (refusals_ > kMostRefusals) {
      throw InputError("the job in {} doesn't accept this secret. See BACKSTAY_SECRET", job_dir_);
    }
    if (!stream) {
      return std::nullopt;
    }
    proto::Report report;
    *report.mutable_request() = request;
    stream->send(std::move(report));
    const auto command = stream->receive();
    return command ? std::optional(command->exit()) : std::nullopt;
  }

  static std::string accept(const proto::Exit& answer) {
    if (ExitStatus{answer.status()} == ExitStatus::bad_input) {
      throw InputError("{}", answer.message());
    }
    if (ExitStatus{answer.status()} != ExitStatus::finished) {
      throw Error("{}", answer.message());
    }
    return answer.message();
  }

  std::string job_dir_;
  std::unique_ptr<ckpt::Store> store_;
  Office office_;
  Office::Lease lease_;
  int refusals_ = 0;
};

// The one on the job's line or, if the step is only in abandoned histories, in the latest of them.
ckpt::ManifestHead find_target(RemoteJob& job, Step step) {
  std::vector<ckpt::Entry> entries = ckpt::list_checkpoints(job.store());
  std::erase_if(entries,
                [](const ckpt::Entry& entry) { return !entry.head || entry.lacks_pieces; });
  const ckpt::Lineage line = job.office().history().latest(
      entries.empty() ? ckpt::Lineage() : entries.back().head->lineage);
  std::optional<ckpt::ManifestHead> target;
  std::set<Step> steps;
  for (const ckpt::Entry& entry : entries) {
    steps.insert(entry.id.step);
    if (entry.id.step == step && !(target && line.contains(target->checkpoint))) {
      target = entry.head;
    }
  }
  if (!target) {
    throw InputError("the persistent tier has no checkpoint of step {}. It has {}", step,
                     steps.empty() ? "none" : fmt::format("these: {}", fmt::join(steps, ", ")));
  }
  return *target;
}

// Holds the office meanwhile, so that the rollback's generation is above every other.
std::optional<std::string> roll_back_at_rest(RemoteJob& job, const std::string& job_dir,
                                             const proto::Request::RollBack& request) {
  const Fd door = listen_on({"127.0.0.1", 0});
  const auto epoch = job.office().take(job.lease(), local_endpoint(door));
  if (!epoch) {
    return std::nullopt;
  }
  const ckpt::ManifestHead target = ckpt::from_proto(request.target());
  const proto::Rollback rollback =
      job.office().history().plan_return(epoch->base + 1, target, request.amendment());
  job.office().record({rollback, target.checkpoint, true});
  if (!job.office().is_held_by(*epoch)) {
    return std::nullopt;
  }
  job.office().resign(*epoch);
  const report::RolledBack event = coordinator::summary_of(rollback);
  report::EventLog(job_dir).append(event, unix_seconds());
  return describe(event) + "; the job's command goes on from there";
}

}  // namespace

std::optional<std::string> ask_for_status(const std::string& job_dir) {
  proto::Request request;
  request.mutable_status();
  return RemoteJob(job_dir).ask(request);
}

ExitStatus run_stop(const OperatorFlags& flags) {
  proto::Request request;
  request.mutable_stop()->set_reason("backstay stop");
  fmt::print("{}\n", RemoteJob(flags.job_dir).ask(request).value_or("the job is not running"));
  return ExitStatus::finished;
}

ExitStatus run_inject(const OperatorFlags& flags) {
  proto::Request request;
  request.set_inject(flags.fault);
  const auto answer = RemoteJob(flags.job_dir).ask(request);
  if (!answer) {
    throw InputError("the job in {} is not running", flags.job_dir);
  }
  fmt::print("{}\n", *answer);
  return ExitStatus::finished;
}

ExitStatus run_rollback(const OperatorFlags& flags) {
  RemoteJob job(flags.job_dir);
  const ckpt::ManifestHead target = find_target(job, Step(flags.step));
  if (target.recipe.settings.contains(coordinator::kScriptSetting) &&
      (flags.lr || flags.skip_steps > 0)) {
    throw InputError(
        "a script chooses its own data and rate, so give neither --skip-steps nor --lr");
  }
  proto::Request request;
  *request.mutable_roll_back()->mutable_target() = ckpt::to_proto(target);
  proto::Amendment& amendment = *request.mutable_roll_back()->mutable_amendment();
  amendment.set_skipped(flags.skip_steps);
  if (flags.lr) {
    amendment.set_lr(*flags.lr);
    // The job's last command is the one that will be run again.
    const auto settings =
        ckpt::heads_of(ckpt::list_checkpoints(job.store())).back().recipe.settings;
    amendment.set_replaced_lr(settings.contains("--lr") ? settings.at("--lr") : "");
  }
  std::optional<std::string> answer;
  while (!answer) {
    answer = job.ask(request);
    answer = answer ? answer : roll_back_at_rest(job, flags.job_dir, request.roll_back());
  }
  fmt::print("{}\n", *answer);
  return ExitStatus::finished;
}

}  // namespace backstay::cli
