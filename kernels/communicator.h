#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <limits>
#include <span>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/ids.h"

namespace backstay::kernels {

class Stream;
struct Array;

// A peer's connection broke, or the communicator was aborted. Only destroying it is left to do.
class Disconnected : public Error {
 public:
  using Error::Error;
};

struct Membership {
  Rank rank;
  int ranks = 1;
  // The numeric address at which peers reach this rank. Nothing listens on any other.
  std::string address;
};

// The part of an array that a collective works on, in that collective's units. By default, all.
struct Window {
  std::int64_t begin = 0;
  std::int64_t end = std::numeric_limits<std::int64_t>::max();

  std::int64_t size() const { return end - begin; }
  bool covers(std::int64_t count) const { return begin <= 0 && end >= count; }
  // The part that lies in one rank's shard. It may be empty.
  Window in_shard(std::int64_t rank, std::int64_t shard_size) const {
    const std::int64_t first = rank * shard_size;
    return {std::clamp(begin, first, first + shard_size),
            std::clamp(end, first, first + shard_size)};
  }
};

// Device memory to send to, or to fill from, another rank of a communicator.
struct Message {
  int peer = 0;
  void* data = nullptr;
  std::size_t bytes = 0;
};

// Gives every rank's string, in rank order.
using Exchange = std::function<std::vector<std::string>(const std::string&)>;

// Collectives among a fixed group of ranks, which all make the same calls in the same order.
// Collectives are work on a stream, over device memory that holds one equal shard for each rank.
// One communicator's work runs in the order of the calls, whatever their streams, and one thread
// at a time makes them.
//
// Nothing times out: a slow peer is waited for until abort(). Failures throw Disconnected, from
// a call or from a later wait for its work. Destroying a communicator aborts it and ends its work,
// and its streams then serve the next one.
class Communicator {
 public:
  virtual ~Communicator() = default;

  // Call once, first. What `exchange` throws passes through.
  virtual void connect(const Exchange& exchange) = 0;

  // Leaves in this rank's shard that shard's sum over all ranks, added in the same order on
  // every run. The other shards keep their values. The CPU adds in fp32, in rank order, and rounds
  // once; a GPU rounds 16-bit types after each addition.
  virtual void reduce_scatter(Stream& stream, Array shards, std::int64_t shard_size,
                              Window elements) = 0;

  // Fills each other shard from the rank that owns it.
  virtual void all_gather(Stream& stream, void* shards, std::size_t shard_bytes, Window bytes) = 0;

  // Sends and receives all at once, and only the ranks that are named take part. The messages
  // from one rank to another match in order, and must agree in size. Empty ones are skipped, and
  // one to oneself is a copy. The spans needn't outlive the call.
  //
  // A send may hold its stream until the peer receives. A rank's first message to a peer, and its
  // first from one, may also hold the calling thread until the peer makes the matching call.
  virtual void transfer(Stream& stream, std::span<const Message> sends,
                        std::span<const Message> receives) = 0;

  // Waits for the stream. Only once this has returned can the collectives' results be trusted.
  virtual void synchronize(Stream& stream) = 0;

  // Ends every wait for a peer, now or later. The one call that any thread may make at any time.
  virtual void abort() = 0;
};

}  // namespace backstay::kernels
