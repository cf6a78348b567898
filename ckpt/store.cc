#include "ckpt/store.h"

#include <algorithm>

#include "base/error.h"
#include "base/units.h"

namespace backstay::ckpt {

void Store::put(const std::string& key, Bytes bytes) {
  const auto writer = create(key, 0);
  writer->append(bytes, {});
  writer->finish();
}

std::string Store::get(const std::string& key, std::uint64_t most_bytes) {
  const auto reader = open(key);
  if (reader->size() > most_bytes) {
    throw Error("{} is larger than the limit of {}", describe(key), format_bytes(most_bytes));
  }
  std::string bytes(reader->size(), '\0');
  reader->read(0, std::as_writable_bytes(std::span(bytes)), {});
  return bytes;
}

bool Store::contains(const std::string& folder, const std::string& name) {
  return std::ranges::binary_search(list(folder), name);
}

}  // namespace backstay::ckpt
