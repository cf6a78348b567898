#pragma once

#include <memory>

#include "ckpt/slot.h"
#include "ckpt/transfer.h"
#include "runtime/doctor/doctor.h"

namespace backstay::doctor {

// "2.9 GiB/s"
std::string format_rate(double bytes_per_second);

// A snapshot slot of random bytes, which is sent down the paths that a checkpoint takes. Each
// timing throws Error if the path fails, or if other bytes come out of it.
class Sample {
 public:
  explicit Sample(std::uint64_t bytes);

  Finding time_copy();
  // Writes the file durably, reads it back, and removes it.
  Finding time_store(ckpt::Store& store, const std::string& key, bool bypasses_cache);
  // The sample must outlive the server.
  std::unique_ptr<ckpt::PieceServer> serve(const std::string& address, const ckpt::Secret& secret);
  Finding time_link(const Endpoint& server, const ckpt::Route& route, const std::string& host);

 private:
  double rate_since(Instant start) const;

  std::shared_ptr<const ckpt::Layout> layout_;
  std::shared_ptr<ckpt::Slot> slot_;
  ckpt::Slot copy_;
};

}  // namespace backstay::doctor
