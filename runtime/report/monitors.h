#pragma once

#include <filesystem>
#include <list>
#include <optional>
#include <string>

#include "runtime/report/metrics.h"
#include "runtime/report/sidecar.h"
#include "runtime/report/terminal.h"

namespace backstay::report {

// Those of TensorBoard's files, the trace and the metrics that a job has asked for. observe() and
// show() are thread-safe, and never wait for storage or the network.
class Monitors {
 public:
  Monitors(const std::string& job, const std::filesystem::path& job_dir, const Billing& billing);

  void observe(const Event& event, double unix_time);
  bool wants_status() const { return metrics_.has_value(); }
  void show(const Status& status) { metrics_->show(status); }
  // The job goes on under another coordinator, so the destructor is to wait for nothing.
  void abandon();

 private:
  std::list<Sidecar> files_;
  std::optional<MetricsServer> metrics_;
};

}  // namespace backstay::report
