#pragma once

#include <memory>

#include "base/clock.h"
#include "ckpt/store.h"

namespace backstay::ckpt {

// Makes storage that never answers into storage that fails. Each call runs on a thread and a buffer
// of its own, and throws Error once it has taken `patience`. Its thread is then left behind, and
// calls about the same key fail at once until it returns, so that it can't undo a later one.
std::unique_ptr<Store> with_timeout(std::unique_ptr<Store> store, Seconds patience);

}  // namespace backstay::ckpt
