#include "runtime/report/metrics.h"

#include <prometheus/exposer.h>
#include <prometheus/metric_family.h>

#include <condition_variable>
#include <map>
#include <mutex>
#include <utility>

#include "base/log.h"
#include "base/overloaded.h"
#include "base/socket.h"
#include "runtime/report/event_log.h"

namespace backstay::report {
namespace {

constexpr Seconds kRetryDelay{0.25};
constexpr std::size_t kMostLabels = 256;

// A name that ends in _total is a counter's.
struct Family {
  std::string_view name;
  // Empty if it has only the job's name.
  std::string_view label;
  std::string_view help;
};

constexpr Family kState{"state", "state", "1 for the state that the job is in"};
constexpr Family kStep{"step", "", "The last step that every rank has completed"};
constexpr Family kMaxSteps{"max_steps", "", "The step at which the job finishes"};
constexpr Family kLoss{"loss", "", "The last step's loss"};
constexpr Family kValue{"value", "name", "The last value that the program recorded by this name"};
constexpr Family kStepTime{"step_duration_seconds", "", "A step's time of late, without phases"};
constexpr Family kTokenRate{"tokens_per_second", "", "At the last step, without evaluation"};
constexpr Family kProgressAt{"progress_timestamp_seconds", "",
                             "When a step was last completed, or this coordinator took office"};
constexpr Family kStepSeconds{"step_seconds_total", "", "Time in steps, without evaluation"};
constexpr Family kPhaseSeconds{"phase_seconds_total", "phase", "Time in the program's own phases"};
constexpr Family kStalls{"snapshot_seconds_total", "", "Time for which snapshots held up steps"};
constexpr Family kNewest{"checkpoint_step", "tier", "The newest step that the tier has whole"};
constexpr Family kSaveTime{"save_duration_seconds", "tier", "How long the tier's last save took"};
constexpr Family kSkipped{"skipped_saves_total", "tier", "Due saves that the tier had no time for"};
constexpr Family kRiskSteps{"at_risk_steps", "fault", "Steps that this fault would undo now"};
constexpr Family kRiskTime{"at_risk_seconds", "fault", "Work that this fault would undo now"};
constexpr Family kNodes{"nodes", "", "The job's size"};
constexpr Family kMissing{"nodes_missing", "", "Nodes that no agent fills"};
constexpr Family kSpares{"spares", "", "Agents that stand by"};
constexpr Family kFaults{"faults_total", "kind", "Faults that were detected"};
constexpr Family kFaultAt{"fault_timestamp_seconds", "", "When a fault last stopped training"};
constexpr Family kDowntime{"recovery_seconds_total", "", "Time from faults to restores"};
constexpr Family kRedone{"redone_steps_total", "", "Steps that restores have undone"};
constexpr Family kWarnings{"warnings_total", "", "Failed saves, damage and other warnings"};

}  // namespace

class MetricsServer::Metrics : public prometheus::Collectable {
 public:
  Metrics(std::string job, std::int64_t tokens_per_step)
      : job_(std::move(job)), tokens_per_step_(tokens_per_step) {
    // Prometheus sees no increase in a counter's first sample.
    for (const Family* family : {&kStepSeconds, &kStalls, &kDowntime, &kRedone, &kWarnings}) {
      at(*family);
    }
    for (int kind = 0; kind <= static_cast<int>(FaultKind::loss_spike); ++kind) {
      at(kFaults, name_of(FaultKind{kind}));
    }
    for (const auto tier : {ckpt::Tier::replica, ckpt::Tier::local, ckpt::Tier::persistent}) {
      at(kSkipped, name_of(tier));
    }
  }

  void observe(const Event& event, double time) {
    const std::scoped_lock lock(mutex_);
    std::visit(Overloaded{[&](const CoordinatorStarted&) { at(kProgressAt) = time; },
                          [&](const StepDone& step) { on_step(step, time); },
                          [&](const Committed& commit) {
                            if (commit.times) {
                              at(kSaveTime, name_of(commit.tier)) =
                                  (commit.times->copy + commit.times->commit).count();
                              at(kSkipped, name_of(commit.tier)) += commit.skipped;
                            }
                          },
                          [&](const Fault& fault) {
                            ++at(kFaults, name_of(fault.kind));
                            if (fault.unseen) {
                              at(kFaultAt) = time;
                            }
                          },
                          [&](const Restored& restored) {
                            at(kDowntime) += restored.downtime.value_or(Seconds()).count();
                            at(kRedone) += restored.redone_steps;
                          },
                          [&](const Warning&) { ++at(kWarnings); }, [](const auto&) {}},
               event);
  }

  void show(const Status& status) {
    const std::scoped_lock lock(mutex_);
    for (int state = 0; state < static_cast<int>(JobState::stopped); ++state) {
      at(kState, name_of(JobState{state})) = status.state == JobState{state} ? 1 : 0;
    }
    at(kStep) = status.step.value;
    if (status.last_step) {
      at(kMaxSteps) = status.last_step->value;
    }
    at(kStepTime) = status.step_time.count();
    samples_.erase(&kNewest);
    for (int tier = 0; tier < std::ssize(status.newest); ++tier) {
      if (const auto step = status.newest[tier]) {
        at(kNewest, name_of(ckpt::Tier{tier})) = step->value;
      }
    }
    for (const Exposure& exposure : exposure_of(status)) {
      at(kRiskSteps, exposure.fault) = exposure.lost_steps;
      at(kRiskTime, exposure.fault) = exposure.lost_time.count();
    }
    at(kNodes) = status.nodes;
    at(kMissing) = status.nodes_missing;
    at(kSpares) = status.spares;
  }

  std::vector<prometheus::MetricFamily> Collect() const override {
    std::vector<prometheus::MetricFamily> families;
    const std::scoped_lock lock(mutex_);
    for (const auto& [family, samples] : samples_) {
      using prometheus::MetricType;
      auto& out = families.emplace_back(prometheus::MetricFamily{
          fmt::format("backstay_{}", family->name), std::string(family->help),
          family->name.ends_with("_total") ? MetricType::Counter : MetricType::Gauge});
      for (const auto& [label, value] : samples) {
        prometheus::ClientMetric& metric = out.metric.emplace_back();
        metric.label.push_back({"job_name", job_});
        if (!family->label.empty()) {
          metric.label.push_back({std::string(family->label), label});
        }
        metric.counter.value = metric.gauge.value = value;
      }
    }
    return families;
  }

 private:
  double& at(const Family& family, std::string_view label = "") {
    auto& samples = samples_[&family];
    const std::string key(label);
    return samples.size() < kMostLabels || samples.contains(key) ? samples[key] : unserved_;
  }

  void on_step(const StepDone& step, double time) {
    at(kProgressAt) = time;
    at(kStepSeconds) += step.duration.count();
    at(kStalls) += step.snapshot_time.count();
    if (step.loss) {
      at(kLoss) = *step.loss;
    }
    if (tokens_per_step_ > 0 && step.duration > Seconds()) {
      at(kTokenRate) = tokens_per_step_ / step.duration.count();
    }
    for (const auto& [name, spent] : step.phases) {
      at(kPhaseSeconds, as_utf8(name)) += spent.count();
    }
    for (const auto& [name, value] : step.values) {
      at(kValue, as_utf8(name)) = value;
    }
  }

  const std::string job_;
  const std::int64_t tokens_per_step_;
  mutable std::mutex mutex_;
  std::map<const Family*, std::map<std::string, double>> samples_;
  // Stands for the samples of a program that keeps inventing names.
  double unserved_ = 0;
};

MetricsServer::MetricsServer(std::string address, const std::string& job,
                             std::int64_t tokens_per_step)
    : metrics_(std::make_shared<Metrics>(as_utf8(job), tokens_per_step)),
      server_([metrics = metrics_, address = std::move(address)](const std::stop_token& stop) {
        std::mutex mutex;
        std::unique_lock lock(mutex);
        std::condition_variable_any sleep;
        std::optional<prometheus::Exposer> exposer;
        for (bool warned = false; !stop.stop_requested();) {
          try {
            if (!exposer) {
              // The server doesn't say why it fails, and this does.
              listen_on(Endpoint::parse(address));
              exposer.emplace(address).RegisterCollectable(metrics);
            }
          } catch (const std::exception& error) {
            if (!std::exchange(warned, true)) {
              log_warning(fmt::format("metrics are not served yet: {}", error.what()));
            }
          }
          sleep.wait_for(lock, stop, kRetryDelay, [] { return false; });
        }
      }) {}

// The server takes up to two seconds to stop, which a failover or a deadline can't spare.
MetricsServer::~MetricsServer() {
  server_.request_stop();
  server_.detach();
}

void MetricsServer::observe(const Event& event, double unix_time) {
  metrics_->observe(event, unix_time);
}

void MetricsServer::show(const Status& status) {
  metrics_->show(status);
}

}  // namespace backstay::report
