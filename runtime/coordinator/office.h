#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>

#include "base/clock.h"
#include "base/ids.h"
#include "base/socket.h"
#include "ckpt/secret.h"
#include "ckpt/store.h"
#include "runtime/coordinator/action.h"
#include "runtime/coordinator/history.h"

namespace backstay::coordinator {

constexpr Seconds kLeaseRenewal{1};
// A lease whose renewal has been watched to stand still for this long has lapsed.
constexpr Seconds kLeaseLapse{5};

// A coordinator's term of office.
struct Epoch {
  std::int64_t number = 0;
  // Its generations are numbered above this.
  Generation base;
  Endpoint address;
  // Which machine's loopback a loopback address means.
  std::string machine;
  // Known only to its holder: the epoch before it ended with no resignation.
  bool seized = false;

  bool reachable_from_here() const;
};

// A job's records in the `office` folder of the persistent store: who coordinates it, its secret,
// and what has happened once and for all. Every method may block on the store, and throw Error.
class Office {
 public:
  // What one look at the lease shows.
  struct Lease {
    // 0 if nobody has ever held office.
    std::int64_t epoch = 0;
    // Nothing while the record is half written.
    std::optional<Epoch> holder;
    // Changes for as long as the holder lives.
    std::string renewal;

    bool vacant() const;
  };

  explicit Office(ckpt::Store& store) : store_(store) {}

  // From BACKSTAY_SECRET if that is set. Otherwise it is made on the job's first start.
  ckpt::Secret secret(bool may_make = true);

  Lease look();
  // Creates the epoch after `seen`. Nothing if another agent was first.
  std::optional<Epoch> take(const Lease& seen, const Endpoint& address);
  // False once a successor has taken office.
  bool is_held_by(const Epoch& epoch);
  void renew(const Epoch& epoch);
  void resign(const Epoch& epoch);

  bool has_committed();
  void mark_committed();
  // Records a commit ahead of an import, and returns the generation that the import is to have.
  Generation begin_import();
  void cancel_import();
  // The generation of the import that the job began with, or 0.
  Generation imported();
  std::set<std::string> injected();
  void mark_injected(const std::string& name);

  History history();
  // Throws InputError, having written nothing, if its target is gone.
  void record(const RecordRollback& order);

 private:
  std::int64_t latest_epoch();
  std::string read_or_empty(const std::string& key);

  ckpt::Store& store_;
};

}  // namespace backstay::coordinator
