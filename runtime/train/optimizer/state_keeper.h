#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "base/clock.h"
#include "kernels/device.h"
#include "runtime/rank/client.h"

namespace backstay::train {

// Is told, on the training thread, that a draft is filled, and how long the device stood idle for
// it.
using Publish = std::function<void(const rank::Draft&, Seconds cost)>;

// Keeps a rank's lasting state where its device can update it, and brings that state into drafts.
// One thread calls it. Work goes on the optimizer's stream.
class StateKeeper {
 public:
  // In the device's memory.
  struct Target {
    float* state = nullptr;
    // Null unless the optimizer is to take them.
    std::uint32_t* checksums = nullptr;
    std::uint32_t* not_finite = nullptr;
  };

  virtual ~StateKeeper() = default;

  // Readies slots for the drafts to come. They must outlive this.
  virtual void prepare(const std::vector<MutableBytes>& /*slots*/) {}
  // Where the device will find a piece's state, which lies in one of the slots.
  virtual const float* load(Bytes piece) = 0;

  // Where the optimizer writes the state for `draft`. The previous draft must have been flushed.
  virtual Target target(const rank::Draft& draft) = 0;
  // Once the optimizer's work is queued: fills the draft and publishes it, now or in a later call.
  virtual void save(const rank::Draft& draft) = 0;
  // Publishes the open draft if it is filled. Never waits.
  virtual void poll() {}
  // Waits for the open draft and publishes it. After this nothing reads the state or writes a slot.
  // Whichever of the three would publish throws instead: an Error if the draft isn't what the
  // device held, and BadNumbers if it is not finite.
  virtual void flush() {}
};

// On the host, the state lives in the slots themselves and a snapshot copies nothing. On any other
// device it lives there, and is copied out while the next step runs. `device` and `stream` must
// outlive the keeper.
std::unique_ptr<StateKeeper> create_state_keeper(kernels::Device& device, kernels::Stream& stream,
                                                 const ckpt::Layout& layout, Publish publish);

}  // namespace backstay::train
