// The C API's jobs: the rank library, for a program whose process is replaced after any fault.

#include <unistd.h>

#include <cmath>
#include <csignal>
#include <mutex>
#include <thread>

#include "runtime/capi/command.h"
#include "runtime/capi/packing.h"
#include "runtime/capi/status.h"
#include "runtime/rank/client.h"

using namespace backstay;

struct backstay_job {
  explicit backstay_job(Fd own_agent) : is_guest(true), client(std::move(own_agent)) {}
  backstay_job() = default;

  // Runs `body` under the lock. If the generation is over, it waits for the process's end.
  template <class Body>
  int run(Body body) {
    return capi::status_of([&] {
      const std::scoped_lock lock(mutex);
      try {
        body();
      } catch (const rank::Interrupted&) {
        await_end();
      }
    });
  }

  [[noreturn]] void await_end() {
    client.join(declared().layout);
    throw Error("the job has gone back to a checkpoint. Run the command again to go on from there");
  }

  [[noreturn]] void reject(const rank::Rejection& rejection) {
    client.reject(rejection);
    if (is_guest) {
      throw Error("this rank {}. That step was not saved", rejection.reason);
    }
    await_end();
  }

  const backstay_layout& declared() const {
    if (layout == nullptr) {
      throw InputError("call backstay_job_join() first");
    }
    return *layout;
  }

  const bool is_guest = false;
  rank::Client client;
  std::mutex mutex;
  const backstay_layout* layout = nullptr;
  rank::Start start;
  std::optional<rank::Draft> draft;
  Step completed;
  Step saved;
};

namespace {

// The agent goes on saving after that, but a scheduler may not let it.
constexpr Seconds kPatienceAtExit{10};
constexpr Seconds kPatienceForAStack{0.1};

Fd start_own_agent(int64_t rank, int64_t ranks, const char* launch, const char* const* command) {
  if (command == nullptr || *command == nullptr || (launch == nullptr && ranks > 1)) {
    throw InputError(
        "with no `backstay run`, a job needs its command, and its launch if it has peers");
  }
  std::vector<std::string> arguments{
      fmt::format("--pid={}", getpid()), fmt::format("--rank={}", rank),
      fmt::format("--ranks={}", ranks),
      fmt::format("--launch={}", launch != nullptr ? launch : "none"), "--"};
  for (; *command != nullptr; ++command) {
    arguments.emplace_back(*command);
  }
  return capi::start_command("attend", arguments);
}

}  // namespace

int backstay_job_open(int64_t rank, int64_t ranks, const char* launch, const char* const* command,
                      backstay_job** job) {
  return capi::status_of([&] {
    auto opened =
        rank::has_agent()
            ? std::make_unique<backstay_job>()
            : std::make_unique<backstay_job>(start_own_agent(rank, ranks, launch, command));
    const rank::Placement& given = opened->client.placement();
    if (given.rank != Rank(rank) || given.ranks != ranks) {
      throw InputError("this process was started as rank {} of {}, but takes itself for {} of {}",
                       given.rank, given.ranks, rank, ranks);
    }
    *job = opened.release();
  });
}

int backstay_job_join(backstay_job* job, const backstay_layout* layout, int64_t* step,
                      const void** slot) {
  return job->run([&] {
    job->layout = layout;
    job->start = job->client.join(layout->layout);
    job->completed = job->saved = job->start.step;
    *step = job->start.step.value;
    *slot = job->start.state.data();
  });
}

int backstay_job_restore(backstay_job* job, void* const* data) {
  return job->run([&] {
    if (job->start.state.empty()) {
      throw InputError(
          "there is nothing to restore: the job is new, or has taken a snapshot since");
    }
    capi::unpack(job->declared(), job->start.state, data);
  });
}

int32_t backstay_job_due(backstay_job* job, int64_t step) {
  const std::scoped_lock lock(job->mutex);
  return job->layout != nullptr && job->client.snapshot_due(Step(step)) ? 1 : 0;
}

int backstay_job_acquire(backstay_job* job, int64_t step, int32_t last, void** slot) {
  return job->run([&] {
    job->declared();
    job->start.state = {};
    job->draft = job->client.acquire(Step(step), last != 0);
    *slot = job->draft->state.data();
  });
}

int backstay_job_publish(backstay_job* job, const void* const* data, double seconds_lost) {
  std::optional<rank::Draft> draft;
  job->run([&] { draft = std::exchange(job->draft, std::nullopt); });
  // The hold that made it due may have been released since.
  if (!draft || draft->checksums.empty()) {
    return BACKSTAY_OK;
  }
  const Instant began = now();
  std::optional<std::size_t> bad;
  const int status = capi::status_of(
      [&] { bad = capi::pack(*job->layout, data, draft->state, draft->checksums); });
  return status != BACKSTAY_OK ? status : job->run([&] {
    if (bad) {
      job->reject({rank::Corruption::nan, draft->step, std::nullopt,
                   fmt::format("had numbers that are not finite in {} at step {}",
                               job->layout->layout.slices[*bad].tensor.name, draft->step)});
    }
    job->client.publish(*draft,
                        Seconds(seconds_lost) + (data != nullptr ? now() - began : Seconds()));
  });
}

int backstay_job_end_step(backstay_job* job, int64_t step, double loss, int32_t* corruption) {
  return job->run([&] {
    job->completed = Step(step);
    // Its own share of a step can't be told from its waits, so it is never taken for a straggler.
    job->client.end_step(Step(step), std::isnan(loss) ? std::nullopt : std::optional(loss),
                         Seconds());
    const auto injected = job->client.take_corruption();
    *corruption = injected ? static_cast<int32_t>(*injected) + 1 : 0;
  });
}

int backstay_job_finish(backstay_job* job, int64_t step) {
  return job->run([&] {
    if (step > 0) {
      job->client.finish(Step(step));
      job->client.await_saved();
      job->saved = Step(step);
    }
  });
}

int backstay_job_step(backstay_job* job, const void* const* data, double loss, int32_t last) {
  const int64_t step = job->completed.value + 1;
  int status = BACKSTAY_OK;
  if (void* slot = nullptr; last != 0 || backstay_job_due(job, step) != 0) {
    status = backstay_job_acquire(job, step, last, &slot);
    status = status == BACKSTAY_OK ? backstay_job_publish(job, data, 0) : status;
  }
  int32_t corruption = 0;
  status = status == BACKSTAY_OK ? backstay_job_end_step(job, step, loss, &corruption) : status;
  return status == BACKSTAY_OK && last != 0 ? backstay_job_finish(job, step) : status;
}

int backstay_job_reject(backstay_job* job, int64_t step, int64_t culprit, const char* reason) {
  return job->run([&] {
    job->reject({rank::Corruption::bit_flip, Step(step),
                 culprit < 0 ? std::nullopt : std::optional(Rank(culprit)), reason});
  });
}

int backstay_job_phase(backstay_job* job, const char* name) {
  return job->run(
      [&] { name != nullptr ? job->client.enter_phase(name) : job->client.leave_phase(); });
}

int backstay_job_fail(backstay_job* job, const char* message, int32_t bad_input) {
  return job->run([&] {
    bad_input != 0 ? job->client.fail(InputError("{}", message))
                   : job->client.fail(Error("{}", message));
  });
}

void backstay_job_stop(backstay_job* job) {
  job->client.request_stop();
}

void backstay_job_count_collectives(backstay_job* job, int64_t count) {
  job->client.count_collectives(count);
}

void backstay_job_trace_with(backstay_job* job, int32_t signal, int32_t file) {
  job->client.on_stack([signal, file, thread = pthread_self()] {
    pthread_kill(thread, signal);
    std::this_thread::sleep_for(kPatienceForAStack);
    std::string text(64 * kKiB, '\0');
    text.resize(std::max<ssize_t>(0, pread(file, text.data(), text.size(), 0)));
    return text;
  });
}

void backstay_job_close(backstay_job* job) {
  job->run([&] {
    job->client.leave(job->is_guest && job->completed > job->saved ? kPatienceAtExit : Seconds());
  });
  delete job;
}
