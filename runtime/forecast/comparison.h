#pragma once

#include <string>
#include <vector>

#include "runtime/forecast/forecast.h"

namespace backstay::forecast {

// One cluster's forecasts under several policies, side by side.
class Comparison {
 public:
  // Runs them, on every core.
  Comparison(Cluster cluster, int gpus_per_node, const std::vector<Policy>& policies);

  std::string text() const;
  std::string json() const;

 private:
  struct Row {
    Policy policy;
    report::TimeByCause seconds;
    std::int64_t incidents;
    std::int64_t redone_steps;
    double goodput;
    // Those of the spares included.
    double gpu_hours_lost_daily;
  };

  Row run(const Policy& policy) const;
  std::string describe_cluster() const;

  Cluster cluster_;
  std::int64_t gpus_per_node_;
  std::vector<Row> rows_;
};

}  // namespace backstay::forecast
