#pragma once

#include <memory>
#include <optional>

#include "base/mapping.h"
#include "base/process.h"

namespace backstay::agent {

// Learns from a rank's lifeline that a signal is ending it. The kernel says so only once it has
// freed the rank's memory, and by then the other ranks can have been stopped too.
class DeathWatch {
 public:
  // `page` is the rank's PulsePage, which must have had its first beat.
  DeathWatch(pid_t pid, std::shared_ptr<const Mapping> page);

  // Readable once the watch has ended.
  const Fd& bell() const;
  bool has_ended() const;
  // Nothing if the rank lives, left in good order, or ends for a cause that can't be seen yet.
  std::optional<ProcessEnd> foreseen_end() const;
  // Until this is over, the rank's memory, and so its GPU's, may outlive the rank.
  bool is_looking() const;

 private:
  struct Shared;
  std::shared_ptr<Shared> shared_;
};

}  // namespace backstay::agent
