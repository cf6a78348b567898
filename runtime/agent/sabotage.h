#pragma once

#include <memory>

#include "base/ids.h"
#include "ckpt/store.h"
#include "ckpt/tier.h"

namespace backstay::proto {
class Inject;
}

namespace backstay::agent {

class Ranks;
class Tiers;

// Causes injected faults on a node, and leaves their detection to the usual means.
class Sabotage {
 public:
  Sabotage();

  // The same store, but open to faults of storage. It may outlive this.
  std::unique_ptr<ckpt::Store> expose(std::unique_ptr<ckpt::Store> store, ckpt::Tier tier) const;

  void strike(const proto::Inject& order, Ranks& ranks, Tiers& tiers);

 private:
  struct Spells;
  class ExposedStore;

  std::shared_ptr<Spells> spells_;
};

// In the newest checkpoint: in the rank's piece if the store has that, and otherwise in any.
void flip_stored_byte(ckpt::Store& store, Rank rank);

}  // namespace backstay::agent
