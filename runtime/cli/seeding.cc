#include "runtime/cli/seeding.h"

#include <algorithm>
#include <condition_variable>
#include <thread>

#include "base/error.h"
#include "base/log.h"
#include "ckpt/whole_tensors.h"
#include "ckpt/wire.h"
#include "runtime/agent/candidacy.h"
#include "runtime/cli/progress_bar.h"
#include "runtime/coordinator/office.h"

namespace backstay::cli {
namespace {

using coordinator::Epoch;
using coordinator::Office;

constexpr Seconds kPause{0.1};

// A seeder holds the coordinator's lease, so that no job starts meanwhile, but listens nowhere.
bool is_seeders(const Office::Lease& lease) {
  return lease.holder && lease.holder->address.port == 0;
}

class Tenure {
 public:
  Tenure(ckpt::Store& store, Epoch epoch)
      : office_(store),
        epoch_(std::move(epoch)),
        renewal_([this](const std::stop_token& stop) { keep_renewing(stop); }) {}
  ~Tenure() {
    renewal_ = {};
    try {
      office_.resign(epoch_);
    } catch (const Error& error) {
      log_warning(error.what());
    }
  }

  bool stands() { return office_.is_held_by(epoch_); }

 private:
  void keep_renewing(const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any sleeper;
    while (!stop.stop_requested()) {
      try {
        office_.renew(epoch_);
      } catch (const Error& error) {
        log_warning(error.what());
      }
      sleeper.wait_for(lock, stop, coordinator::kLeaseRenewal, [] { return false; });
    }
  }

  Office office_;
  Epoch epoch_;
  std::jthread renewal_;
};

// Without the source's skips, the job would train on some of its data again.
void adopt_rollbacks(Office& office, const StoredCheckpoint& source, const ckpt::Recipe& recipe,
                     Generation generation) {
  coordinator::RecordRollback order;
  *order.rollback.mutable_lineage() = ckpt::to_proto(ckpt::Lineage{generation});
  for (const proto::Amendment& each :
       Office(*source.parts.front().store).history().amendments(recipe)) {
    if (Step(each.after()) <= source.id.step) {
      *order.rollback.add_amendments() = each;
    }
  }
  if (order.rollback.amendments_size() > 0) {
    office.record(order);
  }
}

void copy(ckpt::Store& store, Tenure& tenure, const StoredCheckpoint& source,
          const ckpt::Recipe& recipe, bool weights_only) {
  OpenCheckpoint checkpoint(source);
  std::vector<ckpt::LogicalTensor> tensors;
  for (const ckpt::StoredTensor& stored : checkpoint.reader().atlas().tensors()) {
    if (!weights_only || is_weight(stored.tensor)) {
      tensors.push_back(stored.tensor);
    }
  }
  Office office(store);
  ckpt::ManifestHead head{.recipe = recipe};
  head.checkpoint.generation = office.begin_import();
  if (!weights_only) {
    head.checkpoint.step = source.id.step;
    head.loss = source.head()->loss;
  }
  ProgressBar bar("loading", ckpt::bytes_in(tensors));
  const auto read = std::bind_front(&ckpt::TensorReader::read, &checkpoint.reader());
  const auto approve = [&] {
    if (!tenure.stands()) {
      throw Error("another node has taken over the copying of --load. Start this one again");
    }
    if (!weights_only) {
      adopt_rollbacks(office, source, recipe, head.checkpoint.generation);
    }
  };
  try {
    ckpt::commit_tensors(store, head, tensors, read, bar.meter(), approve);
  } catch (const Error&) {
    if (tenure.stands()) {
      office.cancel_import();
    }
    throw;
  }
}

}  // namespace

bool has_history(ckpt::Store& store) {
  Office office(store);
  const auto was_committed = [](const ckpt::Entry& entry) {
    return entry.head || entry.has_receipt || !entry.damage.empty();
  };
  return std::ranges::any_of(ckpt::list_checkpoints(store), was_committed) ||
         (office.has_committed() && !is_seeders(office.look()));
}

void seed(ckpt::Store& store, const StoredCheckpoint& source, const ckpt::Recipe& recipe,
          bool weights_only) {
  Office office(store);
  bool said_waiting = false;
  for (agent::Candidacy candidacy;; std::this_thread::sleep_for(kPause)) {
    const Office::Lease lease = office.look();
    if (candidacy.is_open(lease, now())) {
      if (has_history(store)) {
        return;
      }
      if (const auto epoch = office.take(lease, {"127.0.0.1", 0})) {
        Tenure tenure(store, *epoch);
        return copy(store, tenure, source, recipe, weights_only);
      }
    } else if (lease.holder && !is_seeders(lease) && candidacy.seen_renewed()) {
      return;
    } else if (candidacy.seen_renewed() && !std::exchange(said_waiting, true)) {
      log_note("waiting for another node to copy the checkpoint");
    }
  }
}

bool is_weight(const ckpt::LogicalTensor& tensor) {
  return !tensor.owner && !tensor.name.starts_with("optimizer.");
}

}  // namespace backstay::cli
