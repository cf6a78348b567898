#include "runtime/report/monitors.h"

#include "runtime/report/tensorboard.h"
#include "runtime/report/trace.h"

namespace backstay::report {

Monitors::Monitors(const std::string& job, const std::filesystem::path& job_dir,
                   const Billing& billing) {
  const Outputs& outputs = billing.outputs;
  if (const auto& folder = outputs.tensorboard_dir) {
    files_.emplace_back("TensorBoard's file",
                        write_tensorboard(folder->empty() ? job_dir / "tensorboard"
                                                          : std::filesystem::path(*folder),
                                          billing.tokens_per_step));
  }
  if (const auto& name = outputs.trace_name) {
    files_.emplace_back("the trace", write_trace(job_dir / "profile" / (*name + "_trace.json"),
                                                 outputs.traced_save_interval));
  }
  if (outputs.metrics_address) {
    metrics_.emplace(*outputs.metrics_address, job, billing.tokens_per_step);
  }
}

void Monitors::observe(const Event& event, double unix_time) {
  for (Sidecar& file : files_) {
    file.post(event, unix_time);
  }
  if (metrics_) {
    metrics_->observe(event, unix_time);
  }
}

void Monitors::abandon() {
  for (Sidecar& file : files_) {
    file.abandon();
  }
}

}  // namespace backstay::report
