#pragma once

#include <memory>
#include <string>

#include "base/clock.h"
#include "ckpt/store.h"

namespace backstay::ckpt {

constexpr Seconds kStorageTimeout{300};

bool is_url(const std::string& location);

// The shared store in a folder or at an s3:// URL. Throws InputError for any other URL. Once it is
// destroyed, the process may fork.
std::unique_ptr<Store> open_store(const std::string& location);
// The same, but past the page cache if the folder is on a disk of this machine.
std::unique_ptr<Store> open_store_directly(const std::string& location);
// The first, whose calls fail after `timeout` without an answer.
std::unique_ptr<Store> open_store(const std::string& location, Seconds timeout);

}  // namespace backstay::ckpt
