#pragma once

#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/ids.h"
#include "ckpt/layout.h"
#include "runtime/rank/amendment.h"

namespace backstay::rank {

// The generation is over because of a fault somewhere. Drop the communicators and join() again.
// Throw it too when a peer's connection breaks.
class Interrupted : public Error {
 public:
  using Error::Error;
};

// The job is over, though this process, which started its own agent, lives on.
class Dismissed : public Error {
 public:
  Dismissed(ExitStatus status, const std::string& message) : Error("{}", message), status(status) {}

  ExitStatus status;
};

// Whether an agent started this process.
bool has_agent();

// Where this process stands in the job. It doesn't change while the process lives.
struct Placement {
  Rank rank;
  int ranks = 1;
  int local_rank = 0;
  // The numeric address at which other nodes reach this one. Loopback in a one-machine job.
  std::string address;
};

// How a rank's state relates to the others'.
struct Role {
  // The first rank whose state is, bit for bit, this one's; by default itself. Such ranks count as
  // each other's replicas, and their state is stored once. Pieces must be 0, 1, 2... with no gap.
  std::optional<Rank> piece;
  // Its data-parallel group, which is one whole copy of the model; by default its own.
  std::optional<std::int64_t> group;
};

// The state that a generation starts from.
struct Start {
  Step step;
  // This rank's verified piece, or empty at step 0. Like a published slot, it is read-only.
  Bytes state;
  std::vector<Amendment> amendments;
};

// A slot that the rank may write.
struct Draft {
  Step step;
  // Layout::bytes long and page-aligned. Padding is zero, and must be left so.
  MutableBytes state;
  // One for each chunk of `state`. Empty when no snapshot of this step is due.
  std::span<std::uint32_t> checksums;
};

enum class Activity : std::uint32_t { computing, communicating };

enum class Corruption { nan, bit_flip };

// Why a step's numbers can't be trusted.
struct Rejection {
  Corruption corruption = Corruption::nan;
  Step step;
  // The rank whose numbers they are, where that can be told.
  std::optional<Rank> culprit;
  std::string reason;
};

// A rank's whole connection to Backstay: the heartbeat, progress marks, snapshot and restore.
//
//   while (true) {
//     const Start start = client.join(layout);
//     try {
//       connect to the peers with exchange(), and load start.state
//       for each step: compute; acquire(); write the new state; publish(); end_step()
//       client.finish(last step);
//     } catch (const Interrupted&) {}
//   }
//
// One thread at a time calls it. The process ends if its agent does. SIGTERM and SIGUSR1 ask the
// whole job to stop, unless the program handles them itself.
class Client {
 public:
  // Connects to the agent that started this process, and waits to be given a rank. Standby
  // processes wait here, so do first the work that doesn't depend on the rank.
  Client();
  // For an agent that this process has started. Calls throw Dismissed once the job is over.
  explicit Client(Fd socket);
  ~Client();

  const Placement& placement() const;

  // Waits for the next generation. Give the same layout and role each time.
  // Nothing may read or write a slot after this is called, until it returns.
  Start join(const ckpt::Layout& layout, const Role& role = {});

  // The state bytes of every slot, for pinning. Slots stay mapped while the client lives; a later
  // join() may add to them.
  std::vector<MutableBytes> slots() const;

  // Gives every rank's `value`, in rank order. Goes through the coordinator, so it suits addresses
  // and not tensors. Throws Interrupted.
  std::vector<std::string> exchange(const std::string& value);

  // Has the heartbeat thread call `abort` when the generation ends (or calls it now, if it has
  // ended), to wake a blocked collective. Once this returns, the function it replaced is not
  // running and won't be called. Pass nullptr before destroying what `abort` uses.
  void on_interrupt(std::function<void()> abort);

  // Says what the rank is about to do, so that one that is stuck or slow can be told from those
  // that wait for it. It takes nanoseconds unless the activity changes. Throws Interrupted.
  void mark(Activity activity);

  // For a program that can't mark(): it counts as waiting, having begun so many collectives in its
  // present step. Any thread may call it.
  void count_collectives(std::int64_t count);

  // Has the heartbeat thread put what `describe` returns ahead of a stuck rank's native stack.
  void on_stack(std::function<std::string()> describe);

  // Brackets work within a step that has its own timeout. Phases don't nest. One whose name begins
  // with "eval", "valid" or "test" counts as evaluation, and not as part of the step's time.
  void enter_phase(const std::string& name);
  void leave_phase();

  // As SIGTERM does. Any thread, or a signal handler, may call it.
  void request_stop();

  // An injected fault for the caller to cause in its live weights. Ask before each step.
  std::optional<Corruption> take_corruption();

  // Whether acquire() would ask for a snapshot of this step, were it called now.
  bool snapshot_due(Step step) const;

  // A slot for the state after `step`; `last` forces a snapshot, and all ranks must agree on it.
  // Never waits for a tier or for the coordinator. The slot may be the very one that holds the
  // previous step's state, if nothing needs that any more; otherwise the previous state stays
  // readable until the next acquire(). This may reuse the snapshot before the newest, so call it
  // only after a collective that every rank entered after its last publish().
  Draft acquire(Step step, bool last);

  // Makes a filled draft a snapshot, after which it is read-only. Does nothing for a draft without
  // checksums. At most one draft is open at a time. `cost` is any time that training lost only
  // because this was a snapshot, such as to a copy; the automatic interval goes by it.
  void publish(const Draft& draft, Seconds cost = {});

  // Notes a value of the present step, such as "lr" or "validation_loss", for the next end_step().
  // Where several ranks give one, their mean counts. Throws InputError past 256 names in a step,
  // and for a name that isn't 1 to 200 bytes long.
  void record(const std::string& name, double value);

  // Reports a completed step. Give `compute` where a device and not this thread did the work.
  // Throws Interrupted.
  void end_step(Step step, std::optional<double> loss, std::optional<Seconds> compute = {});

  // Ends the generation because of a step that is not published. join() again after it.
  void reject(const Rejection& rejection);

  // Reports that training is complete at `step`, which is published or was the start.
  void finish(Step step);

  // For a script, after finish(): waits until that step is in the persistent tier. It may then
  // train on. Throws Interrupted.
  void await_saved();
  // For a script: it takes no more steps, and all is well. Waits so long to be dismissed.
  void leave(Seconds patience);

  // Tells the agent why this process is about to exit. An InputError ends the job with status 2.
  void fail(const std::exception& error);

 private:
  class Session;
  std::unique_ptr<Session> session_;
};

}  // namespace backstay::rank
