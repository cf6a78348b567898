#pragma once

#include <algorithm>
#include <map>
#include <string>

#include "base/ids.h"
#include "proto/coordinator.pb.h"

namespace backstay::coordinator {

// Ends crash loops. Progress means passing the highest step ever reached. Pure.
class RestartBudget {
 public:
  explicit RestartBudget(int max_restarts) : max_restarts_(max_restarts) {}

  Step highest() const { return highest_; }
  void reached(Step step) {
    if (step > highest_) {
      highest_ = step;
      ended_generations_ = 0;
      faults_by_culprit_.clear();
    }
  }

  proto::Streak streak() const {
    proto::Streak streak;
    streak.set_highest_step(highest_.value);
    streak.set_restarts(ended_generations_);
    return streak;
  }
  // From before this coordinator took office.
  void inherit(int restarts) { ended_generations_ = std::max(ended_generations_, restarts); }

  // After a rollback that an operator asked for.
  void rewind(Step step) {
    highest_ = step + -1;
    reached(step);
  }

  // Returns false once the budget is spent. One cause that fells many ranks at once costs one
  // restart, and a rank that never gets as far as training costs one each time.
  bool spend(const std::string& culprit, const std::string& fault, bool ends_generation) {
    if (faults_by_culprit_.empty()) {
      first_fault_ = fault;
    }
    ended_generations_ += ends_generation ? 1 : 0;
    return std::max(ended_generations_, ++faults_by_culprit_[culprit]) <= max_restarts_;
  }

  // The first fault since the last progress.
  const std::string& first_fault() const { return first_fault_; }

 private:
  int max_restarts_;
  Step highest_;
  int ended_generations_ = 0;
  std::map<std::string, int> faults_by_culprit_;
  std::string first_fault_;
};

}  // namespace backstay::coordinator
