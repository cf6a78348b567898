#include "ckpt/slot_reserve.h"

#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/mapping.h"
#include "ckpt/slot.h"

namespace backstay::ckpt {

void SlotReserve::fill(std::size_t slots, std::size_t bytes) {
  filling_ = {};
  const std::scoped_lock lock(mutex_);
  ready_.resize(std::exchange(bytes_, bytes) == bytes ? std::min(slots, ready_.size()) : 0);
  taken_ = false;
  filling_ =
      std::jthread([this, missing = slots - ready_.size(), bytes](const std::stop_token& stop) {
        try {
          for (std::size_t made = 0; made < missing && !stop.stop_requested(); ++made) {
            Fd memory = create_shared_memory("backstay-slot", bytes);
            fault_in_slots(stop, {Mapping::shared(memory, "a spare's slot").bytes()});
            const std::scoped_lock lock(mutex_);
            if (taken_) {
              return;
            }
            ready_.push_back(std::move(memory));
          }
        } catch (const Error& error) {
          log_warning(error.what());
        }
      });
}

Fd SlotReserve::take() {
  const std::scoped_lock lock(mutex_);
  taken_ = true;
  if (ready_.empty()) {
    return {};
  }
  Fd memory = std::move(ready_.back());
  ready_.pop_back();
  return memory;
}

}  // namespace backstay::ckpt
