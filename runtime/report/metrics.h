#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <thread>

#include "runtime/report/event.h"
#include "runtime/report/status.h"

namespace backstay::report {

// Serves a job's metrics to Prometheus. While the port is taken, as by the coordinator before this
// one, it keeps trying for it. No call blocks, and all are thread-safe.
class MetricsServer {
 public:
  // `address` is HOST:PORT. `tokens_per_step` is 0 if it isn't known.
  MetricsServer(std::string address, const std::string& job, std::int64_t tokens_per_step);
  ~MetricsServer();

  void observe(const Event& event, double unix_time);
  void show(const Status& status);

 private:
  class Metrics;

  std::shared_ptr<Metrics> metrics_;
  std::jthread server_;
};

}  // namespace backstay::report
