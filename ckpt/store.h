#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/bytes.h"

namespace backstay::ckpt {

// Told how many leading bytes of a transfer are done, while the rest is still in flight. It may
// throw to end the transfer.
using Progress = std::function<void(std::size_t done)>;

// The one seam between checkpoints and storage: write-once files under '/'-separated keys.
// Stores are thread-safe; a reader or writer belongs to one thread. Failures throw Error.
class Store {
 public:
  class Writer {
   public:
    virtual ~Writer() = default;
    // `bytes` is free again on return.
    virtual void append(Bytes bytes, const Progress& progress) = 0;
    // Returns once the file and its name are durable. After a failure, write the file anew.
    virtual void finish() = 0;
  };

  class Reader {
   public:
    virtual ~Reader() = default;
    virtual std::uint64_t size() const = 0;
    // Fills all of `into`.
    virtual void read(std::uint64_t offset, MutableBytes into, const Progress& progress) = 0;
  };

  virtual ~Store() = default;

  // Replaces any file with this key. At least `least_bytes` will be written.
  virtual std::unique_ptr<Writer> create(const std::string& key, std::uint64_t least_bytes) = 0;
  virtual std::unique_ptr<Reader> open(const std::string& key) = 0;
  // Writes a small file that only its owner may read, unless the key exists. Of all who try, one
  // gets true. A reader may see the file before it is whole.
  virtual bool create_exclusively(const std::string& key, Bytes bytes) = 0;
  // The names directly in a folder ("" is the top), sorted. A missing folder is empty.
  virtual std::vector<std::string> list(const std::string& folder) = 0;
  // Removes a file or, given "folder/", an empty folder, if it is there.
  virtual void remove(const std::string& key) = 0;
  // Returns once the removals in a folder are durable.
  virtual void sync(const std::string& folder) = 0;
  // Moves a file over another in its folder, at once and durably. Returns false, with nothing
  // changed, where that can't be done, so nothing may depend on it.
  virtual bool try_rename(const std::string& /*from*/, const std::string& /*to*/) { return false; }
  // Whether a folder is a link to one that lives elsewhere.
  virtual bool is_link(const std::string& /*folder*/) { return false; }
  // The key as a user would look for it.
  virtual std::string describe(const std::string& key) const = 0;

  void put(const std::string& key, Bytes bytes);
  // Refuses a file longer than `most_bytes`.
  std::string get(const std::string& key, std::uint64_t most_bytes);
  bool contains(const std::string& folder, const std::string& name);
};

// Told how many more bytes of some long work are done.
using Meter = std::function<void(std::uint64_t bytes)>;

}  // namespace backstay::ckpt
